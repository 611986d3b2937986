"""The one reader of delimited tables. It takes a file of any size a block at a time."""

import io
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple, TextIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute
import pyarrow.csv

from jaxsample.core.errors import TooLargeError
from jaxsample.core.files import PathLike, format_suffix, opened
from jaxsample.formats.limits import HEADER_WITHIN, MAX_ROW_LENGTH
from jaxsample.formats.parsing import ParseError, naming_errors, require_text, undecoded
from jaxsample.formats.rows import (
    MARKDOWN_RULE,
    QUOTING,
    SEPARATORS,
    SPACES,
    Head,
    IsName,
    Row,
    find_head,
    split_rows,
)

_BLOCK_LENGTH = 2**24
_COLUMNS_PER_BLOCK, _MOST_JOINED = 2**12, 4
"""pandas spends a fixed time on each column of a part, so a wide table's parts join blocks."""
_TEXT = pa.dictionary(pa.int32(), pa.string())

_NETICA_MARK = "~->[CASE-1]->~"
_NETICA_COMMENT = re.compile(r"(?<!:)//.*|/\*.*?(?:\*/|$)", re.MULTILINE)


class TablePart(NamedTuple):
    """Some or all of the rows of a file."""

    path: PathLike
    frame: pd.DataFrame
    header_line: int | None = None

    @property
    def is_text(self) -> bool:
        """If so, every column is categorical, and the index holds the lines."""
        return self.header_line is not None


def read_delimited(path: PathLike, is_name: IsName | None = None) -> Iterator[TablePart]:
    """At least one part, with every cell as it was written, and NaN where nothing was."""
    with (
        opened(path) as binary,
        io.TextIOWrapper(binary, "utf-8-sig", "surrogateescape") as file,
        naming_errors(path),
    ):
        text = _next_block(file)
        is_netica = format_suffix(path) == ".cas" or _NETICA_MARK in text[:200]
        blocks: Iterator[str] = itertools.chain([text], iter(lambda: _next_block(file), ""))
        if is_netica:
            blocks = (_NETICA_COMMENT.sub("", block) for block in blocks)
        text = next(blocks)
        lines = [line[0] for line in itertools.islice(re.finditer(".*\n", text), HEADER_WITHIN)]
        # Netica lines its columns up with as many tabs as it takes.
        is_aligned = is_netica and len({line.count("\t") for line in lines if line.strip()}) > 1
        head = find_head(lines, is_name, SEPARATORS.replace("\t", "") if is_aligned else SEPARATORS)
        parser = _Parser(_with_row_names(head, lines), file)
        start = sum(map(len, lines[: head.header.last_line]))
        if rule := MARKDOWN_RULE.match(text, start):
            text = text[:start] + "\n" + text[rule.end() :]
        num_joined = min(len(head.header.cells) // _COLUMNS_PER_BLOCK, _MOST_JOINED)
        for block in itertools.chain([text[start:]], blocks):
            block = "".join([block, *itertools.islice(blocks, num_joined)])
            yield TablePart(path, parser.parse(block), head.header.line)


def _next_block(file: TextIO) -> str:
    """Whole lines, each of which ends in a line feed."""
    text, rest = file.read(_BLOCK_LENGTH), file.readline(MAX_ROW_LENGTH)
    require_text(text := text + rest)
    if len(rest) == MAX_ROW_LENGTH:
        raise TooLargeError(f"A row is longer than the limit of {MAX_ROW_LENGTH:,} characters.")
    return text + "\n" if text and not text.endswith("\n") else text


def _with_row_names(head: Head, lines: list[str]) -> Head:
    """R's `write.table` starts each row with its name in quotes, and the header with no cell."""
    line, cells = head.header
    are_longer = all(len(row.cells) == len(cells) + 1 for row in head.below)
    are_quoted = all(lines[row.line - 1].startswith('"') for row in (head.header, *head.below))
    if are_longer and are_quoted and any(row.extent > len(cells) for row in head.below):
        return head._replace(header=Row(line, [None, *cells]))
    return head


class _Parser:
    """Arrow splits a regular block, with a full row on each line. Any other is split by rows."""

    def __init__(self, head: Head, file: TextIO) -> None:
        self._separator, self._width = head.separator, len(head.header.cells)
        self._more = iter(lambda: file.readline(MAX_ROW_LENGTH), "")
        self._next_line = head.header.last_line + 1
        self._empty_lines: list[Row] = []
        if fault := undecoded(" ".join(head.header.filled)):
            raise ParseError(head.header.line, fault)
        # A column without a name is kept if it starts to fill at once, as pandas' index does.
        self._names = {
            place: name if name and name.strip() else f"Unnamed: {place}"
            for place, name in enumerate(head.header.cells)
            if any(_is_filled(row, place) for row in (head.header, *head.below))
        }

    def parse(self, text: str) -> pd.DataFrame:
        if (table := self._regular(text)) is not None:
            lines = np.arange(self._next_line, self._next_line + len(table))
            self._next_line += len(table)
        else:
            rows = list(self._rows(text))
            lines = np.array([row.line for row in rows], np.int64)
            cells = ([row.cells[place] for row in rows] for place in self._names)
            table = pa.table([pa.array(c, _TEXT) for c in cells], [*map(str, self._names)])
        frame = table.to_pandas(use_threads=False)
        frame.index, frame.columns = pd.Index(lines), pd.Index(list(self._names.values()))
        return frame

    def _regular(self, text: str) -> pa.Table | None:
        separator, last_line = self._separator, text[text.rfind("\n", 0, -1) + 1 :]
        if self._empty_lines or not last_line.strip() or last_line.count('"') % 2:
            return None
        if (separator == SPACES and "\t" in text) or undecoded(text):
            return None
        stray_quote = f'[^{separator}"\n]"[^{separator}"\n]'  # Arrow would drop or keep it amiss
        if '"' in text and pa.compute.match_substring_regex(text, stray_quote).as_py():
            return None
        data, places = text.encode(), [str(place) for place in range(self._width)]
        try:
            table = pa.csv.read_csv(
                pa.py_buffer(data),
                pa.csv.ReadOptions(use_threads=False, block_size=len(data), column_names=places),
                pa.csv.ParseOptions(delimiter=separator, newlines_in_values=True),
                pa.csv.ConvertOptions(
                    column_types=dict.fromkeys(places, _TEXT),
                    null_values=[""],
                    strings_can_be_null=True,
                    quoted_strings_can_be_null=False,
                ),
            )
        except pa.ArrowInvalid:
            return None
        blanks = [column.null_count for column in table.columns]
        if len(table) != data.count(b"\n") or (separator == SPACES and any(blanks)):
            return None
        is_lost = any(n < len(table) for place, n in enumerate(blanks) if place not in self._names)
        return None if is_lost else table.select(list(self._names))

    def _rows(self, text: str) -> Iterator[Row]:
        """An empty line is no row, except above another in one column: there it is a blank cell."""
        lines = (line[0] for line in re.finditer(".*\n", text))
        least = max(self._names) + 1
        for row in split_rows(lines, self._separator, self._next_line, self._more):
            self._next_line = row.last_line + 1
            if len(row.cells) <= 1 and not row.filled and row.cells != [""]:
                self._empty_lines += [Row(row.line, [None])] * (self._width == 1)
                continue
            if fault := undecoded(" ".join(filter(None, row.cells))):
                raise ParseError(row.line, fault)
            if not len(row.cells) == len(self._names) == least:
                row = self._fitted(row, least)
            yield from self._empty_lines
            self._empty_lines.clear()
            yield row

    def _fitted(self, row: Row, least: int) -> Row:
        if len(row.cells) < least and row.filled:
            raise ParseError(row.line, f"Expected {least} cells, but found {len(row.cells)}.")
        for place, cell in enumerate(row.cells):
            if place not in self._names and _is_filled(row, place):
                raise ParseError(
                    row.line,
                    f"Column {place + 1} holds {cell!r:.60}, but the header gives it no name. "
                    f"{QUOTING}",
                )
        return Row(row.line, row.cells + [None] * (least - len(row.cells)))


def _is_filled(row: Row, place: int) -> bool:
    return bool((row.cell(place) or "").strip())
