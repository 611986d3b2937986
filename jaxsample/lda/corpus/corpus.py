"""Documents as bags of words: one sparse table of counts, with names for its rows and columns."""

import dataclasses
import itertools
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from jaxsample.core.checks import require_count
from jaxsample.core.display import counted, first_of, html_table, shortened
from jaxsample.core.errors import ArgumentError, TooLargeError
from jaxsample.lda.corpus.text import StopWords, Tokenizer, within_cut_offs

MAX_TOKENS = 2**31 - 1
"""Below this, no count and no sum of counts overflows 32 bits."""

MAX_DOCUMENTS = MAX_WORDS = 10**8

_DOCUMENTS_SHOWN, _WORDS_SHOWN = 5, 8


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Corpus:
    """Word counts of documents. Build one with a `from_` method or with `read_corpus`.

    Documents and words keep the caller's order, and an empty document keeps its row.
    """

    counts: sparse.csr_array
    """Documents by words, in int32, with sorted indices and no stored zeros."""
    vocabulary: pd.Index
    """The word of each column. Without words, the column numbers."""
    ids: pd.Index
    """The name of each document. Without names, the row numbers."""
    tokenizer: Tokenizer | None = None
    """How raw text was cut into words, if the corpus came from raw text."""

    @classmethod
    def from_counts(
        cls,
        matrix: Any,
        vocabulary: Iterable[Hashable] | None = None,
        ids: Iterable[Hashable] | None = None,
    ) -> Self:
        """A corpus from a sparse or dense matrix of documents by words, which is copied.

        A data frame's columns and index serve as the vocabulary and the ids.
        """
        if isinstance(matrix, pd.DataFrame):
            vocabulary = matrix.columns if vocabulary is None else vocabulary
            ids = matrix.index if ids is None else ids
            matrix = _values_of(matrix)
        counts = _canonical_counts(matrix)
        words = _vocabulary(range(counts.shape[1]) if vocabulary is None else vocabulary)
        names = as_labels(range(counts.shape[0]) if ids is None else ids, "document")
        for labels, size in zip((names, words), counts.shape, strict=True):
            if len(labels) != size:
                raise ArgumentError(
                    f"There are {size:,} {labels.name}s, but {len(labels):,} names for them."
                )
        return cls(counts, words, names)

    @classmethod
    def from_tokens(
        cls,
        documents: Iterable[Iterable[Hashable]],
        vocabulary: Iterable[Hashable] | None = None,
        ids: Iterable[Hashable] | None = None,
    ) -> Self:
        """A corpus from lists of words, or of word numbers from 0. Nothing is filtered.

        Without a `vocabulary`, words take their columns in the order of first use.
        """
        ids = _own_ids(documents, ids)
        lists = [_token_list(*numbered) for numbered in enumerate(documents)]
        ends = np.cumsum([0, *map(len, lists)])
        tokens = np.fromiter(itertools.chain.from_iterable(lists), object, ends[-1])
        columns, words = _columns_of(tokens, vocabulary)
        entries = (np.ones(len(columns), np.int32), columns, ends)
        return cls.from_counts(sparse.csr_array(entries, (len(lists), len(words))), words, ids)

    @classmethod
    def from_texts(
        cls,
        texts: Iterable[str],
        ids: Iterable[Hashable] | None = None,
        *,
        stop_words: StopWords = "english",
        min_length: int = 3,
        min_documents: int | None = None,
        max_share: float | None = None,
    ) -> Self:
        """A corpus from raw text, one string a document. The vocabulary is sorted.

        Args:
            stop_words: "english", a list of words to drop, or None.
            min_length: ASCII words with fewer characters are dropped.
            min_documents: Words in fewer documents are dropped. The default is 5.
            max_share: Words in a larger share of the documents are dropped. The default is 0.5.
                Below 50 documents, neither cut-off applies by default.
        """
        ids = _own_ids(texts, ids)
        tokenizer = Tokenizer.create(stop_words, min_length)
        counts, words = tokenizer.count(texts)
        kept = np.flatnonzero(within_cut_offs(counts, min_documents, max_share))
        corpus = cls.from_counts(counts[:, kept], words[kept], ids)
        return dataclasses.replace(corpus, tokenizer=tokenizer)

    def select(self, rows: Any) -> Self:
        """The documents at some positions (a slice, numbers or a mask), over the same words."""
        try:
            chosen = np.arange(self.num_documents)[rows].ravel()
        except IndexError as error:
            raise ArgumentError(f"Cannot select these documents: {error}.") from None
        if chosen.size == 0:
            raise ArgumentError("The selection is empty: it has no documents.")
        return dataclasses.replace(self, counts=self.counts[chosen], ids=self.ids[chosen])

    @property
    def document_lengths(self) -> np.ndarray:
        return self.counts.sum(axis=1, dtype=np.int64)

    @property
    def num_documents(self) -> int:
        return self.counts.shape[0]

    @property
    def num_words(self) -> int:
        return self.counts.shape[1]

    @property
    def num_tokens(self) -> int:
        return int(self.counts.data.sum(dtype=np.int64))

    def __repr__(self) -> str:
        sizes = {"document": self.num_documents, "word": self.num_words, "token": self.num_tokens}
        return f"Corpus({', '.join(counted(size, noun) for noun, size in sizes.items())})"

    def _repr_html_(self) -> str:
        first = self.select(slice(_DOCUMENTS_SHOWN))
        rows = [
            (shortened(name), f"{row.sum():,}", self._commonest(row.indices, row.data))
            for name, row in ((name, first.counts[[i]]) for i, name in enumerate(first.ids))
        ]
        frequencies = self.counts.sum(axis=0)
        used = np.flatnonzero(frequencies)
        return html_table(
            repr(self),
            ("document", "tokens", "commonest words"),
            rows,
            first_of(len(rows), self.num_documents, "document"),
            f"Commonest in all: {self._commonest(used, frequencies[used])}." if used.size else "",
        )

    def _commonest(self, columns: np.ndarray, counts: np.ndarray) -> str:
        top = columns[np.argsort(-counts, kind="stable")[:_WORDS_SHOWN]]
        return ", ".join(map(shortened, self.vocabulary[top]))


def require_corpus(corpus: object) -> None:
    if not isinstance(corpus, Corpus):
        raise ArgumentError(
            f"corpus must be a Corpus, not {type(corpus).__name__}. "
            "Make one with Corpus.from_counts, from_tokens or from_texts, or with read_corpus."
        )


def _own_ids(documents: Any, ids: Iterable[Hashable] | None) -> Iterable[Hashable] | None:
    """`ids`, or else the index of a Series. It refuses what would iterate over the wrong thing."""
    if isinstance(documents, str | Mapping | pd.DataFrame) or not isinstance(documents, Iterable):
        raise ArgumentError(
            f"Expected a list of documents, not one {type(documents).__name__}. "
            "For a file or a folder use read_corpus."
        )
    return documents.index if ids is None and isinstance(documents, pd.Series) else ids


def _token_list(number: int, document: Any) -> list[Hashable]:
    if isinstance(document, str | bytes | Mapping) or not isinstance(document, Iterable):
        raise ArgumentError(
            f"Document {number} must be a list of tokens, not {document!r:.60}. "
            "For raw text use Corpus.from_texts."
        )
    return document if isinstance(document, list) else list(document)


def _columns_of(
    tokens: np.ndarray, vocabulary: Iterable[Hashable] | None
) -> tuple[np.ndarray, pd.Index]:
    """The column of each token, and the word of each column."""
    kind = pd.api.types.infer_dtype(tokens, skipna=False)
    if kind not in ("string", "integer", "empty"):
        odd = next((t for t in tokens if not isinstance(t, type(tokens[0]))), tokens[0])
        raise ArgumentError(f"Tokens must be all strings or all word numbers, but one is {odd!r}.")
    codes, distinct = pd.factorize(tokens)
    used = pd.Index(distinct.tolist())
    if vocabulary is None:
        if kind != "integer":
            return codes, used
        vocabulary = range(require_count("A word number", max(distinct), most=MAX_WORDS) + 1)
    words = _vocabulary(vocabulary)
    columns = (pd.RangeIndex(len(words)) if kind == "integer" else words).get_indexer(used)
    if (columns < 0).any():
        raise ArgumentError(
            f"The token {distinct[columns.argmin()]!r} is not in the vocabulary, "
            f"whose {len(words):,} words are numbered from 0."
        )
    return columns[codes], words


def _values_of(frame: Any) -> Any:
    if frame.size and hasattr(frame, "sparse"):
        return frame.sparse.to_coo()
    is_numeric = all(map(pd.api.types.is_numeric_dtype, frame.dtypes))
    return frame.to_numpy(float, na_value=np.nan) if is_numeric else frame.to_numpy()


def _canonical_counts(matrix: Any) -> sparse.csr_array:
    entries = _sparse_copy(matrix)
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


def _sparse_copy(matrix: Any) -> Any:
    """`matrix` in a sparse format that keeps its values in one flat array."""
    wanted = "Counts must be a numeric matrix of documents by words"
    is_dense = not sparse.issparse(matrix)
    if is_dense:
        try:
            matrix = np.asarray(matrix)
        except ValueError:
            raise ArgumentError(
                f"{wanted}, but the rows differ in length. For token lists use Corpus.from_tokens."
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
                "LDA needs whole counts of at least 0, not weights such as TF-IDF."
            )
    num_tokens = values.sum(dtype=np.float64)
    if num_tokens > MAX_TOKENS:
        raise TooLargeError(
            f"The corpus has {num_tokens:,.0f} tokens; the limit is {MAX_TOKENS:,}."
        )


def _vocabulary(words: Iterable[Hashable]) -> pd.Index:
    if isinstance(words, Mapping | str):
        raise ArgumentError(
            f"The vocabulary must list the words in column order, not be a {type(words).__name__}."
        )
    labels = as_labels(words, "word")
    if not labels.is_unique:
        repeated = labels[labels.duplicated()].tolist()[0]
        raise ArgumentError(f"The vocabulary holds {repeated!r} more than once.")
    return labels


def as_labels(names: Iterable[Hashable], what: str) -> pd.Index:
    """`names` as a flat index that is called `what`."""
    if isinstance(names, set | frozenset) or not isinstance(names, Iterable):
        raise ArgumentError(
            f"Name the {what}s in order, in a list and not a {type(names).__name__}."
        )
    if isinstance(names, pd.Index):
        return names.to_flat_index().rename(what)
    if isinstance(names, range):
        return pd.RangeIndex.from_range(names, name=what)
    return pd.Index(list(names), name=what, tupleize_cols=False)
