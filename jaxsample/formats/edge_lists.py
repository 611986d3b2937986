"""Max-cut graphs and QUBO problems, as lines of two nodes and a weight."""

import re
from typing import Any, NamedTuple

import numpy as np

from jaxsample.core.checks import require_choice
from jaxsample.core.errors import FileError
from jaxsample.core.files import PathLike, format_suffix
from jaxsample.formats.edge_tables import read_edges
from jaxsample.formats.limits import MAX_ENTRIES, MAX_FILE_BYTES
from jaxsample.formats.parsing import (
    ParseError,
    doubt_of_thousands,
    is_number,
    naming_file,
    parse_numbers,
    read_lines,
    warn,
)
from jaxsample.models.energy.binary import Ising

FORMATS = "gset", "qubo", "symmetric-qubo"
_GRAPHS = "", ".txt", ".csv", ".tsv", ".edges", ".edgelist", ".gset"
_BY_SUFFIX = dict.fromkeys(_GRAPHS, "gset") | {".qubo": "qubo", ".coo": "qubo"}

_NETWORKX_DATA = re.compile(r"\{(?:'weight': *([^,{}\s]+))?\} *$", re.MULTILINE)
_MARK = r"(?!#[A-Z/0]+[!?]|#N/A)[#%]"  # of a comment, and not of a spreadsheet's error
_COMMENT = re.compile(rf"^[ \t]*c\b.*|{_MARK}.*", re.MULTILINE)
_COMMENT_LINE = re.compile(rf"^[ \t]*{_MARK}.*", re.MULTILINE)
_SEPARATOR = re.compile(r'[,;"\t]')
_FIRST_LINE = re.compile(r"\s*(?:p +qubo +\S+ +(\d+) +(\d+) +(\d+)|(\d+) +(\d+)) *$", re.MULTILINE)
_THREE_PLACES = re.compile(r"\.\d{3}\b")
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
        is_bare = all(map(is_number, fields.split(maxsplit=2)[:2])) and fields.strip()
        entries = _read(_weighted(fields)) if is_bare else _read_table(_COMMENT_LINE.sub("", text))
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
        count, from_one, pairs, weights, _ = _read(_TITLES.sub(r"\1", _fields(text)))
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
    """The same lines, with spaces for separators, and without comments."""
    return _SEPARATOR.sub(" ", _COMMENT.sub("", text))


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
    if _THREE_PLACES.search(text) and (doubt := doubt_of_thousands(text.split()[2::3])):
        raise FileError(f"The weight {doubt}")
    count = count if header else int(pairs.max(initial=-1)) + 1
    names = list(map(str, range(1, count + 1))) if first else None
    return _Entries(count, names, pairs.astype(np.int64), weights, lines)


def _read_table(text: str) -> _Entries:
    """Nodes keep their numbers if most have one, so that a slip is an error and no new node."""
    edges = list(read_edges(text)) if text.strip() else []
    ends = [end for edge in edges for end in (edge.source, edge.target)]
    codes = {name: code for code, name in enumerate(dict.fromkeys(ends))}
    is_named = 2 * sum(map(is_number, codes)) < len(codes)
    lines = [""] * max((edge.line for edge in edges), default=0)
    for line, source, target, weight in edges:
        pair = (codes[source], codes[target]) if is_named else (source, target)
        lines[line - 1] = f"{pair[0]} {pair[1]} {weight}"
    return _read("\n".join(lines))._replace(names=list(codes) if is_named else None)
