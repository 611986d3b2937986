"""Max-cut graphs and QUBO problems, as lines of two nodes and a weight."""

import csv
import math
import re
from typing import Any, NamedTuple

import numpy as np

from jaxsample.core.checks import require_choice
from jaxsample.core.files import PathLike, format_suffix
from jaxsample.formats.limits import MAX_ENTRIES, MAX_FILE_BYTES
from jaxsample.formats.parsing import (
    ParseError,
    is_number,
    naming_file,
    parse_numbers,
    read_lines,
    undecoded,
    warn,
)
from jaxsample.models.energy.binary import Ising

FORMATS = "gset", "qubo", "symmetric-qubo"
_GRAPHS = "", ".txt", ".csv", ".tsv", ".edges", ".edgelist", ".gset"
_BY_SUFFIX = dict.fromkeys(_GRAPHS, "gset") | {".qubo": "qubo", ".coo": "qubo"}

_NETWORKX_DATA = re.compile(r"\{(?:'weight': *([^,{}\s]+))?\} *$", re.MULTILINE)
_COMMENT = re.compile(r"^[ \t]*c\b.*|[#%].*", re.MULTILINE)
_SEPARATOR = re.compile(r'[,;"\t]')
_FIRST_LINE = re.compile(r"\s*(?:p +qubo +\S+ +(\d+) +(\d+) +(\d+)|(\d+) +(\d+)) *$", re.MULTILINE)
_ENDS = re.compile(r"(?i)(source|src|from).* (target|dst|dest|to).*|(node|vertex).+ \3.+|u v")
_NO_PAIR = re.compile(r"^(?! *(\S+ +\S+ *)?$)", re.MULTILINE)
_NO_TRIPLE = re.compile(r"^(?! *(\S+ +\S+ +\S+ *)?$).*", re.MULTILINE)
_TITLES = re.compile(r"\A(\s*)[A-Za-z]\S*(?: +[A-Za-z]\S*){1,2} *$", re.MULTILINE)


class EdgeList(NamedTuple):
    """The model of a file, and the problem that the file poses: a `cut` or a `qubo`."""

    model: Ising
    problem: str

    def objective(self, log_weights: Any) -> Any:
        """The weights of the cuts, or the values of Q, at states with these log weights."""
        gains = log_weights - self.model.log_weight(np.zeros(len(self.model), int))
        return gains / 2 if self.problem == "cut" else -gains


def load_edge_list(path: PathLike, format: str | None = None) -> EdgeList | None:
    """None, unless `format` or the file's suffix is that of an edge list."""
    if not (kind := format or _BY_SUFFIX.get(format_suffix(path))):
        return None
    require_choice("format", kind, FORMATS)
    if kind == "gset":
        return EdgeList(load_gset(path), "cut")
    return EdgeList(load_qubo(path, symmetric=kind == "symmetric-qubo" if format else None), "qubo")


def load_gset(path: PathLike) -> Ising:
    """A max-cut graph: lines of `i j weight`, or of `i j` alone.

    Variables have the names of the nodes. Numbers count from 0, or from 1 after Gset's first line,
    `nodes edges`. Other names are put in the order in which they first appear.
    The couplings are minus the weights, so a cut weighs `(log_weight - couplings.sum()) / 2`.
    """
    text = read_lines(path, max_bytes=MAX_FILE_BYTES)
    with naming_file(path):
        text = _NETWORKX_DATA.sub(lambda data: data[1] or "1", text)
        fields = _fields(text)
        is_numbered = all(map(is_number, fields.split(maxsplit=2)[:2])) and fields.strip()
        entries = _read(_weighted(fields)) if is_numbered else _read_named(text)
        count, names, pairs, weights, lines = entries
        if not count:
            raise ParseError(1, "The file holds no edges.")
        if (loops := pairs[:, 0] == pairs[:, 1]).any():
            raise ParseError(lines[loops][0], "A node is joined to itself. Is this a QUBO?")
        return Ising(pairs, -weights, np.zeros(count), names=names)


def load_qubo(path: PathLike, *, symmetric: bool | None = None) -> Ising:
    """The problem of minimising Q(x), the sum of `weight * x[i] * x[j]` over lines `i j weight`.

    The codes are x, and `log_weight(zeros) - log_weight(x)` is Q(x). Variables are numbered from 0
    in qbsolv's and dimod's files, and from 1 after a line `variables entries`. In a `symmetric`
    file, as in the Biq Mac library, a line also stands for its mirror image `j i weight`.
    """
    text = read_lines(path, max_bytes=MAX_FILE_BYTES)
    with naming_file(path):
        if re.search(r"vartype *= *SPIN", text):
            raise ParseError(1, "These are spins, not a QUBO. Pass their numbers to js.Ising.")
        count, from_one, pairs, weights, _ = _read(_fields(text))
        if from_one and symmetric is None:
            warn(1, "Each line is taken to count once. If the matrix is symmetric, say so.")
        # With x = (1 + s) / 2, an entry gives a quarter to the bond and to each end's field.
        is_bond = pairs[:, 0] != pairs[:, 1]
        quarters = -weights / np.where(is_bond & bool(symmetric), 2, 4)
        fields = np.bincount(pairs.ravel(), quarters.repeat(2), count)
        return Ising(pairs[is_bond], quarters[is_bond], fields, names=from_one)


class _Entries(NamedTuple):
    num_variables: int
    names: list[str] | None
    """What the file calls the variables, unless it numbers them from 0."""
    pairs: np.ndarray
    weights: np.ndarray
    lines: np.ndarray


def _fields(text: str) -> str:
    """The same lines, with spaces for separators, and without comments or titles of columns."""
    return _TITLES.sub(r"\1", _SEPARATOR.sub(" ", _COMMENT.sub("", text)))


def _weighted(text: str) -> str:
    """A list of bare pairs with a weight of 1 on each, and any other text as it is."""
    if _NO_PAIR.search(text) or len(pairs := parse_numbers(text, 1).reshape(-1, 2)) < 2:
        return text
    if pairs[0, 0] >= pairs[1:].max() and pairs[0, 1] >= len(pairs) - 1:
        doubt = "The first line may be an edge, or the numbers of nodes and of edges."
        raise ParseError(1, f"{doubt} Give each edge a weight, as in '1 2 1'.")
    return "\n".join(line and f"{line} 1" for line in map(str.strip, text.split("\n")))


def _read(text: str) -> _Entries:
    count, expected, first = MAX_ENTRIES, [], 0
    if header := _FIRST_LINE.match(text):
        (count, *expected), first = (int(n[:20]) for n in header.groups() if n), int(not header[1])
        text = "\n" * header[0].count("\n") + text[header.end() :]
    if odd := _NO_TRIPLE.search(text):
        line = 1 + text.count("\n", 0, odd.start())
        raise ParseError.expected(line, "two indices and a weight", odd[0].strip())
    rows = parse_numbers(text, 1).reshape(-1, 3)
    lines = np.flatnonzero([bool(line.strip()) for line in text.split("\n")]) + 1
    if count > MAX_ENTRIES:
        raise ParseError(1, f"There are {count:,} variables, and the limit is {MAX_ENTRIES:,}.")
    if header and sum(expected) != len(rows):
        raise ParseError(1, f"{sum(expected):,} entries are declared, but {len(rows):,} follow.")
    pairs, weights = rows[:, :2] - first, rows[:, 2]
    fits = ((pairs >= 0) & (pairs < count) & (pairs == pairs.round())).all(axis=1)
    if not (fits := fits & np.isfinite(weights)).all():
        wanted = f"indices from {first} to {count - 1 + first:,} and a finite weight"
        line = lines[fits.argmin()]
        raise ParseError.expected(line, wanted, text.split("\n")[line - 1].strip())
    count = count if header else int(pairs.max(initial=-1)) + 1
    names = list(map(str, range(1, count + 1))) if first else None
    return _Entries(count, names, pairs.astype(np.int64), weights, lines)


def _read_named(text: str) -> _Entries:
    """Edges between names, which may hold spaces if something else separates them."""
    kept = {n: line.strip() for n, line in enumerate(text.split("\n"), 1) if line.strip(" \t,;")}
    kept = {number: line for number, line in kept.items() if line[0] not in "#%"}
    separator = next((mark for mark in "\t;," if all(mark in line for line in kept.values())), " ")
    rows = {number: _cells(number, line, separator) for number, line in kept.items()}
    if rows and _holds_titles(*rows.items()):
        del rows[min(rows)]
    width = min(3, max([2, *map(len, rows.values())]))
    for number, cells in rows.items():
        if len(cells) != width or not all(cells) or not all(map(_is_weight, cells[2:])):
            raise ParseError.expected(
                number, "two nodes" + " and a weight" * (width > 2), kept[number]
            )
    codes: dict[str, int] = {}
    pairs = [[codes.setdefault(name, len(codes)) for name in row[:2]] for row in rows.values()]
    weights = np.array([row[2] if width > 2 else 1 for row in rows.values()], float)
    return _Entries(len(codes), list(codes), np.array(pairs), weights, np.array(list(rows)))


def _cells(number: int, line: str, separator: str) -> list[str]:
    if fault := undecoded(line):
        raise ParseError(number, fault)
    line = " ".join(line.split()) if separator == " " else line.rstrip(separator)
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error as error:
        raise ParseError(number, f"{error}.") from None
    return [cell.strip() for cell in cells]


def _is_weight(cell: str) -> bool:
    return is_number(cell) and math.isfinite(float(cell))


def _holds_titles(first: tuple[int, list[str]], *others: tuple[int, list[str]]) -> bool:
    """Without weights, only their wording tells titles from an edge that meets no other."""
    number, cells = first
    if len(cells) != 2:
        return len(cells) == 3 and not is_number(cells[2])
    if any(name in cells for _, row in others for name in row[:2]):
        return False
    if not _ENDS.fullmatch(" ".join(cells)):
        doubt = f"{cells[0]!r} and {cells[1]!r} may be an edge, or titles."
        raise ParseError(number, f"{doubt} Start the file with the titles source and target.")
    return True
