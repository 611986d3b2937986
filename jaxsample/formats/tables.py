"""Tables in text or Parquet files, in parts or whole, with no model to say what they hold."""

import contextlib
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from jaxsample.core.checks import require_memory
from jaxsample.core.errors import FileError
from jaxsample.core.files import PathLike, expanded, is_parquet, read_bytes
from jaxsample.formats.delimited import TablePart, read_delimited
from jaxsample.formats.limits import MAX_PACKED_PARQUET_BYTES
from jaxsample.formats.matching import BLANK, means_missing
from jaxsample.formats.parsing import doubt_of_thousands, naming_file, warn
from jaxsample.formats.rows import IsName

_CELLS_PER_BATCH = 2**23
_FEWEST_UNDER_UNITS = 2
_UNIT = re.compile(r"(?![-+.<>\d]).+|1/\D+|-", re.DOTALL)  # but <5 is a reading
_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,17}")  # 007 is a name
_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2},[0-9]{3}")  # or a decimal comma: it stays text
_REAL = re.compile(r"[-+]?(?:(?:0|[1-9][0-9]{0,14})(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]{1,2})?")


def read_parts(path: PathLike, is_name: IsName | None = None) -> Iterator[TablePart]:
    """The rows of a Parquet file or of `read_delimited`, in memory that does not grow."""
    return read_parquet(path) if is_parquet(path) else read_delimited(path, is_name)


def load_table(path: PathLike) -> pd.DataFrame:
    """A whole table. From text every column is categorical, so that a cell takes about a byte.

    Its categories are sorted, and are numbers if all of them are. Blanks and the marks that
    `load_cases` takes for missing are NaN. A row of units and repeats of the header are left out.
    """
    frame = concatenated(part.frame for part in read_parts(path))
    if is_parquet(path):
        return frame
    frame.columns = frame.columns.str.strip()
    if (repeated := frame.columns.duplicated()).any():
        raise FileError(f"{path} has two columns called {frame.columns[repeated][0]!r}.")
    with naming_file(path):
        frame = _without_headings(frame)
    columns = {name: with_states(column) for name, column in frame.items()}
    return pd.DataFrame(columns, copy=False)


def _without_headings(frame: pd.DataFrame) -> pd.DataFrame:
    """With no model to refuse them, such rows would pass for cases and turn numbers into text."""
    is_heading = np.full(len(frame), frame.shape[1] > 1)
    for name, column in frame.items():
        if is_heading.any():  # where files were joined
            spellings = [text for text in column.cat.categories if text.strip() == name]
            is_heading &= column.isin(spellings).to_numpy()
    if len(repeats := frame.index[is_heading]):
        warn(repeats[0], f"Repeats of the header ({len(repeats):,}) are left out.")
    elif _starts_with_units(frame):
        warn(frame.index[0], "This row is taken for units or descriptions, and is left out.")
        is_heading[0] = True
    else:
        return frame
    return frame[~is_heading].apply(lambda column: column.cat.remove_unused_categories())


def _starts_with_units(frame: pd.DataFrame) -> bool:
    """Whether the first row has only words that never come again, and some stand over numbers."""
    is_over_numbers = False
    for _, column in frame.items() if len(frame) > _FEWEST_UNDER_UNITS else ():
        if pd.isna(first := column.iloc[0]) or means_missing(first):
            continue
        if not _UNIT.fullmatch(first.strip()) or (column == first).sum() > 1:
            return False
        below = with_states(column.iloc[1:].cat.remove_unused_categories()).categories
        is_over_numbers |= below.dtype.kind in "if"
    return is_over_numbers


def concatenated(frames: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """Parts as one frame. Unlike `pandas.concat`, it keeps categorical columns categorical."""
    parts, size = [], 0
    for frame in frames:
        parts.append(frame)
        size += int(frame.memory_usage(deep=True).sum())
        require_memory(size, "The table", "Split the file.")
    if len(parts := [part for part in parts if len(part)] or parts[:1]) == 1:
        return parts[0]
    columns = map(_joined, zip(*([c for _, c in part.items()] for part in parts), strict=True))
    index = parts[0].index.append([part.index for part in parts[1:]])
    return pd.DataFrame(dict(enumerate(columns)), index, copy=False).set_axis(frame.columns, axis=1)


def _joined(pieces: tuple[pd.Series, ...]) -> object:
    if not isinstance(pieces[0].dtype, pd.CategoricalDtype):
        return pd.concat(pieces).array
    first, *others = (piece.cat.categories for piece in pieces)
    categories = first.append([mine for mine in others if len(mine)]).unique()
    codes = [recoded(piece, categories.get_indexer(piece.cat.categories)) for piece in pieces]
    return pd.Categorical.from_codes(np.concatenate(codes), categories, pieces[0].cat.ordered)


def recoded(column: pd.Series, codes: Iterable[int]) -> np.ndarray:
    """The code of each cell of a categorical column, from a new code for each category."""
    table = np.array([*codes, BLANK])
    return table.astype(np.min_scalar_type(-table.max() - 2))[column.cat.codes.to_numpy()]


def as_numbers(texts: list[str]) -> list[int] | list[float] | None:
    """The numbers that the texts spell, if they all do, and in one way only."""
    if all(map(_WHOLE.fullmatch, texts)):
        return list(map(int, texts))
    is_real = all(map(_REAL.fullmatch, texts)) and not doubt_of_thousands(texts)
    return list(map(float, texts)) if is_real else None


def with_states(column: pd.Series) -> pd.Categorical:
    """A column of delimited text, as `load_table` gives it."""
    texts = [unicodedata.normalize("NFC", text.strip()) for text in column.cat.categories.tolist()]
    filled = [text for text in texts if not means_missing(text)]
    is_thousands = all(_THOUSANDS.fullmatch(text) for text in filled if "," in text)
    numbers = as_numbers(filled if is_thousands else [text.replace(",", ".") for text in filled])
    values: dict[str, Any] = dict(zip(filled, numbers or filled, strict=True))
    codes = {state: code for code, state in enumerate(sorted(set(values.values())))}
    cells = recoded(column, (codes[values[text]] if text in values else BLANK for text in texts))
    return pd.Categorical.from_codes(cells, pd.Index(list(codes)))


def read_parquet(path: PathLike, *, as_categories: bool = True) -> Iterator[TablePart]:
    """Text is categorical, or else every column has the type that it was stored with."""
    import pyarrow.parquet

    try:
        with expanded(path).open("rb") as file:
            # A name that ends in .gz often means only that the columns inside are compressed.
            is_bare = file.read(4) == b"PAR1"
            most = MAX_PACKED_PARQUET_BYTES
            data = file if is_bare else io.BytesIO(read_bytes(path, max_bytes=most))
            layout = pyarrow.parquet.read_metadata(data)
            encoded = layout.schema.names if as_categories else None
            source = pyarrow.parquet.ParquetFile(data, read_dictionary=encoded)
            batches = source.iter_batches(max(1, _CELLS_PER_BATCH // max(1, layout.num_columns)))
            start, labels = 0, _range_index(source.schema_arrow, layout.num_rows)
            for batch in batches if layout.num_rows else [source.read()]:
                frame = batch.to_pandas(integer_object_nulls=True)
                if isinstance(frame.index, pd.RangeIndex):
                    frame.index = labels[start : start + len(frame)]
                start += len(frame)
                yield TablePart(path, frame)
    except (OSError, pa.ArrowException) as error:
        raise FileError(f"Cannot read {path} as Parquet: {error}") from None


def stored_schema(path: PathLike) -> pa.Schema:
    """A Parquet file's own types. Any other file has none."""
    if is_parquet(path):
        from pyarrow import parquet

        with contextlib.suppress(pa.ArrowException):  # as for a gzipped file
            return parquet.read_schema(expanded(path))
    return pa.schema([])


def _range_index(schema: pa.Schema, num_rows: int) -> pd.RangeIndex:
    """pandas stores evenly spaced labels as a range, which Arrow drops from any part of a table."""
    for stored in (schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(stored, dict) and stored["kind"] == "range":
            labels = pd.RangeIndex(
                stored["start"], stored["stop"], stored["step"], name=stored["name"]
            )
            if len(labels) == num_rows:
                return labels
    return pd.RangeIndex(num_rows)
