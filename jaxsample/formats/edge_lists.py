"""Max-cut graphs and QUBO problems, as lines of two indices and a weight."""

import re
from typing import NamedTuple

import numpy as np

from jaxsample.core.files import PathLike
from jaxsample.formats.limits import MAX_ENTRIES, MAX_FILE_BYTES
from jaxsample.formats.parsing import ParseError, naming_file, parse_numbers, read_lines, warn
from jaxsample.models.energy.binary import Ising

_COMMENT = re.compile(r"^[ \t]*c\b.*|[#%].*", re.MULTILINE)
_SEPARATOR = re.compile(r'[,;"\t]')
_FIRST_LINE = re.compile(r"\s*(?:p +qubo +\S+ +(\d+) +(\d+) +(\d+)|(\d+) +(\d+)) *$", re.MULTILINE)
_NO_PAIR = re.compile(r"^(?! *(\S+ +\S+ *)?$)", re.MULTILINE)
_NO_TRIPLE = re.compile(r"^(?! *(\S+ +\S+ +\S+ *)?$).*", re.MULTILINE)
_TITLES = re.compile(r"\A(\s*)[A-Za-z]\S*(?: +[A-Za-z]\S*){1,2} *$", re.MULTILINE)


def load_gset(path: PathLike) -> Ising:
    """A max-cut graph: lines of `i j weight`, or of `i j` alone, where node i is variable i.

    After Gset's first line, `nodes edges`, nodes count from 1, and node i is variable i - 1.
    The couplings are minus the weights, so a cut weighs `(log_weight - couplings.sum()) / 2`.
    """
    text = read_lines(path, max_bytes=MAX_FILE_BYTES)
    with naming_file(path):
        count, _, pairs, weights, lines = _read(_weighted(_fields(text)))
        if not count:
            raise ParseError(1, "The file holds no edges.")
        if (loops := pairs[:, 0] == pairs[:, 1]).any():
            raise ParseError(lines[loops][0], "A node is joined to itself. Is this a QUBO?")
        return Ising(pairs, -weights, np.zeros(count))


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
        count, first, pairs, weights, _ = _read(_fields(text))
        if first and symmetric is None:
            warn(1, "Each line is taken to count once. If the matrix is symmetric, say so.")
        # With x = (1 + s) / 2, an entry gives a quarter to the bond and to each end's field.
        is_bond = pairs[:, 0] != pairs[:, 1]
        quarters = -weights / np.where(is_bond & bool(symmetric), 2, 4)
        fields = np.bincount(pairs.ravel(), quarters.repeat(2), count)
        return Ising(pairs[is_bond], quarters[is_bond], fields)


class _Entries(NamedTuple):
    num_variables: int
    first: int
    """The number that the file gives its first variable."""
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
    return _Entries(count, first, pairs.astype(np.int64), weights, lines)
