"""Raw documents in files: one a line, one a file, or one a row of a table."""

import csv
import io
import itertools
from pathlib import Path

import pandas as pd

from jaxsample.core.errors import FileError, TooLargeError, unknown_name
from jaxsample.core.files import read_text

MAX_BYTES = 2**31 - 1
"""The most text that one corpus may hold, once unpacked."""

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 20  # lines, which leaves room for a title
_LONGEST_HEADER = 100_000  # characters


def split_lines(text: str) -> list[str]:
    """The lines up to the last that is not blank. Unlike `splitlines`, a form feed ends none."""
    return [line.removesuffix("\n") for line in as_stream(text.rstrip(), newline=None)]


def as_stream(text: str, newline: str | None) -> io.TextIOWrapper:
    """`io.StringIO(text)`, at one byte a character instead of four."""
    return io.TextIOWrapper(io.BytesIO(text.encode()), encoding="utf-8", newline=newline)


def parse_lines(text: str) -> "pd.Series[str]":
    """A document a line, named by its line number. A blank line between two is an empty one."""
    lines = split_lines(text)
    return pd.Series(lines, index=range(1, len(lines) + 1), dtype=object)


def read_folder(folder: Path) -> "pd.Series[str]":
    """A document a file, named and sorted by its path within `folder`. Hidden files are skipped."""
    if not folder.is_dir():
        raise FileError(f"{folder} is not a folder.")
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    names = sorted(p.as_posix() for p in paths if not any(s.startswith(".") for s in p.parts))
    texts, size = [], 0
    for name in names:
        texts.append(read_text(folder / name, max_bytes=MAX_BYTES))
        if (size := size + len(texts[-1])) > MAX_BYTES:
            raise TooLargeError(f"{folder} holds more than the limit of {MAX_BYTES:,} characters.")
    return pd.Series(texts, index=names, dtype=object)


def parse_table(text: str, path: Path, column: str, id_column: str | None) -> "pd.Series[str]":
    """A document a row, named by `id_column`, by a column called "id", or by its number from 1."""
    rows = _rows_by_line(text, path, *_find_header(text, path, column))
    header = rows.pop(min(rows))
    if id_column is None and "id" in map(_plain, header):
        id_column = "id"
    places = [_place(header, name, path) for name in (column, id_column) if name is not None]
    if len(header) > 1:  # spreadsheets save blank rows as ",,"
        rows = {line: row for line, row in rows.items() if any(map(str.strip, row))}
    for line, row in rows.items():
        if len(row) <= max(places) or any(row[len(header) :]):
            raise _malformed(path, line, f"it has {len(row)} cells, and the header {len(header)}")
    texts, *ids = ([row[place] for row in rows.values()] for place in places)
    return pd.Series(texts, index=ids[0] if ids else range(1, len(texts) + 1), dtype=object)


def _rows_by_line(text: str, path: Path, num_skipped: int, separator: str) -> dict[int, list[str]]:
    lines = itertools.islice(as_stream(text, newline=""), num_skipped, None)
    # Of the usual parsers only this one refuses an unclosed quote and leaves a short row short.
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    rows, line = {}, num_skipped + 1
    usual_limit = csv.field_size_limit(MAX_BYTES)
    try:
        for row in reader:
            if row:
                rows[line] = row
            line = num_skipped + reader.line_num + 1
    except csv.Error as error:
        raise _malformed(path, line, str(error)) from None
    finally:
        csv.field_size_limit(usual_limit)
    return rows


def _malformed(path: Path, line: int, cause: str) -> FileError:
    return FileError(
        f"The row at line {line:,} of {path} is malformed: {cause}. Text that holds the separator, "
        "a quote or a line break goes in double quotes, with its own quotes doubled."
    )


def _find_header(text: str, path: Path, column: str) -> tuple[int, str]:
    """How many lines stand above the one that names `column`, and the separator that it uses.

    Only narrower lines may stand above it, so a row that happens to hold the name never passes.
    """
    widest: list[str] = []
    first_wide: list[str] = []  # the likeliest header, for the message
    for number, line in enumerate(split_lines(text[:_LONGEST_HEADER])[:_HEADER_WITHIN]):
        readings = {separator: _filled_cells(line, separator) for separator in _SEPARATORS}
        for separator, names in readings.items():
            if len(names) > len(widest) and _plain(column) in map(_plain, names):
                return number, separator
        widest = max(widest, *readings.values(), key=len)
        if len(widest) > 1 and not first_wide:
            first_wide = widest
    if not widest:
        raise FileError(f"The corpus is empty: {path} has no rows.")
    advice = unknown_name(
        f"a column of {path}", column, [name[:40] for name in first_wide or widest]
    )
    raise FileError(f"{advice} Name the one that holds the documents with `column`.")


def _filled_cells(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [cell for cell in cells if cell.strip()]


def _place(header: list[str], column: str, path: Path) -> int:
    """The column of exactly that name, or else the one that differs only in case and spaces."""
    exact = [place for place, name in enumerate(header) if name == column]
    found = exact or [place for place, name in enumerate(header) if _plain(name) == _plain(column)]
    if not found:
        raise unknown_name(f"a column of {path}", column, header)
    if len(found) > 1:
        raise FileError(f"{path} has {len(found)} columns called {column!r}. Rename all but one.")
    return found[0]


def _plain(name: str) -> str:
    return name.strip().casefold()
