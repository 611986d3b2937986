"""Documents as bags of words: one sparse table of counts, with names for its rows and columns."""

import dataclasses
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from jaxsample.core.display import counted, first_of, html_table, shortened
from jaxsample.core.errors import ArgumentError, unknown_name
from jaxsample.lda.corpus import pruning
from jaxsample.lda.corpus.labels import (
    Labels,
    Metadata,
    as_labels,
    as_metadata,
    as_vocabulary,
    made_unique,
)
from jaxsample.lda.corpus.matrices import as_counts, count_bags, count_tokens, is_filled
from jaxsample.lda.corpus.tokenizer import Split, StopWords, Tokenizer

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
    metadata: pd.DataFrame = dataclasses.field(default_factory=pd.DataFrame)
    """What else is known of each document, with `ids` as its index."""
    is_pruned: bool = False
    """Whether `prune` dropped words, so that columns have other numbers than in their source."""

    def __post_init__(self) -> None:
        if self.metadata.columns.empty:
            object.__setattr__(self, "metadata", pd.DataFrame(index=self.ids))

    @classmethod
    def from_counts(
        cls,
        matrix: Any,
        vocabulary: Labels = None,
        ids: Labels = None,
        *,
        metadata: Metadata = None,
    ) -> Self:
        """A corpus from a sparse or dense matrix of documents by words, which is copied.

        A data frame or an AnnData object brings its own vocabulary and ids. `metadata` is a table
        with a row a document: in their order, or with their ids as its index.
        """
        if _is_anndata(matrix):
            own = cls.from_anndata(matrix)
            matrix, metadata = own.counts, own.metadata if metadata is None else metadata
            vocabulary = own.vocabulary if vocabulary is None else vocabulary
            ids = own.ids if ids is None else ids
        elif isinstance(matrix, pd.DataFrame):
            vocabulary = matrix.columns if vocabulary is None else vocabulary
            ids = matrix.index if ids is None else ids
        counts = as_counts(matrix)
        words = as_vocabulary(range(counts.shape[1]) if vocabulary is None else vocabulary)
        names = as_labels(range(counts.shape[0]) if ids is None else ids, "document")
        for labels, size in zip((names, words), counts.shape, strict=True):
            if len(labels) != size:
                raise ArgumentError(
                    f"There are {size:,} {labels.name}s, but {len(labels):,} names for them."
                )
        return cls(counts, words, names, metadata=as_metadata(metadata, names))

    @classmethod
    def from_anndata(cls, data: Any, layer: str | None = None) -> Self:
        """Cells as documents and genes as words, with `obs` as the metadata.

        The counts are those of `X`, of the named `layer`, or with "raw" those of `raw`.
        """
        if not _is_anndata(data):
            raise ArgumentError(f"Expected an AnnData object, not a {type(data).__name__}.")
        layers = [*filter(None, data.layers), *["raw"] * (data.raw is not None)]
        if layer is not None and layer not in layers:
            raise unknown_name("a layer", layer, layers)
        source = data.raw if layer == "raw" and layer not in data.layers else data
        matrix = source.X if layer is None or source is not data else data.layers[layer]
        matrix = matrix.to_memory() if hasattr(matrix, "to_memory") else matrix  # from a file
        try:
            genes = made_unique(source.var_names)
            return cls.from_counts(matrix, genes, data.obs_names, metadata=data.obs)
        except ArgumentError as error:
            advice = f" If one of {layers} holds the counts, name it as `layer`." * bool(layers)
            raise ArgumentError(f"{error}{advice}") from None

    @classmethod
    def from_bags(
        cls,
        bags: Iterable[Iterable[tuple[Hashable, float]] | Mapping[Any, float]],
        vocabulary: Labels | Mapping[int, Hashable] = None,
        ids: Labels = None,
        *,
        metadata: Metadata = None,
    ) -> Self:
        """A corpus from gensim's (word number, count) pairs and its `Dictionary`, or Counters."""
        ids = own_ids(bags, ids)
        return cls.from_counts(*count_bags(bags, vocabulary), ids, metadata=metadata)

    @classmethod
    def from_tokens(
        cls,
        documents: Iterable[Iterable[Hashable]],
        vocabulary: Labels = None,
        ids: Labels = None,
        *,
        metadata: Metadata = None,
        stop_words: StopWords = None,
        extra_stop_words: Iterable[str] = (),
        min_length: int | None = None,
        min_documents: int | None = None,
        max_share: float | None = None,
    ) -> Self:
        """A corpus from lists of words, or of word numbers from 0. By default none is dropped.

        Without a `vocabulary`, words take their columns in the order of first use. The last five
        arguments are those of `prune`.
        """
        ids = own_ids(documents, ids)
        corpus = cls.from_counts(*count_tokens(documents, vocabulary), ids, metadata=metadata)
        return corpus.prune(
            stop_words=stop_words,
            extra_stop_words=extra_stop_words,
            min_length=min_length,
            min_documents=min_documents,
            max_share=max_share,
        )

    @classmethod
    def from_texts(
        cls,
        texts: Iterable[str | None],
        ids: Labels = None,
        *,
        metadata: Metadata = None,
        tokenizer: Split | None = None,
        token_pattern: str | None = None,
        stop_words: StopWords = "english",
        extra_stop_words: Iterable[str] = (),
        min_length: int | None = None,
        min_documents: int | None = None,
        max_share: float | None = None,
    ) -> Self:
        """A corpus from raw text, one string or blank cell a document. The vocabulary is sorted.

        Args:
            tokenizer: Your own function from a text, as it was written, to its words.
            token_pattern: Or a regular expression that matches a word of the lower-case text.
            stop_words: "english", a list of words to drop, or None.
            extra_stop_words: More words to drop.
            min_length: Shorter ASCII words are dropped. The default is 3, or 1 with your own rule.
            min_documents: Words in fewer documents are dropped. The default is 5.
            max_share: Words in a larger share of the documents are dropped. The default is 0.5.
                Below 50 documents, neither cut-off applies by default.
        """
        ids, texts = own_ids(texts, ids), list(texts)
        rules = Tokenizer.create(stop_words, extra_stop_words, min_length, token_pattern, tokenizer)
        counts, words = rules.count(texts)
        rules.require_spaces(counts, words)
        kept = pruning.within_usual_cut_offs(counts, min_documents, max_share)
        corpus = cls.from_counts(counts[:, kept], words[kept], ids, metadata=metadata)
        had_words = np.array([isinstance(text, str) and bool(text.strip()) for text in texts], bool)
        pruning.report_emptied(had_words, corpus.counts, corpus.ids)
        return dataclasses.replace(corpus, tokenizer=rules)

    def prune(
        self,
        *,
        stop_words: StopWords = None,
        extra_stop_words: Iterable[str] = (),
        min_length: int | None = None,
        min_documents: int | None = None,
        max_share: float | None = None,
    ) -> Self:
        """The same documents with fewer words. Of the rules of `from_texts`, those given apply."""
        rules = Tokenizer.create(stop_words, extra_stop_words, min_length or 1)
        is_kept = rules.keeps(self.vocabulary)
        if min_documents is not None or max_share is not None:
            kept = np.flatnonzero(is_kept)
            is_kept[kept] = pruning.within_cut_offs(self.counts[:, kept], min_documents, max_share)
        if is_kept.all():
            return self
        counts, words = self.counts[:, is_kept], self.vocabulary[is_kept]
        pruning.report_emptied(is_filled(self.counts), counts, self.ids)
        return dataclasses.replace(self, counts=counts, vocabulary=words, is_pruned=True)

    def with_metadata(self, metadata: Metadata) -> Self:
        """The same documents with another table of metadata, as for `from_counts`."""
        return dataclasses.replace(self, metadata=as_metadata(metadata, self.ids))

    def select(self, rows: Any) -> Self:
        """The documents at some positions (a slice, numbers or a mask), over the same words."""
        try:
            chosen = np.arange(self.num_documents)[rows].ravel()
        except IndexError as error:
            raise ArgumentError(f"Cannot select these documents: {error}.") from None
        if chosen.size == 0:
            raise ArgumentError("The selection is empty: it has no documents.")
        counts, metadata = self.counts[chosen], self.metadata.take(chosen)
        return dataclasses.replace(self, counts=counts, ids=self.ids[chosen], metadata=metadata)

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


def _is_anndata(data: object) -> bool:
    return all(hasattr(type(data), name) for name in ("obs_names", "var_names", "layers"))


def own_ids(documents: Any, ids: Labels = None) -> Labels:
    """`ids`, or else the index of a Series. It refuses what would iterate over the wrong thing."""
    if isinstance(documents, str | Mapping | pd.DataFrame) or not isinstance(documents, Iterable):
        raise ArgumentError(
            f"Expected a list of documents, not one {type(documents).__name__}. "
            "Put a single text in a list. For a file or a folder use read_corpus or read_documents."
        )
    return documents.index if ids is None and isinstance(documents, pd.Series) else ids
