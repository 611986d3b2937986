"""New documents in a model's own words."""

import dataclasses
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from jaxtyping import Int64
from pandas.api.types import is_integer_dtype
from scipy import sparse

from jaxsample.core.errors import ArgumentError
from jaxsample.lda.corpus.documents import Corpus, own_ids
from jaxsample.lda.corpus.labels import is_numbered
from jaxsample.lda.corpus.matrices import with_columns
from jaxsample.lda.corpus.tokenizer import Tokenizer

Documents: TypeAlias = Corpus | Iterable[str] | Iterable[Iterable[Hashable]] | sparse.sparray
"""A corpus, raw texts, lists of words, or a matrix of counts over the model's vocabulary."""


@dataclasses.dataclass(frozen=True, eq=False)
class NewDocuments:
    """Documents over a model's vocabulary, and what had to be left out of them."""

    corpus: Corpus
    num_unknown: Int64[np.ndarray, " documents"]
    unknown_words: "pd.Series[int]"


def in_known_words(
    documents: Documents, vocabulary: pd.Index, tokenizer: Tokenizer | None
) -> NewDocuments:
    """Match words by name. Columns without names must be the model's own, in its order."""
    corpus = as_corpus(documents, vocabulary, tokenizer)
    columns = _columns(corpus, vocabulary)
    is_known = columns >= 0
    known, unknown = corpus.counts[:, is_known], corpus.counts[:, ~is_known]
    counts = with_columns(known, columns[is_known], len(vocabulary))
    uses = pd.Series(
        unknown.sum(axis=0, dtype=np.int64), corpus.vocabulary[~is_known], name="count"
    )
    return NewDocuments(
        Corpus(counts, vocabulary, corpus.ids, tokenizer, corpus.metadata),
        unknown.sum(axis=1, dtype=np.int64),
        uses[uses > 0].sort_values(ascending=False, kind="stable"),
    )


def as_corpus(documents: Any, vocabulary: pd.Index, tokenizer: Tokenizer | None) -> Corpus:
    """New documents over their own words, with raw text cut as the model's was."""
    if isinstance(documents, Corpus):
        return documents
    if len(getattr(documents, "shape", ())) == 2:
        return Corpus.from_counts(documents)
    ids = own_ids(documents)
    listed: Sequence[Any] = list(documents)
    if any(isinstance(document, str) for document in listed):
        rules = tokenizer or Tokenizer()  # a model of counts or tokens rules no word out
        counts, words = rules.count(listed)
        rules.require_spaces(counts, words, known=vocabulary)
        return Corpus.from_counts(counts, words, ids)
    corpus = Corpus.from_tokens(listed, ids=ids)
    if is_numbered(corpus.vocabulary) and corpus.num_tokens:
        raise ArgumentError(
            "Lists of numbers could be counts or word numbers. Say which, with "
            "Corpus.from_counts(lists) or Corpus.from_tokens(lists, model.vocabulary)."
        )
    return corpus


def _columns(corpus: Corpus, vocabulary: pd.Index) -> np.ndarray:
    """The model's column for each of the corpus's words, or -1."""
    if corpus.num_words == 0:
        return np.empty(0, np.intp)
    # A pruned model without words knows its columns by the numbers that they had.
    has_gaps = is_integer_dtype(vocabulary) and not is_numbered(vocabulary)
    if is_numbered(corpus.vocabulary) and not (has_gaps and corpus.num_words != len(vocabulary)):
        if corpus.num_words != len(vocabulary):
            raise ArgumentError(
                f"The documents count {corpus.num_words:,} unnamed words, but the model has "
                f"{len(vocabulary):,}. Give them a vocabulary, or use the model's word numbers."
            )
        return np.arange(len(vocabulary))
    if is_integer_dtype(vocabulary) and not is_integer_dtype(corpus.vocabulary):
        raise ArgumentError(
            "The model was fitted without a vocabulary, so it knows words only by number. "
            "Give it counts over the same columns, with no vocabulary."
        )
    return vocabulary.get_indexer(corpus.vocabulary)
