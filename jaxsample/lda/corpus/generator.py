"""Draw a corpus from the LDA model itself, so that the true topics are known.

A key gives the same corpus on any machine: tokens are chosen by comparing integers.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float64
from numpy.typing import ArrayLike
from scipy import sparse

from jaxsample.core import dirichlet
from jaxsample.core.bits import Purpose, Seed, derive, host_key, threefry
from jaxsample.core.checks import require_count, require_memory
from jaxsample.core.errors import ArgumentError
from jaxsample.core.portable import BLOCK
from jaxsample.lda.corpus.documents import Corpus
from jaxsample.lda.corpus.matrices import MAX_DOCUMENTS, MAX_TOKENS, MAX_WORDS
from jaxsample.lda.training.arguments import require_prior
from jaxsample.runtime.workers import in_threads, spans


class Generated(NamedTuple):
    """A corpus, and the topics and proportions that it was drawn from."""

    corpus: Corpus
    topic_word: Float64[np.ndarray, "topics words"]
    doc_topic: Float64[np.ndarray, "documents topics"]


def generate(
    key: Any,
    num_documents: int,
    num_words: int,
    num_topics: int,
    document_length: ArrayLike = 100,
    *,
    alpha: ArrayLike = 0.1,
    beta: float = 0.01,
) -> Generated:
    """Draw topics from Dirichlet(beta), proportions from Dirichlet(alpha), and then the tokens.

    `document_length` is one number or one for each document; `alpha`, one or one for each topic.
    """
    num_documents = require_count("num_documents", num_documents, least=1, most=MAX_DOCUMENTS)
    num_words = require_count("num_words", num_words, least=1, most=MAX_WORDS)
    num_topics = require_count("num_topics", num_topics, least=1)
    lengths = _lengths(document_length, num_documents)
    num_tokens = require_count("The number of tokens", lengths.sum(), most=MAX_TOKENS)
    require_memory(
        24 * num_tokens
        + 64 * int(lengths.max())
        + 8 * num_topics * (num_documents + 8 * num_words),
        "Generating this corpus",
        "Ask for fewer documents or topics.",
    )
    alphas = require_prior("alpha", alpha, num_topics)
    betas = np.full(num_words, require_prior("beta", beta))

    seeds = [derive(host_key(key), Purpose.GENERATE, np.uint32(step)) for step in range(3)]
    topic_word = _dirichlet(seeds[0], betas, num_topics)
    doc_topic = _dirichlet(seeds[1], alphas, num_documents)
    counts = _draw_counts(seeds[2], topic_word, doc_topic, lengths)
    return Generated(Corpus.from_counts(counts), topic_word, doc_topic)


def _lengths(document_length: ArrayLike, num_documents: int) -> np.ndarray:
    lengths = np.asarray(document_length, object)  # a ragged list is refused below, by its items
    if lengths.shape not in ((), (num_documents,)):
        raise ArgumentError(
            f"document_length must be one number or {num_documents:,}, not shape {lengths.shape}."
        )
    for length in lengths.flat:
        require_count("document_length", length, most=MAX_TOKENS)
    return np.broadcast_to(lengths.astype(np.int64), num_documents)


def _dirichlet(seed: Seed, prior: np.ndarray, size: int) -> np.ndarray:
    draws = np.empty((size, len(prior)))

    def fill(rows: range) -> None:
        draws[rows.start : rows.stop] = dirichlet.portable_draws(seed, rows, prior)

    list(in_threads(fill, spans(0, size, 1 + 2 * BLOCK // len(prior))))
    return draws


def _draw_counts(
    seed: Seed,
    topic_word: np.ndarray,
    doc_topic: np.ndarray,
    lengths: np.ndarray,
) -> sparse.csr_array:
    """Draw a topic for each token from its document, then a word from that topic, and count."""
    (num_topics, num_words), words = topic_word.shape, _InverseCdf(topic_word)
    starts = np.cumsum(lengths) - lengths

    def count(span: tuple[int, int]) -> sparse.csr_array:
        first, stop = span
        documents = np.repeat(np.arange(stop - first), lengths[first:stop])
        tokens = np.arange(starts[first], starts[first] + len(documents), dtype=np.uint32)
        topic_bits, word_bits = threefry(seed, tokens, np.uint32(0))
        topics = _InverseCdf(doc_topic[first:stop]).draw(documents, topic_bits)
        cells, counts = np.unique(
            documents * num_words + words.draw(topics, word_bits), return_counts=True
        )
        ends = np.searchsorted(cells, np.arange(stop - first + 1) * num_words)
        parts = tuple(part.astype(np.int32) for part in (counts, cells % num_words, ends))
        return sparse.csr_array(parts, (stop - first, num_words))

    blocks = (starts + num_topics * np.arange(len(lengths))) // (2 * BLOCK)  # of equal work
    cuts = [*np.flatnonzero(np.diff(blocks, prepend=-1)), len(lengths)]
    return sparse.vstack(list(in_threads(count, itertools.pairwise(cuts))), format="csr")


class _InverseCdf:
    """Rows of probabilities as one rising line of integers, on which each row takes 2^32.

    A guide table (Chen and Asau 1974) settles most draws without a search.
    """

    def __init__(self, probabilities: np.ndarray) -> None:
        num_rows, self._width = probabilities.shape
        sums = np.cumsum(probabilities, axis=1)
        ends = np.rint(sums / sums[:, -1:] * 2**32).astype(np.int64)
        self._ends = (ends + (np.arange(num_rows) << 32)[:, None]).ravel()
        self._shift = 32 - self._width.bit_length()
        # For each step of the guide, the number of entries that end at or before its start.
        self._guide = np.cumsum(np.bincount(-(-self._ends >> self._shift)))

    def draw(self, rows: np.ndarray, bits: np.ndarray) -> np.ndarray:
        points = (rows << 32) + bits
        entries = self._guide[points >> self._shift]
        further = np.flatnonzero(self._ends[entries] <= points)
        entries[further] = np.searchsorted(self._ends, points[further], side="right")
        return entries - rows * self._width
