"""Which topics would survive another seed: match them across chains, and score the matches.

Topics are compared by the tokens that they claim. Their distributions over words would not do:
on noise, every topic of every chain is near the corpus's own frequencies, and so near each other.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import scipy
from jaxtyping import Float64, Integer

from jaxsample.core.errors import ArgumentError
from jaxsample.lda.training.state import Chain
from jaxsample.runtime.workers import spans

_MOST_TOKENS = 2**17
"""So many, evenly spaced, give the agreement of a topic of 1% to about 0.01."""
_CELLS_AT_ONCE = 2**21


def stability(chains: Sequence[Chain], counts: scipy.sparse.csr_array) -> pd.DataFrame:
    """For each topic of the first chain, its matches in the others and how well they agree."""
    if len(chains) < 2:
        raise ArgumentError("Stability compares chains. Fit with num_chains=2 or more.")
    documents, words = _some_tokens(counts)
    first = _Claims(chains[0], documents, words)
    matches, scores = {}, []
    for number, chain in enumerate(chains[1:], 1):
        agreement = _concordance(first, _Claims(chain, documents, words))
        topics, partners = scipy.optimize.linear_sum_assignment(agreement, maximize=True)
        matches[f"in_chain_{number}"] = partners
        scores.append(agreement[topics, partners].clip(0, 1))
    summary = {"agreement": np.mean(scores, axis=0), "worst": np.min(scores, axis=0)}
    return pd.DataFrame(summary | matches).rename_axis("topic")


class _Claims:
    """P(topic | document, word) under one chain's estimates, for some tokens."""

    def __init__(self, chain: Chain, documents: np.ndarray, words: np.ndarray) -> None:
        self._doc_topic, self._word_topic = chain.doc_topic(), chain.topic_word().T.copy()
        self._documents, self._words = documents, words
        self.num_tokens, self.num_topics = len(words), len(chain.alpha)

    def __getitem__(self, span: range) -> Float64[np.ndarray, "tokens topics"]:
        weights = self._doc_topic[self._documents[span]] * self._word_topic[self._words[span]]
        return weights / weights.sum(axis=1, keepdims=True)


def _concordance(left: _Claims, right: _Claims) -> Float64[np.ndarray, "topics topics"]:
    """Lin's (1989) concordance of each pair of topics' claims: 1 if equal, 0 if unrelated."""
    num_tokens, num_topics = left.num_tokens, left.num_topics
    if num_topics == 1:
        return np.ones((1, 1))
    products = np.zeros((num_topics, num_topics))
    sums, squares = np.zeros((2, 2, num_topics))
    for span in spans(0, num_tokens, 1 + _CELLS_AT_ONCE // num_topics):
        claims = np.stack([left[span], right[span]])
        products += claims[0].T @ claims[1]
        sums += claims.sum(axis=1)
        squares += np.square(claims).sum(axis=1)
    by_chance = np.outer(*sums) / num_tokens
    spread = np.add.outer(*squares) - 2 * by_chance
    # Two topics that claim less than a token between them have found nothing to agree on.
    return 2 * (products - by_chance) / np.maximum(spread, 1)


def _some_tokens(counts: scipy.sparse.csr_array) -> tuple[Integer[np.ndarray, " tokens"], ...]:
    """The document and the word of every token, or of evenly spaced ones."""
    ends = np.cumsum(counts.data, dtype=np.int64)
    size = min(ends[-1], _MOST_TOKENS)
    entries = np.searchsorted(ends, np.arange(size) * ends[-1] // size, side="right")
    return np.searchsorted(counts.indptr, entries, side="right") - 1, counts.indices[entries]
