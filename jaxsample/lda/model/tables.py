"""A model's arrays as data frames."""

import numbers
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from jaxtyping import Float64

from jaxsample.core.checks import require_memory
from jaxsample.core.errors import ArgumentError
from jaxsample.lda.corpus.documents import Corpus
from jaxsample.lda.corpus.labels import made_unique


def documents(
    metadata: pd.DataFrame,
    sizes: Mapping[str, np.ndarray],
    doc_topic: Float64[np.ndarray, "documents topics"],
    names: Sequence[str],
) -> pd.DataFrame:
    """Metadata, `sizes`, then `topic_0`, or `topic_0_space` for one that is named, and so on."""
    titles = [f"topic_{k}_{name}" if name else f"topic_{k}" for k, name in enumerate(names)]
    own = ["document", *sizes, *titles]
    others = made_unique([*own, *metadata.columns])[len(own) :]
    parts = [
        metadata.set_axis(others, axis=1).reset_index(drop=True),
        pd.DataFrame(sizes),
        pd.DataFrame(doc_topic, columns=titles, copy=True),
    ]
    return pd.concat(parts, axis=1).set_axis(metadata.index)


def tokens(corpus: Corpus, assignments: np.ndarray) -> pd.DataFrame:
    """Names are categorical, so that a token takes a few bytes."""
    require_memory(24 * corpus.num_tokens, "A table of all tokens", "Use fewer documents.")
    codes, ids = pd.factorize(corpus.ids)
    words = corpus.counts.indices.repeat(corpus.counts.data)
    columns = {
        "document": pd.Categorical.from_codes(codes.repeat(corpus.document_lengths), ids),
        "word": pd.Categorical.from_codes(words, corpus.vocabulary),
        "topic": assignments.astype(np.int32),
    }
    return pd.DataFrame(columns, copy=False)


def word_scores(
    topic_word: Float64[np.ndarray, "topics words"], corpus: Corpus, relevance: float
) -> Float64[np.ndarray, "topics words"]:
    """P(word | topic) / P(word)^(1 - relevance), which ranks as Sievert and Shirley (2014) do."""
    if not (isinstance(relevance, numbers.Real) and 0 <= relevance <= 1):
        raise ArgumentError(f"relevance must be a number from 0 to 1, not {relevance!r}.")
    if relevance == 1:
        return topic_word
    shares = corpus.counts.sum(axis=0) / corpus.num_tokens
    return topic_word / np.where(shares > 0, shares, np.inf) ** (1 - relevance)


def largest(scores: np.ndarray, count: int) -> np.ndarray:
    """The columns of each row's largest scores. Of equals the first wins, on every machine."""
    count = min(count, scores.shape[1])

    def of_row(row: np.ndarray) -> np.ndarray:
        candidates = np.flatnonzero(row <= np.partition(row, count - 1)[count - 1])
        return candidates[np.argsort(row[candidates], kind="stable")[:count]]

    # Most scores tie at the bottom, and NumPy then selects three times faster from the front.
    return np.stack([of_row(-row) for row in scores])


def ranking(
    scores: np.ndarray, top: np.ndarray, labels: pd.Index, item: str, score: str
) -> pd.DataFrame:
    topic, rank = np.indices(top.shape).reshape(2, -1)
    picked = top.ravel()
    columns = {"topic": topic, "rank": rank + 1, item: labels[picked], score: scores[topic, picked]}
    return pd.DataFrame(columns)
