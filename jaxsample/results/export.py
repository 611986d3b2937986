"""Write tables, and chunks of draws, as CSV or Parquet. Import this late: pyarrow loads slowly."""

from __future__ import annotations

import contextlib
import itertools
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from jaxsample.core.errors import ArgumentError
from jaxsample.core.files import PathLike, created, format_suffix, is_parquet
from jaxsample.core.imports import pd
from jaxsample.models.variables import State, Variables
from jaxsample.results import frames
from jaxsample.runtime.workers import in_threads, spans

_DELIMITERS = {".csv": ",", ".txt": ",", "": ",", ".tsv": "\t"}
_FORMULA = r"^(?:[=@\t\r]|[+-].)"
_NUMBER = r"^[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?$"
_CELLS_PER_BATCH = 2**20
_BYTES_PER_BATCH = 2**23
_MOST_PHRASES = 256
"""For one group of variables."""
_ROWS_PER_PHRASE = 64
"""A phrase costs about as much to build as to copy so many times."""


def delimiter_of(path: PathLike | None) -> str | None:
    """None for Parquet. Call it early, to refuse an unknown format before any work is spent."""
    suffix = "" if path is None else format_suffix(path)
    if not (suffix in _DELIMITERS or (path and is_parquet(path))):
        raise ArgumentError(f"Cannot tell the format of {path}: use .csv, .tsv or .parquet.")
    return _DELIMITERS.get(suffix)


def write_table(frame: pd.DataFrame, path: PathLike | None) -> None:
    """Write the columns to a file, atomically, or as CSV to standard output.

    In CSV, text that a spreadsheet would run as a formula gets a single quote in front.
    """
    write_pieces([frame], path)


def write_pieces(pieces: Iterable[pd.DataFrame], path: PathLike | None) -> None:
    """The same for a table that comes in pieces, at least one, with the same columns."""
    delimiter = delimiter_of(path)

    def converted(frame: pd.DataFrame) -> pa.Table:
        columns = [_column(column, as_text=bool(delimiter)) for _, column in frame.items()]
        names = [str(name) for name in frame.columns]
        return pa.table(columns, names=_inert_names(names) if delimiter else names)

    with _opened(path) as file:
        if not delimiter:
            _write_parquet(map(converted, pieces), file)
            return
        for number, table in enumerate(map(converted, pieces)):
            file.writelines(_csv(table, delimiter, has_header=not number))


def write_draws(domain: Variables, chunks: Iterable[np.ndarray], path: PathLike | None) -> None:
    """Write chunks of state codes, a row for each draw, as `write_table` would their names."""
    delimiter, chunks = delimiter_of(path), iter(chunks)
    with _opened(path) as file:
        if not delimiter:
            _write_row_groups(domain, chunks, file)
            return
        first = list(itertools.islice(chunks, 1))  # so that a run that fails at once prints nothing
        file.write((delimiter.join(_cells(domain.names, delimiter)) + "\n").encode())
        phrases = _Phrases(domain, delimiter, num_rows=sum(map(len, first)))
        for values in itertools.chain(first, chunks):
            file.writelines(phrases.lines(values))


@contextlib.contextmanager
def _opened(path: PathLike | None) -> Iterator[IO[bytes]]:
    if path is None:
        sys.stdout.flush()
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    else:
        with created(path) as file:
            yield file


def _write_parquet(tables: Iterator[pa.Table], file: Any) -> None:
    def roomy(kind: pa.DataType) -> pa.DataType:
        """A later piece may have more categories, or text where the first had nothing."""
        if pa.types.is_dictionary(kind):
            return pa.dictionary(pa.int32(), roomy(kind.value_type))
        return pa.large_string() if pa.types.is_null(kind) else kind

    first = next(tables)
    schema = pa.schema(field.with_type(roomy(field.type)) for field in first.schema)
    plain = [field.name for field in schema if not pa.types.is_dictionary(field.type)]
    with pyarrow.parquet.ParquetWriter(file, schema, write_statistics=plain) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table.cast(schema))


def _write_row_groups(domain: Variables, chunks: Iterable[np.ndarray], file: Any) -> None:
    labels, dtype = frames.by_variable(domain, _typed_labels), frames.code_dtype(domain)
    schema = pa.schema(
        pa.field(name, pa.dictionary(pa.from_numpy_dtype(dtype), states.type), nullable=False)
        for name, states in zip(domain.names, labels, strict=True)
    )

    def table(values: np.ndarray) -> pa.Table:
        columns = [
            pa.DictionaryArray.from_arrays(_number_array(codes, dtype), states, safe=False)
            for codes, states in zip(values.T, labels, strict=True)
        ]
        return pa.Table.from_arrays(columns, schema=schema)

    # The least and greatest name of random draws would let no reader skip anything.
    writer = pyarrow.parquet.ParquetWriter(file, schema, write_statistics=False)
    with writer, ThreadPoolExecutor(1) as encoder:  # one chunk is encoded while the next is drawn
        encoding = encoder.submit(lambda: None)
        for rows in map(table, chunks):
            encoding.result()
            encoding = encoder.submit(writer.write_table, rows)
        encoding.result()


def _typed_labels(states: Sequence[State]) -> pa.Array:
    if all(isinstance(state, str) for state in states):
        return _text_array(states)
    return _labels(frames.state_index(states), as_text=False)


class _Phrases:
    """The CSV text of every combination of states of each few neighbouring variables.

    A row is then a few phrases copied end to end, which is far quicker than a cell at a time.
    """

    def __init__(self, domain: Variables, delimiter: str, num_rows: int) -> None:
        cells = frames.by_variable(domain, lambda states: _cells(states, delimiter))
        groups = list(_groups(domain.sizes, min(_MOST_PHRASES, num_rows // _ROWS_PER_PHRASE)))
        # A phrase's number is its group's first plus the sum of its codes times their strides.
        self._members, self._strides = np.zeros((2, max(map(len, groups)), len(groups)), np.int32)
        self._firsts = np.empty(len(groups), np.int32)
        phrases: list[str] = []
        for number, group in enumerate(groups):
            stride, self._firsts[number] = 1, len(phrases)
            for place, variable in enumerate(reversed(group)):
                self._members[place, number], self._strides[place, number] = variable, stride
                stride *= len(cells[variable])
            end = "\n" if group is groups[-1] else delimiter
            combinations = itertools.product(*cells[group.start : group.stop])
            phrases += (delimiter.join(combination) + end for combination in combinations)
        self._phrases = _text_array(phrases)
        longest_row = sum(max(map(len, names)) + 1 for names in cells)
        self._rows_per_batch = max(1, _BYTES_PER_BATCH // longest_row)

    def lines(self, values: np.ndarray) -> Iterator[pa.Buffer]:
        batches = spans(0, len(values), self._rows_per_batch)
        return in_threads(self._text, (values[span.start : span.stop].T for span in batches))

    def _text(self, codes: np.ndarray) -> pa.Buffer:
        terms = zip(self._members, self._strides, strict=True)
        numbers = sum((codes[m] * strides[:, None] for m, strides in terms), self._firsts[:, None])
        in_rows = _number_array(numbers.T, np.dtype(np.int32))
        _, ends, text = pc.take(self._phrases, in_rows, boundscheck=False).buffers()
        return text[: np.frombuffer(ends, np.int64)[len(in_rows)]]


def _groups(sizes: np.ndarray, most_combinations: int) -> Iterator[range]:
    start, combinations = 0, 1
    for variable, size in enumerate(np.maximum(sizes, 2).tolist()):
        if combinations * size > most_combinations and variable > start:
            yield range(start, variable)
            start, combinations = variable, 1
        combinations *= size
    yield range(start, len(sizes))


def _cells(names: Sequence[State], delimiter: str) -> list[str]:
    special = _needs_quotes(delimiter)
    return [
        '"{}"'.format(name.replace('"', '""')) if special.search(name) else name
        for name in _inert_names(names)
    ]


def _needs_quotes(delimiter: str) -> re.Pattern[str]:
    """Blank text needs them too, to differ from a missing cell and from an empty line."""
    return re.compile(rf'^\s*$|["\r\n{delimiter}]')


def _number_array(numbers: np.ndarray, dtype: np.dtype) -> pa.Array:
    """Here and for text, `pa.array` would import pandas, which takes longer than a small job."""
    data = pa.py_buffer(numbers.astype(dtype, order="C"))
    return pa.Array.from_buffers(pa.from_numpy_dtype(dtype), numbers.size, [None, data])


def _text_array(texts: Sequence[State]) -> pa.Array:
    encoded = [str(text).encode() for text in texts]
    ends = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    buffers = pa.py_buffer(ends), pa.py_buffer(b"".join(encoded))
    return pa.LargeStringArray.from_buffers(len(encoded), *buffers)


def _csv(table: pa.Table, delimiter: str, has_header: bool) -> Iterator[pa.Buffer]:
    # Arrow quotes all text or none. Most tables need none, and are then easier on Unix tools.
    special = _needs_quotes(delimiter)
    needs_quotes = any(map(special.search, table.column_names)) or any(
        _holds(column, special.pattern) for column in table.columns
    )
    quoting = "needed" if needs_quotes else "none"

    def render(span: range) -> pa.Buffer:
        options = pyarrow.csv.WriteOptions(
            include_header=has_header and span.start == 0,
            delimiter=delimiter,
            quoting_style=quoting,
            quoting_header=quoting,
        )
        sink = pa.BufferOutputStream()
        pyarrow.csv.write_csv(table.slice(span.start, len(span)), sink, options)
        return sink.getvalue()

    rows = max(1024, _CELLS_PER_BATCH // max(1, table.num_columns))
    return in_threads(render, spans(0, max(1, len(table)), rows))


def _column(column: pd.Series, as_text: bool) -> pa.Array:
    if column.dtype.name == "category":
        codes, names = column.cat.codes.to_numpy(), column.cat.categories
        labels = _labels(names.astype(str) if as_text else names, as_text)
        return pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes < 0), labels, safe=False)
    return _labels(column, as_text)


def _labels(values: Any, as_text: bool) -> pa.Array:
    if values.dtype == object or values.dtype.name.startswith(("period", "interval")):
        values = values.astype(object).map(str, na_action="ignore")
    array = pa.array(values, from_pandas=True)
    return _inert(array) if as_text and _is_text(array) else array


def _is_text(array: pa.Array) -> bool:
    return array.type in (pa.string(), pa.large_string())


def _inert_names(names: Sequence[State]) -> list[str]:
    return _inert(_text_array(names)).to_pylist()


def _inert(text: pa.Array) -> pa.Array:
    formula, number = (pc.match_substring_regex(text, pattern) for pattern in (_FORMULA, _NUMBER))
    return pc.if_else(
        pc.and_not(formula, number),
        pc.replace_substring_regex(text, "^", "'", max_replacements=1),
        text,
    )


def _holds(column: pa.ChunkedArray, pattern: str) -> bool:
    texts = (getattr(chunk, "dictionary", chunk) for chunk in column.chunks)
    return any(_is_text(t) and pc.any(pc.match_substring_regex(t, pattern)).as_py() for t in texts)
