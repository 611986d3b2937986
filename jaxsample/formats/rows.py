"""Rows of delimited text as people save them, and where among them a table starts."""

import collections
import contextlib
import functools
import re
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from jaxsample.formats.limits import HEADER_WITHIN, MAX_ROW_LENGTH
from jaxsample.formats.parsing import ParseError

SPACES = " "
"""As a separator, any run of spaces and tabs. It is the last resort, as titles have them too."""

DELIMITERS = ",;\t|"
SEPARATORS = DELIMITERS + SPACES
_NO_SEPARATOR = "\x1f"  # in a table of one column, a comma is part of a cell
QUOTING = (
    "Text that holds the separator, a quote or a line break goes in double quotes, "
    "with its own quotes doubled."
)
MARKDOWN_RULE = re.compile(r"(?=.*\|)(?=\||.*--)[ |:]*+-[-|: ]*+\n")
"""The line under the header of a Markdown table."""

_OPEN_QUOTE = re.compile(r' *+"(?:[^"]++|"")*+')

IsName = Callable[[str], bool]
"""Whether a cell is known to name a column, which finds a header and its separator for certain."""


class Row(NamedTuple):
    line: int
    cells: list[str | None]
    """None for a cell with nothing in it, which `""` is not."""

    def cell(self, place: int) -> str | None:
        return self.cells[place] if place < len(self.cells) else None

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell and not cell.isspace()]

    @property
    def last_line(self) -> int:
        return self.line + sum(cell.count("\n") for cell in self.cells if cell)

    @property
    def extent(self) -> int:
        """The number of cells up to the last that is filled."""
        return max((k for k, cell in enumerate(self.cells, 1) if cell and cell.strip()), default=0)


class Head(NamedTuple):
    """The first rows of a file that are not blank, as one separator splits them."""

    separator: str
    above: list[Row]
    header: Row
    below: list[Row]


def split_rows(
    lines: Iterable[str], separator: str, first_line: int = 1, more: Iterable[str] = ()
) -> Iterator[Row]:
    """The rows that start in `lines`. A quoted cell may run on into `more`.

    The `csv` module will not do: it cannot split at runs of blanks, tell `""` from nothing, or
    take a long cell without a change to the whole process.
    """
    lines, line = iter(lines), first_line
    for text in lines:
        while (cells := _split_cells(text, separator, line)) is None:
            text = _to_closing_quote(text, (lines, more), line)
        yield Row(line, cells)
        line += 1 + text.count("\n", 0, -1)


def filled_rows(lines: Sequence[str], separator: str, first_line: int = 1) -> Iterator[Row]:
    """The rows that are not blank, from one of the lines on."""
    return (row for row in split_rows(lines[first_line - 1 :], separator, first_line) if row.filled)


def _split_cells(text: str, separator: str, line: int) -> list[str | None] | None:
    """The cells of one row, or None if its text ends within quotes."""
    text = text.strip(" \t\n") if separator == SPACES else text.removesuffix("\n")
    if '"' not in text:
        return [cell or None for cell in text.split(None if separator == SPACES else separator)]
    cells: list[str | None] = []
    pattern, start = _cell_pattern(separator), 0
    while found := pattern.match(text, start):
        quoted, bare, gap = found.groups()
        cells.append((bare or None) if quoted is None else quoted.replace('""', '"'))
        if not gap:
            return cells
        start = found.end()
    if not _OPEN_QUOTE.fullmatch(text, start):
        raise ParseError(line, f"Expected a separator after the closing quote. {QUOTING}")
    return None


@functools.cache
def _cell_pattern(separator: str) -> re.Pattern[str]:
    """A cell that only starts with a quotation, such as `"No" she said`, is taken as it stands."""
    marks, run, pad = (" \t", "++", "") if separator == SPACES else (separator, "", " *+")
    quoted = rf'{pad}"((?:[^"]++|"")*+)"{pad}'
    bare = rf'(?! *+"(?:[^"\n]++|"")*+(?!"))([^{marks}\n]*+)'
    return re.compile(rf"(?:{quoted}|{bare})([{marks}]{run}|\Z)")


def _to_closing_quote(text: str, sources: Iterable[Iterable[str]], line: int) -> str:
    pieces, length = [text], len(text)
    for source in sources:
        for piece in source:
            pieces.append(piece)
            if (length := length + len(piece)) > MAX_ROW_LENGTH:
                break
            if piece.count('"') % 2:
                return "".join(pieces)
    raise ParseError(line, f"Expected a closing quote before the end of data. {QUOTING}")


def named_heads(
    lines: Sequence[str], is_name: IsName, separators: str = SEPARATORS
) -> Iterator[Head]:
    """Each line that holds a name in turn, under the separator that finds the most of them."""
    starts = collections.defaultdict(list)
    for separator in separators:
        for place, row in enumerate(rows := _first_rows(lines, separator)):
            starts[row.line].append(_head(separator, rows, place))
    for _, heads in sorted(starts.items()):
        hits = {head.separator: sum(map(is_name, head.header.filled)) for head in heads}
        heads = [head for head in heads if hits[head.separator] and not _is_prose(head, is_name)]
        if heads:
            yield max(heads, key=lambda head: (head.separator != SPACES, hits[head.separator]))


def unnamed_head(lines: Sequence[str], separators: str = SEPARATORS) -> Head:
    """With no names to go by, the separator is the one under which most rows are equally wide."""
    splits = {separator: _first_rows(lines, separator) for separator in separators}

    def evenness(separator: str) -> tuple[float, int]:
        widths = [len(row.cells) for row in splits[separator]] or [1]
        width = max(statistics.multimode(widths))
        share = widths.count(width) / len(widths)
        if separator == SPACES:  # or one column of phrases would pass for a table
            return 0.5 * (share > 0.5 and min(widths[0], width) > 1), 1
        return share * (width > 1), width

    best = max(separators, key=evenness)
    if not evenness(best)[0] or (evenness(best)[0] < 0.5 and len(splits[best][0].cells) == 1):
        best = _NO_SEPARATOR
    if not (rows := _first_rows(lines, best)):
        raise ParseError(1, "Expected a header, but the table is empty.")
    usual = statistics.median(row.extent for row in rows)  # a title is at most half as wide
    return _head(best, rows, next(k for k, row in enumerate(rows) if row.extent > usual / 2))


def find_head(lines: Sequence[str], is_name: IsName | None, separators: str = SEPARATORS) -> Head:
    """The header is the first line that holds a name, or else the first that looks like one."""
    if is_name:
        for head in named_heads(lines, is_name, separators):
            if not _is_data(head, is_name):
                return head
    return unnamed_head(lines, separators)


def _first_rows(lines: Sequence[str], separator: str) -> list[Row]:
    rows: list[Row] = []
    with contextlib.suppress(ParseError):  # a wrong separator, or a quote that closes later
        rows.extend(filled_rows(lines[:HEADER_WITHIN], separator))
    return rows


def _head(separator: str, rows: list[Row], place: int) -> Head:
    is_single = len(rows[place].cells) == 1
    return Head(
        _NO_SEPARATOR if is_single else separator, rows[:place], rows[place], rows[place + 1 :]
    )


def _is_prose(head: Head, is_name: IsName) -> bool:
    """Whether spaces split a title, and not a header. R's rows have a name in front."""
    if head.separator != SPACES or all(map(is_name, head.header.filled)):
        return False
    return not head.below or len(head.below[0].cells) - len(head.header.cells) not in (0, 1)


def _is_data(head: Head, is_name: IsName) -> bool:
    """Whether a row happens to hold one name, right under another row that is as wide."""
    header = head.header
    if not head.above or len(header.filled) == 1 or sum(map(is_name, header.filled)) > 1:
        return False
    return (head.above[-1].last_line + 1, head.above[-1].extent) == (header.line, header.extent)
