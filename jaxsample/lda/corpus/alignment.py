"""New documents in a model's own words."""

import dataclasses
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from jaxtyping import Int64
from scipy import sparse

from jaxsample.core.errors import ArgumentError
from jaxsample.lda.corpus.corpus import Corpus
from jaxsample.lda.corpus.text import Tokenizer, with_columns

Documents: TypeAlias = Corpus | Iterable[str] | Iterable[Iterable[Hashable]] | sparse.sparray
"""A corpus, raw texts, lists of words, or a matrix of counts over the model's vocabulary."""


@dataclasses.dataclass(frozen=True, eq=False)
class Aligned:
    """Documents over a model's vocabulary, and what had to be left out of them."""

    corpus: Corpus
    num_unknown: Int64[np.ndarray, " documents"]
    unknown_words: "pd.Series[int]"


def align(documents: Documents, vocabulary: pd.Index, tokenizer: Tokenizer | None) -> Aligned:
    """Match words by name. Columns without names must be the model's own, in its order."""
    # A model made from counts or tokens has no rules for text, so no word is ruled out.
    corpus = _as_corpus(documents, tokenizer or Tokenizer())
    columns = _columns(corpus, vocabulary)
    is_known = columns >= 0
    known, unknown = corpus.counts[:, is_known], corpus.counts[:, ~is_known]
    counts = with_columns(known, columns[is_known], len(vocabulary))
    uses = pd.Series(
        unknown.sum(axis=0, dtype=np.int64), corpus.vocabulary[~is_known], name="count"
    )
    return Aligned(
        Corpus(counts, vocabulary, corpus.ids, tokenizer),
        unknown.sum(axis=1, dtype=np.int64),
        uses[uses > 0].sort_values(ascending=False, kind="stable"),
    )


def _as_corpus(documents: Any, tokenizer: Tokenizer) -> Corpus:
    if isinstance(documents, Corpus):
        return documents
    if getattr(documents, "ndim", None) == 2:
        return Corpus.from_counts(documents)
    if isinstance(documents, str | Mapping) or not isinstance(documents, Iterable):
        raise ArgumentError(
            f"Expected a list of documents, not one {type(documents).__name__}. "
            "Put a single text in a list; for a file use read_documents."
        )
    ids = documents.index if isinstance(documents, pd.Series) else None
    listed: Sequence[Any] = list(documents)
    if any(isinstance(document, str) for document in listed):
        return Corpus.from_counts(*tokenizer.count(listed), ids)
    corpus = Corpus.from_tokens(listed, ids=ids)
    if _is_numbered(corpus.vocabulary) and corpus.num_tokens:
        raise ArgumentError(
            "Lists of numbers could be counts or word numbers. Say which, with "
            "Corpus.from_counts(lists) or Corpus.from_tokens(lists, model.vocabulary)."
        )
    return corpus


def _columns(corpus: Corpus, vocabulary: pd.Index) -> np.ndarray:
    """The model's column for each of the corpus's words, or -1."""
    if corpus.num_words == 0:
        return np.empty(0, np.intp)
    if _is_numbered(corpus.vocabulary):
        if corpus.num_words != len(vocabulary):
            raise ArgumentError(
                f"The documents count {corpus.num_words:,} unnamed words, but the model has "
                f"{len(vocabulary):,}. Give them a vocabulary, or use the model's word numbers."
            )
        return np.arange(len(vocabulary))
    if _is_numbered(vocabulary) and not pd.api.types.is_integer_dtype(corpus.vocabulary):
        raise ArgumentError(
            "The model was fitted without a vocabulary, so it knows words only by number. "
            "Give it counts over the same columns, with no vocabulary."
        )
    return vocabulary.get_indexer(corpus.vocabulary)


def _is_numbered(vocabulary: pd.Index) -> bool:
    return pd.api.types.is_integer_dtype(vocabulary) and vocabulary.equals(
        pd.RangeIndex(len(vocabulary))
    )
