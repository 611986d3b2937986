"""Raw documents in files: one a line, one a file, or one a row of a table."""

import io
from pathlib import Path

import pandas as pd

from jaxsample.core.errors import FileError, TooLargeError, unknown_name
from jaxsample.core.files import read_text
from jaxsample.formats.tables import concatenated, read_batches

MAX_BYTES = 2**31 - 1
"""The most text that one corpus may hold, once unpacked."""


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


def read_column(path: Path, column: str, id_column: str | None) -> "pd.Series[str]":
    """A document a row, named by `id_column`, by a column called "id", or by its number from 1."""
    wanted = {_plain(column), _plain(id_column or "id")}
    batches = read_batches(path, lambda name: _plain(name) in wanted)
    table = concatenated(batch.frame for batch in batches).astype(object)
    header = table.columns.tolist()
    if id_column is None and "id" in map(_plain, header):
        id_column = "id"
    places = [_place(header, name, path) for name in (column, id_column) if name is not None]
    table = table.dropna(how="all").fillna("")
    if len(header) > 1:  # spreadsheets save blank rows as ",,"
        table = table.loc[[any(map(str.strip, row)) for row in table.to_numpy()]]
    texts, *ids = (table.iloc[:, place].tolist() for place in places)
    index = [name.strip() for name in ids[0]] if ids else range(1, len(texts) + 1)
    return pd.Series(texts, index=index, dtype=object)


def _place(header: list[str], column: str, path: Path) -> int:
    """The column of exactly that name, or else the one that differs only in case and spaces."""
    exact = [place for place, name in enumerate(header) if name == column]
    found = exact or [place for place, name in enumerate(header) if _plain(name) == _plain(column)]
    if not found:
        error = unknown_name(f"a column of {path}", column, [name[:40] for name in header])
        raise FileError(f"{error} Name the right one with `column` or `id_column`.")
    if len(found) > 1:
        raise FileError(f"{path} has {len(found)} columns called {column!r}. Rename all but one.")
    return found[0]


def _plain(name: str) -> str:
    return name.strip().casefold()
