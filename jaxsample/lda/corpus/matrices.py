"""Any matrix, lists of tokens or (word, count) pairs as one kind of sparse table of counts."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool
from scipy import sparse

from jaxsample.core.checks import require_count
from jaxsample.core.errors import ArgumentError, TooLargeError
from jaxsample.lda.corpus.labels import Labels, as_vocabulary

MAX_TOKENS = 2**31 - 1
"""Below this, no count and no sum of counts overflows 32 bits."""

MAX_DOCUMENTS = MAX_WORDS = 10**8


def as_counts(matrix: Any) -> sparse.csr_array:
    """A copy in int32, with sorted indices and no stored zeros."""
    entries = _sparse_copy(_values_of(matrix) if isinstance(matrix, pd.DataFrame) else matrix)
    if entries.shape[0] == 0:
        raise ArgumentError("The corpus is empty: it has no documents.")
    require_count("The number of documents", entries.shape[0], most=MAX_DOCUMENTS)
    require_count("The number of words", entries.shape[1], most=MAX_WORDS)
    _require_counts(entries)
    entries.data = entries.data.astype(np.int32, copy=False)
    counts = sparse.csr_array(entries)
    counts.sum_duplicates()
    counts.eliminate_zeros()
    return counts


def with_columns(counts: sparse.csr_array, columns: np.ndarray, width: int) -> sparse.csr_array:
    """`counts` with its column `j` moved to `columns[j]`, in a matrix that is `width` wide."""
    entries = (counts.data, columns.astype(np.int32)[counts.indices], counts.indptr)
    moved = sparse.csr_array(entries, shape=(counts.shape[0], width), copy=True)
    moved.sort_indices()
    return moved


def is_filled(counts: sparse.csr_array) -> Bool[np.ndarray, " documents"]:
    return np.diff(counts.indptr) > 0


def _values_of(frame: Any) -> Any:
    if frame.size and hasattr(frame, "sparse"):
        return frame.sparse.to_coo()
    is_numeric = all(map(pd.api.types.is_numeric_dtype, frame.dtypes))
    return frame.to_numpy(float, na_value=np.nan) if is_numeric else frame.to_numpy()


def _sparse_copy(matrix: Any) -> Any:
    """`matrix` in a sparse format that keeps its values in one flat array."""
    wanted = "Counts must be a numeric matrix of documents by words"
    is_dense = not sparse.issparse(matrix)
    if is_dense:
        try:
            matrix = np.asarray(matrix)
        except ValueError:
            raise ArgumentError(
                f"{wanted}, but the rows differ in length. For token lists use Corpus.from_tokens, "
                "and for (word, count) pairs Corpus.from_bags."
            ) from None
    if matrix.ndim != 2 or matrix.dtype.kind not in "buif":
        raise ArgumentError(f"{wanted}, not {matrix.dtype} values of shape {matrix.shape}.")
    if is_dense:
        where = np.nonzero(matrix)
        return sparse.coo_array((matrix[where].astype(np.float64), where), shape=matrix.shape)
    if matrix.format not in ("csr", "csc"):
        return matrix.tocoo(copy=True)
    matrix = matrix.copy()
    try:
        matrix.check_format(full_check=True)  # SciPy does not check indices when it builds these
    except ValueError as error:
        raise ArgumentError(f"The sparse matrix of counts is malformed: {error}.") from None
    return matrix


def _require_counts(entries: Any) -> None:
    values = entries.data
    faults = {"negative": values < 0}
    if values.dtype.kind == "f":
        faults["missing or infinite"] = ~np.isfinite(values)
        faults["fractional"] = values != np.floor(values)
    for fault, is_faulty in faults.items():
        if is_faulty.any():
            first = is_faulty.argmax()
            document, word = (axis[first] for axis in entries.tocoo().coords)
            raise ArgumentError(
                f"The count in row {document}, column {word} is {fault}: {values[first]}. "
                "LDA needs whole counts of at least 0, not TF-IDF or normalised values."
            )
    num_tokens = values.sum(dtype=np.float64)
    if num_tokens > MAX_TOKENS:
        raise TooLargeError(
            f"The corpus has {num_tokens:,.0f} tokens; the limit is {MAX_TOKENS:,}."
        )


def count_tokens(
    documents: Iterable[Iterable[Hashable]], vocabulary: Labels = None
) -> tuple[sparse.csr_array, pd.Index]:
    """A matrix with an entry for each token, and the word of each of its columns."""
    tokens, ends = _flattened(documents)
    columns, words = _columns_of(tokens, vocabulary)
    entries = (np.ones(len(columns), np.int32), columns, ends)
    return sparse.csr_array(entries, (len(ends) - 1, len(words))), words


def count_bags(
    bags: Iterable[Any], vocabulary: Labels | Mapping[int, Hashable]
) -> tuple[sparse.csr_array, pd.Index]:
    """The same, with an entry for each pair."""
    pairs, ends = _flattened(bag.items() if isinstance(bag, Mapping) else bag for bag in bags)
    for pair in pairs:
        if not isinstance(pair, tuple | list | np.ndarray) or len(pair) != 2:
            raise ArgumentError(
                f"A bag holds (word, count) pairs, not {pair!r:.60}. "
                "For lists of tokens use Corpus.from_tokens."
            )
    if isinstance(vocabulary, Mapping):
        if set(vocabulary) != set(range(len(vocabulary))):
            raise ArgumentError("The dictionary must map the numbers 0, 1, 2 and so on to words.")
        vocabulary = [vocabulary[number] for number in range(len(vocabulary))]
    tokens = np.fromiter((pair[0] for pair in pairs), object, len(pairs))
    columns, words = _columns_of(tokens, vocabulary)
    try:
        amounts = np.fromiter((pair[1] for pair in pairs), float, len(pairs))
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"The second of each pair must be a count: {error}.") from None
    return sparse.csr_array((amounts, columns, ends), (len(ends) - 1, len(words))), words


def is_missing(cell: object) -> bool:
    """Whether it is what pandas leaves in a cell with nothing in it."""
    return cell is None or cell is pd.NA or (isinstance(cell, float) and cell != cell)


def _flattened(documents: Iterable[Any]) -> tuple[np.ndarray, np.ndarray]:
    """All items end to end, and where each document starts."""
    items: list[Any] = []
    ends = [0]
    for number, document in enumerate(documents):
        if isinstance(document, Iterable) and not isinstance(document, str | bytes | Mapping):
            items.extend(document)
        elif not is_missing(document):
            raise ArgumentError(
                f"Document {number} must be a list of tokens, not {document!r:.60}. For raw text "
                "use Corpus.from_texts, and for words with their counts Corpus.from_bags."
            )
        ends.append(len(items))
    return np.fromiter(items, object, len(items)), np.array(ends)


def _columns_of(tokens: np.ndarray, vocabulary: Labels) -> tuple[np.ndarray, pd.Index]:
    """The column of each token, and the word of each column."""
    kind = pd.api.types.infer_dtype(tokens, skipna=False)
    if kind not in ("string", "integer", "empty"):
        odd = next((t for t in tokens if not isinstance(t, type(tokens[0]))), tokens[0])
        advice = " For (word, count) pairs use Corpus.from_bags." * isinstance(odd, tuple)
        raise ArgumentError(
            f"Tokens must be all strings or all word numbers, but one is {odd!r:.60}.{advice}"
        )
    codes, distinct = pd.factorize(tokens)
    used = pd.Index(distinct.tolist())
    if vocabulary is None:
        if kind != "integer":
            return codes, used
        vocabulary = range(require_count("A word number", max(distinct), most=MAX_WORDS) + 1)
    words = as_vocabulary(vocabulary)
    columns = (pd.RangeIndex(len(words)) if kind == "integer" else words).get_indexer(used)
    if (columns < 0).any():
        raise ArgumentError(
            f"The token {distinct[columns.argmin()]!r} is not in the vocabulary, "
            f"whose {len(words):,} words are numbered from 0."
        )
    return columns[codes], words
