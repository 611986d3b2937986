"""Tables with a document a row, from delimited text, Parquet or JSON lines."""

import itertools
import json
import re
import warnings
from collections.abc import Container, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from jaxsample.core.errors import FileError, unknown_name
from jaxsample.core.files import is_parquet
from jaxsample.formats.delimited import TablePart, read_delimited
from jaxsample.formats.matching import means_missing, plain
from jaxsample.formats.tables import concatenated, read_parquet, with_states
from jaxsample.lda.corpus.labels import made_unique
from jaxsample.lda.corpus.text_files import Texts

NO_NAME = "Unnamed: 0"

_IN_THOUSANDS = r"-?[1-9]\d{0,2}(?:\.\d{3})?"


def place_of(table: TablePart, column: str) -> int:
    """The column of exactly that name, or else the one that differs only in case and spaces."""
    header = table.frame.columns.tolist()
    exact = [place for place, name in enumerate(header) if name == column]
    found = exact or [k for k, name in enumerate(header) if plain(name) == plain(column)]
    if not found:
        error = unknown_name(f"a column of {table.path}", column, [name[:40] for name in header])
        raise FileError(
            f"{error} Name the right one with `column` or `id_column`. If the file is not a "
            "table of texts, give `format`: 'counts', 'mallet' or 'lines'."
        )
    if len(found) > 1:
        raise FileError(
            f"{table.path} has {len(found)} columns called {column!r}. Rename all but one."
        )
    return found[0]


def ids_in(table: TablePart, place: int | None) -> pd.Index:
    """One column's cells, or else the numbers of the rows from 1."""
    if place is None:
        return pd.RangeIndex(1, len(table.frame) + 1)
    column = table.frame.iloc[:, place]
    if table.is_text:
        return pd.Index([name.strip() for name in column.astype(object).fillna("")])
    is_nested = pd.api.types.infer_dtype(column) in ("mixed", "unknown-array")
    return pd.Index((column.astype(str) if is_nested else column).to_numpy())


def metadata_in(table: TablePart, ids: pd.Index, without: Container[int | None]) -> pd.DataFrame:
    """Stored types are kept. From text, a column is numbers or truths if all its cells are."""
    convert = _parsed if table.is_text else _unboxed
    kept = [item for place, item in enumerate(table.frame.items()) if place not in without]
    names = made_unique(str(name).strip() for name, _ in kept)
    return pd.DataFrame(dict(zip(names, (convert(c).array for _, c in kept), strict=True)), ids)


def texts_in(table: TablePart, column: str, id_column: str | None) -> Texts:
    """Rows are named by `id_column`, by a column "id", or by an index that Parquet stores."""
    text_place, header = place_of(table, column), table.frame.columns
    if id_column is None and "id" in map(plain, header):
        id_column = "id"
    elif id_column is None and not table.is_text and header[0] == NO_NAME:
        id_column = NO_NAME
    id_place = None if id_column is None else place_of(table, id_column)
    ids = ids_in(table, id_place)
    documents = pd.Series(table.frame.iloc[:, text_place].to_numpy(object), ids, dtype=object)
    return Texts(documents, metadata_in(table, ids, without=(text_place, id_place)))


def read_rows(path: Path, names: Sequence[str] = (), parquet: bool = False) -> Iterator[TablePart]:
    """Some rows at a time. `names` are columns that delimited text is expected to have."""
    if parquet or is_parquet(path):
        for _, frame, _ in read_parquet(path, as_categories=False):
            if not isinstance(frame.index, pd.RangeIndex) or frame.index.name:
                levels = [str(name or NO_NAME) for name in frame.index.names]
                frame = frame.reset_index(names=levels, allow_duplicates=True)
            yield TablePart(path, frame.rename(columns=str))
    else:
        wanted = set(map(plain, names))
        for part in read_delimited(path, (lambda n: plain(n) in wanted) if wanted else None):
            yield part._replace(frame=_without_blank_rows(part.frame))


def joined(parts: Iterable[TablePart]) -> TablePart:
    first = next(rest := iter(parts))
    return first._replace(frame=concatenated(p.frame for p in itertools.chain([first], rest)))


def parse_json(text: str, path: Path) -> TablePart:
    """An object a line, or one list of objects."""
    try:
        table = _json_list(text) if re.match(r"\s*\[", text) else _json_lines(text)
        table.validate(full=True)
    except (pa.ArrowException, ValueError, TypeError, OverflowError, RecursionError) as error:
        raise FileError(
            f"Cannot read {path} as JSON, with an object for each document and one type for each "
            f"key: {error}"
        ) from None
    return TablePart(path, table.to_pandas(integer_object_nulls=True))


def with_columns_of(path: Path, metadata: pd.DataFrame) -> pd.DataFrame:
    """`metadata`, and the columns of a table that names the same documents in one of them."""
    table, ids = joined(read_rows(path)), metadata.index.astype(str)
    keys = [ids_in(table, place).astype(str) for place in range(table.frame.shape[1])]
    place = max(range(len(keys)), key=lambda place: ids.isin(keys[place]).sum())
    key, missing = keys[place], ids[~ids.isin(keys[place])]
    if len(missing) == len(ids):
        raise FileError(f"No column of {path} holds the documents' ids, such as {ids[0]!r}.")
    if not key.is_unique:
        raise FileError(f"{path} has two rows for the document {key[key.duplicated()][0]!r}.")
    if len(missing):
        message = f"{path} has no row for {len(missing):,} documents, such as {missing[0]!r}."
        warnings.warn(message, stacklevel=4)
    added = metadata_in(table, key, without=[place]).reindex(ids)
    return metadata.assign(**{str(name): column.array for name, column in added.items()})


def _json_list(text: str) -> pa.Table:
    table = pa.Table.from_struct_array(pa.array(rows := json.loads(text)))
    in_order = dict.fromkeys(key for row in rows if row for key in row)  # pyarrow 22 sorts them
    return table.select(list(in_order))


def _json_lines(text: str) -> pa.Table:
    import pyarrow.json

    data = pa.py_buffer(text.encode())
    blocks = pyarrow.json.ReadOptions(block_size=max(1, len(data)))  # a line may be of any length
    table = pyarrow.json.read_json(pa.BufferReader(data), blocks)
    # Arrow takes text that looks like a time for one, and drops its zone.
    kinds = {field.name: pa.string() for field in table.schema if pa.types.is_timestamp(field.type)}
    # It also rounds whole numbers past an int64, such as hashes that serve as ids.
    for name, column in zip(table.column_names, table.columns, strict=True):
        if column.type == pa.float64() and (column.to_numpy() >= 2**63).any():
            cells = (json.loads(line).get(name) for line in text.split("\n") if line.strip())
            if all(cell is None or (isinstance(cell, int) and 0 <= cell < 2**64) for cell in cells):
                kinds[name] = pa.uint64()
    if kinds:
        known = pyarrow.json.ParseOptions(pa.schema(kinds))
        retyped = pyarrow.json.read_json(pa.BufferReader(data), blocks, known)
        return retyped.select(table.column_names)
    return table


def _without_blank_rows(frame: pd.DataFrame) -> pd.DataFrame:
    """Spreadsheets save them as ",,". In a single column, `""` is an empty document."""
    if frame.shape[1] == 1:
        return frame.dropna()
    is_blank = pd.Series(True, frame.index)
    for _, column in frame.items():
        spaces = [text for text in column.cat.categories.tolist() if not text.strip()]
        if not (is_blank := is_blank & (column.isna() | column.isin(spaces))).any():
            return frame
    return frame[~is_blank]


def _unboxed(column: "pd.Series[Any]") -> "pd.Series[Any]":
    """Whole numbers and truths with gaps, which Arrow gives as objects."""
    is_boxed = column.dtype == object and pd.api.types.infer_dtype(column) in ("integer", "boolean")
    return pd.Series(pd.array(column.tolist())) if is_boxed else column


def _parsed(column: "pd.Series[Any]") -> "pd.Series[Any]":
    cells = with_states(column)
    values, has_gaps = cells.categories, cells.isna().any()
    if values.dtype.kind == "i":
        values = values.astype("Int64" if has_gaps else "int64")
    elif len(values) and values.dtype.kind != "f" and set(values.str.lower()) <= {"true", "false"}:
        values = pd.Index(values.str.lower() == "true").astype("boolean" if has_gaps else "bool")
    elif values.dtype.kind != "f" or _are_more_than_numbers(column):
        return column.astype(object).map(str.strip, na_action="ignore")  # NA may be Namibia
    return pd.Series(values.array.take(cells.codes, allow_fill=True))


def _are_more_than_numbers(column: "pd.Series[Any]") -> bool:
    """Whether floats would lose a meaning: 1.200 among whole thousands, version 1.10 beside 1.1,
    or the sign of a telephone number."""
    texts = column.cat.categories.str.strip().unique()
    texts = texts[~texts.map(means_missing).to_numpy(bool)]
    padded = texts[texts.str.fullmatch(r"\d+\.\d*[1-9]0+")]
    are_thousands = (
        texts.str.fullmatch(_IN_THOUSANDS).all() and texts.str.contains(r"\.\d\d0").any()
    )
    are_versions = padded.str.rstrip("0").isin(texts).any()
    return bool(are_thousands or are_versions or texts.str.fullmatch(r"\+\d{7,}").any())
