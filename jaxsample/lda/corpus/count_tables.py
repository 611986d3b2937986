"""Tables of counts with a header. They become sparse a few rows at a time."""

import functools
import itertools
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from jaxsample.core.errors import FileError
from jaxsample.core.files import PathLike
from jaxsample.formats.delimited import TablePart
from jaxsample.formats.matching import means_missing, plain
from jaxsample.formats.parsing import naming_errors
from jaxsample.lda.corpus.documents import Corpus
from jaxsample.lda.corpus.labels import made_unique
from jaxsample.lda.corpus.matrix_files import SAY_WHICH, refuse_thousands
from jaxsample.lda.corpus.table_files import NO_NAME, ids_in, joined, metadata_in, place_of

_DOCUMENT = r"doc|document|text|file|cell|barcode|sample"
_WORD = r"word|term|token|gene|feature|symbol"
_CORNERS = {
    "documents": re.compile(rf"(?:{_DOCUMENT})s?[ _.-]?(?:id|name)?"),
    "words": re.compile(rf"(?:{_WORD})s?[ _.-]?(?:id|name|symbol)?"),
}
_A_DOCUMENT = re.compile(rf"(?:d|{_DOCUMENT})?[ _.-]?\d+|.*\.txt|.*[acgt]{{12}}.*")


def holds_counts(frame: pd.DataFrame) -> bool:
    """Whether all columns are numbers, apart from a first that holds names and not prose."""
    if frame.shape[1] < 2 or frame.empty:
        return False
    (name, first), *others = frame.items()
    if not all(_is_mostly_numbers(column) for _, column in others):
        return False
    for title, column in frame.items():  # "text" may be a word, or a column with few texts in it
        if plain(str(title)) == "text" and ((found := _numbers(column)) is None or not found.any()):
            return False
    if _numbers(first) is not None:
        return len(others) > 1 or plain(str(name)) not in ("id", plain(NO_NAME))
    has_phrases = first.astype(str).str.strip().str.count(" ").mean() > 2
    return len(others) > 1 and not has_phrases


def read_counts(
    parts: Iterable[TablePart],
    id_column: str | None,
    metadata_columns: Sequence[str],
    rows: str | None,
) -> Corpus:
    """The first column names the rows unless it holds counts. Others of text are metadata."""
    first = next(rest := iter(parts))
    path, header = first.path, first.frame.columns.str.strip()
    id_place = _place_of_names(first.frame) if id_column is None else place_of(first, id_column)
    is_count = np.array([_is_mostly_numbers(column) for _, column in first.frame.items()])
    named = [id_place, *(place_of(first, name) for name in metadata_columns)]
    is_count[[place for place in named if place is not None]] = False
    if not is_count.any():
        raise FileError(f"{path} has no column of counts.")
    blocks, others, spellings = [], [], set[str]()
    for part in itertools.chain([first], rest):
        blocks.append(_sparse(part.frame.iloc[:, is_count], path))
        others.append(part._replace(frame=part.frame.iloc[:, ~is_count]))
        for _, column in part.frame.iloc[:, is_count].select_dtypes("category").items():
            spellings.update(map(str, column.cat.categories.tolist()))
    refuse_thousands(spellings, path)
    counts, columns = sparse.vstack(blocks, format="csr"), header[is_count].tolist()
    if counts.shape[0] == 0:
        raise FileError(f"{path} is empty: it has no rows below its header.")
    if is_count.all():
        names, metadata = pd.Index(range(1, counts.shape[0] + 1)), None
    else:
        labels = joined(others)
        place = None if id_place is None else int(np.sum(~is_count[:id_place]))
        metadata = metadata_in(labels, names := ids_in(labels, place), without=[place])
    if rows is None and id_column is None and id_place is not None:
        rows = _what_rows_are(path, plain(header[id_place]), names.tolist(), columns)
    with naming_errors(path):
        _require_no_totals(counts, str(names[-1]), columns[-1])
        if rows == "words":
            return Corpus.from_counts(counts.T, made_unique(map(str, names)), columns)
        return Corpus.from_counts(counts, made_unique(columns), names, metadata=metadata)


def _place_of_names(frame: pd.DataFrame) -> int | None:
    corner, numbers = plain(frame.columns[0]), _numbers(frame.iloc[:, 0])
    if numbers is None or corner == plain(NO_NAME):
        return 0
    # "id" and "document" are words too, but their counts would repeat.
    is_title = corner == "id" or any(title.fullmatch(corner) for title in _CORNERS.values())
    return 0 if is_title and len(np.unique(numbers)) == len(numbers) else None


def _what_rows_are(path: PathLike, corner: str, rows: list[Any], columns: list[str]) -> str:
    """By the title of their names, or by which side has names that only documents have."""
    for what, title in _CORNERS.items():
        if title.fullmatch(corner):
            return what
    down, across = (
        all(_A_DOCUMENT.fullmatch(plain(str(name))) for name in side) for side in (rows, columns)
    )
    if down != across or corner == "id":
        return "words" if across and not down else "documents"
    raise FileError(
        f"{path} has rows such as {rows[0]!r} and columns such as {columns[0]!r}, and either "
        f"could be the documents. {SAY_WHICH}"
    )


def _require_no_totals(counts: sparse.csr_array, last_row: str, last_column: str) -> None:
    for name, sums in ((last_row, counts.sum(axis=1)), (last_column, counts.sum(axis=0))):
        if re.fullmatch(r"(grand )?totals?|sum|all", plain(name)) and 2 * sums[-1] == sums.sum():
            raise FileError(f"{name!r} holds the sums of the other counts. Remove it.")


def _sparse(frame: pd.DataFrame, path: PathLike) -> sparse.csr_array:
    rows, values = [], []
    for name, column in frame.items():
        if (numbers := _numbers(column)) is None:
            odd = next(cell for cell in column.dropna() if _number(str(cell)) is None)
            raise FileError(f"In {path}, the column {name!r} holds {odd!r:.60}, which is no count.")
        rows.append(np.flatnonzero(numbers))
        values.append(numbers[rows[-1]])
    entries = (np.concatenate(values), np.concatenate(rows), np.cumsum([0, *map(len, rows)]))
    return sparse.csc_array(entries, shape=frame.shape).tocsr()


def _is_mostly_numbers(column: "pd.Series[Any]") -> bool:
    """So that one slip is an error, and does not turn a word into metadata."""
    if (numbers := _numbers(column)) is not None or not isinstance(column.array, pd.Categorical):
        return numbers is not None
    cells = [cell for cell in map(str, column.dropna()) if not means_missing(cell)]
    return 2 * sum(_number(cell) is not None for cell in cells) >= len(cells)


def _numbers(column: "pd.Series[Any]") -> np.ndarray | None:
    """A blank is 0, as in a pivot table."""
    cells = column.array
    if not isinstance(cells, pd.Categorical):
        is_numeric = pd.api.types.infer_dtype(column) in ("integer", "floating", "empty")
        return column.to_numpy(float, na_value=0) if is_numeric else None
    values = [_number(str(text)) for text in cells.categories.tolist()]
    return None if None in values else np.array([*values, 0.0])[cells.codes]


@functools.lru_cache(maxsize=2**12)
def _number(text: str) -> float | None:
    if not text.strip():
        return 0.0
    return float(text) if re.fullmatch(r"\s*[-+]?\d+(\.\d*)?([eE][-+]?\d+)?\s*", text) else None
