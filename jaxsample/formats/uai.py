"""The format of the UAI inference competitions, and its evidence files."""

import functools
import itertools
import re
from collections.abc import Iterator, Mapping

import numpy as np

from jaxsample.core.errors import FileError, TooLargeError
from jaxsample.formats.limits import MAX_STATES, EntryBudget
from jaxsample.formats.parsing import ParseError, parse_numbers, warn
from jaxsample.formats.writing import full_tables, number_rows
from jaxsample.models.bayes import BayesNet
from jaxsample.models.factors import Table, sums_to_one, unrounded
from jaxsample.models.markov import Factor, MarkovNet
from jaxsample.models.network import Network

_COMMENT = re.compile(r"#[^\n]*+")
_COMMENT_LINE = re.compile(r"\n[ \t]*+c\b[^\n]*+")
_WORD = re.compile(r"\S+")
_COMMENTED_LINE = re.compile(r"^[\d \t]++(?<=[ \t])#", re.MULTILINE)
_PYAGRUM_ORDER = re.compile(r"\d #[ \t]*+\{([\d, ]*+)\}")
_PGMPY_LAYOUT = re.compile(r"BAYES\n(?:[\d ]++\n)++(?:\n\d++\n[-+.e\d ]++)++\n?")


class _Numbers:
    """A text that holds only numbers, taken from the front."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._values = parse_numbers(text, line=1)
        self.taken = 0

    def __len__(self) -> int:
        return len(self._values)

    def at(self, index: int) -> float:
        return self._values.item(index) if index < len(self) else np.nan

    def peek(self) -> float:
        return self.at(self.taken)

    def whole(self, what: str, least: int = 0, most: int = 2**63) -> int:
        value = self.peek()
        if not (least <= value <= most and value.is_integer()):
            raise self.unexpected(what)
        self.taken += 1
        return int(value)

    def take(self, count: int, what: str) -> np.ndarray:
        self.taken += count
        if self.taken > len(self):
            raise self.unexpected(what)
        return self._values[self.taken - count : self.taken]

    def finish(self) -> None:
        if self.taken < len(self):
            raise self.unexpected("the end of the file")

    def unexpected(self, what: str) -> ParseError:
        return ParseError.expected(self.line(self.taken), what, self._word(self.taken)[1])

    def line(self, index: int) -> int:
        """Lines are only worked out for messages, which keeps reading fast."""
        return 1 + self._text.count("\n", 0, self._word(index)[0])

    def _word(self, index: int) -> tuple[int, str]:
        if index >= len(self):
            return len(self._text.rstrip()), ""
        word = next(itertools.islice(_WORD.finditer(self._text), index, None))
        return word.start(), word[0]


def read(text: str) -> BayesNet | MarkovNet:
    bare = _without_comments(text)
    first = _WORD.search(bare)
    kind = first[0] if first else ""
    if kind.upper() not in ("BAYES", "MARKOV"):
        line = 1 + bare.count("\n", 0, first.start() if first else 0)
        raise ParseError.expected(line, "BAYES or MARKOV", kind)
    numbers = _Numbers(bare.replace(kind, "", 1))
    sizes = _read_sizes(numbers)
    start, scopes = numbers.taken + 1, _read_scopes(numbers, len(sizes))
    if kind.upper() == "BAYES":
        _refuse_pyagrum(text, numbers, start, scopes)
    tables = _read_tables(numbers, sizes, scopes)
    numbers.finish()
    if kind.upper() == "MARKOV":
        return _markov(sizes, _in_pyagrum_order(text, tables))
    if _is_from_pgmpy(text, tables):
        return _bayes(sizes, list(map(_first_fastest, tables)))
    if 1 in sizes and not all(map(_is_conditional, tables)) and max(map(_largest, tables)) <= 1:
        warn(1, "Evidence is absorbed in the tables, so they are read as a Markov network's.")
        return _markov(sizes, tables)
    return _bayes(sizes, tables)


def _without_comments(text: str) -> str:
    return _COMMENT_LINE.sub("\n", "\n" + _COMMENT.sub("", text))[1:]


def _largest(table: Table) -> float:
    return table.values.max()


def _is_conditional(table: Table) -> bool:
    return sums_to_one(unrounded(np.atleast_1d(table.values)))


def _first_fastest(table: Table) -> Table:
    """The same numbers, had the first variable of the scope varied fastest and not the last."""
    return Table(table.scope, table.values.reshape(table.values.shape[::-1]).T)


def _is_from_pgmpy(text: str, tables: list[Table]) -> bool:
    """pgmpy varies the child slowest. Its only marks are the sums, and its layout of lines."""
    families = [table for table in tables if len(table.scope) > 1]
    if not all(_is_conditional(_first_fastest(table)) for table in families):
        return False
    if all(np.array_equal(_first_fastest(table).values, table.values) for table in families):
        return False
    is_standard, has_layout = all(map(_is_conditional, families)), _PGMPY_LAYOUT.fullmatch(text)
    if is_standard and has_layout:
        raise FileError(
            "The lines are laid out as by pgmpy, which varies the child slowest, but the tables "
            "sum to 1 in the standard order too. Save it from pgmpy as BIF. If the file has the "
            "standard order, with the child fastest, put a blank line between its tables."
        )
    if not (is_standard or has_layout):
        warn(1, "The tables sum to 1 only with the child slowest, so they are read in that order.")
    return not is_standard


def _in_pyagrum_order(text: str, tables: list[Table]) -> list[Table]:
    """pyAgrum follows each table's size with its true order, fastest first: `6 # {1, 0}`."""
    marks = _PYAGRUM_ORDER.findall(text) if "#" in text else []
    scopes = [tuple(map(int, re.findall(r"\d{1,18}", mark)))[::-1] for mark in marks]
    if not scopes or scopes == [table.scope for table in tables]:
        return tables
    if "# nbr Factors" not in text or [*map(sorted, scopes)] != [sorted(t.scope) for t in tables]:
        raise FileError(
            "Comments such as '# {1, 0}' give the order of a table in pyAgrum's files, but this "
            "one is not as pyAgrum writes them. If it has the standard order, delete them."
        )
    return [
        Table(scope, values.reshape([values.shape[written.index(v)] for v in scope]))
        for scope, (written, values) in zip(scopes, tables, strict=True)
    ]


def _refuse_pyagrum(
    text: str, numbers: _Numbers, start: int, scopes: list[tuple[int, ...]]
) -> None:
    """pyAgrum ends each scope with a comment, and varies the first parent fastest.

    A file that somebody annotated by hand looks the same, so neither order can be assumed.
    """
    if "#" in text and max(map(len, scopes), default=0) > 2:
        first, last = numbers.line(start), numbers.line(numbers.taken - 1)
        lines = text.split("\n", last)[first - 1 : last]
        if len(_COMMENTED_LINE.findall("\n".join(lines))) == len(scopes):
            raise ParseError(
                first,
                "A comment after every scope marks a file from pyAgrum, which writes UAI tables "
                "with their parents in reversed order. Save it from pyAgrum as BIF. If the file "
                "has the standard order, delete those comments.",
            )


def _bayes(sizes: list[int], tables: list[Table]) -> BayesNet:
    """Tables come in any order, and each belongs to the last variable of its scope."""
    children = np.array([table.scope[-1] for table in tables if table.scope], np.int64)
    counts = np.bincount(children, minlength=len(sizes))
    if (counts != 1).any():
        variable = np.argmax(counts != 1)
        raise FileError(
            f"In a BAYES file each variable ends one scope, but {variable} ends {counts[variable]}."
        )
    if len(tables) > len(sizes):
        raise FileError("In a BAYES file every table has a variable, but one has none.")
    scopes, values = zip(*sorted(tables, key=lambda table: table.scope[-1]), strict=True)
    parents = [scope[:-1] for scope in scopes]
    return BayesNet.from_arrays(parents, values, names=_numerals(len(sizes)), states=_states(sizes))


def _markov(sizes: list[int], tables: list[Table]) -> MarkovNet:
    # A table over no variable is a constant, which counts towards Z: hang it on the first.
    tables = [t if t.scope else Table((0,), np.full(sizes[0], t.values)) for t in tables]
    names = _numerals(len(sizes))
    factors = (Factor([names[variable] for variable in scope], values) for scope, values in tables)
    return MarkovNet(dict(zip(names, _states(sizes), strict=True)), factors)


def _states(sizes: list[int]) -> Iterator[tuple[str, ...]]:
    return map(functools.cache(_numerals), sizes)


def _numerals(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))


def _read_sizes(numbers: _Numbers) -> list[int]:
    count = numbers.whole("the number of variables", least=1)
    sizes = [numbers.whole("a variable's number of states", least=1) for _ in range(count)]
    # Variables of one size share their states' names, so only distinct sizes take memory.
    if sum(set(sizes)) > MAX_STATES:
        raise TooLargeError(
            f"Variables of up to {max(sizes):,} states are too large: the distinct numbers of "
            f"states may add up to the limit of {MAX_STATES:,}."
        )
    return sizes


def _read_scopes(numbers: _Numbers, num_variables: int) -> list[tuple[int, ...]]:
    variable = f"a variable from 0 to {num_variables - 1}"
    scopes = []
    for _ in range(numbers.whole("the number of tables")):
        arity = numbers.whole("the number of variables in a table")
        scopes.append(tuple([numbers.whole(variable, 0, num_variables - 1) for _ in range(arity)]))
    return scopes


def _read_tables(numbers: _Numbers, sizes: list[int], scopes: list[tuple[int, ...]]) -> list[Table]:
    budget, tables = EntryBudget(), []
    for index, scope in enumerate(scopes):
        shape = [sizes[variable] for variable in scope]
        count = budget.spend(shape, f"Table {index}")
        numbers.whole(f"{count}, the size of table {index}", count, count)
        values = numbers.take(count, f"the {count} entries of table {index}")
        tables.append(Table(scope, values.reshape(shape)))
    return tables


def write(net: Network) -> Iterator[str]:
    sizes = net.domain.sizes.tolist()
    if (net.variables, net.domain.states) != (_numerals(len(net)), tuple(_states(sizes))):
        warn(2, "UAI holds no names, so variables and states are saved as their positions.")
    tables, budget = [], EntryBudget()
    for index, table in enumerate(full_tables(net)):
        budget.spend(table.values.shape, f"Table {index}")
        tables.append(table)
    yield "BAYES" if isinstance(net, BayesNet) else "MARKOV"
    yield f"{len(sizes)}\n{' '.join(map(str, sizes))}\n{len(tables)}"
    yield from (" ".join(map(str, [len(table.scope), *table.scope])) for table in tables)
    for table in tables:
        yield f"\n{table.values.size}"
        yield from number_rows(table.values)


def read_evidence(text: str, sizes: np.ndarray) -> list[dict[int, int]]:
    """Each set of findings. Files from before 2014 start with the number of sets."""
    text = _without_comments(text)
    numbers = _Numbers(text)
    if numbers.peek() == 0 and len(numbers) > 1:
        warn(
            numbers.line(1), "The file declares no evidence, so the numbers from here are ignored."
        )
        return [{}]
    count = numbers.whole("the number of evidence sets") if _counts_sets(text, numbers) else 1
    sets = [_read_findings(numbers, sizes) for _ in range(count)]
    numbers.finish()
    return sets


def _counts_sets(text: str, numbers: _Numbers) -> bool:
    """One set of n findings takes 1 + 2n numbers. Where several sets do too, the lines decide."""
    first, *widths = [len(line.split()) for line in text.split("\n") if line.strip()] or [0]
    if len(numbers) != 1 + 2 * numbers.peek():
        return first == 1 or numbers.peek() == 1
    if first > 1 or not any(width % 2 for width in widths):  # no line parts a finding
        return False
    sets, end = 0, 1.0
    while end < len(numbers) and numbers.at(int(end)) >= 0:
        sets, end = sets + 1, end + 1 + 2 * numbers.at(int(end))
    fits_several = (sets, end) == (numbers.peek(), len(numbers))
    if fits_several and max(widths) == 1:
        raise ParseError(1, "This could count findings or sets. Put each set on one line.")
    return fits_several


def _read_findings(numbers: _Numbers, sizes: np.ndarray) -> dict[int, int]:
    findings: dict[int, int] = {}
    for _ in range(numbers.whole("the number of observed variables")):
        variable = numbers.whole(f"a variable from 0 to {len(sizes) - 1}", 0, len(sizes) - 1)
        last = int(sizes[variable]) - 1
        code = numbers.whole(f"a state of variable {variable} from 0 to {last}", 0, last)
        if findings.setdefault(variable, code) != code:
            line = numbers.line(numbers.taken - 1)
            raise ParseError(line, f"Variable {variable} is given twice, with different states.")
    return findings


def write_evidence(findings: Mapping[int, int]) -> str:
    return " ".join(map(str, [len(findings), *itertools.chain(*findings.items())]))
