"""Draw a corpus from the LDA model itself, so that the true topics are known."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float64
from numpy.typing import ArrayLike
from scipy import sparse

from jaxsample.core.bits import Purpose, derive, host_key
from jaxsample.core.checks import require_count, require_memory
from jaxsample.core.errors import ArgumentError
from jaxsample.lda.corpus.corpus import MAX_DOCUMENTS, MAX_TOKENS, MAX_WORDS, Corpus
from jaxsample.lda.training.arguments import require_prior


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
        24 * num_tokens + 12 * num_topics * (num_documents + num_words),
        "Generating this corpus",
        "Ask for fewer documents or topics.",
    )
    alphas = require_prior("alpha", alpha, num_topics)
    betas = np.full(num_words, require_prior("beta", beta))

    # NumPy keeps the streams of RandomState fixed across versions, unlike those of Generator.
    random = np.random.RandomState(np.array(derive(host_key(key), Purpose.GENERATE)))
    topic_word = _dirichlet(random, betas, num_topics)
    doc_topic = _dirichlet(random, alphas, num_documents)
    counts = _draw_tokens(random, topic_word, doc_topic, lengths)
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


def _dirichlet(random: np.random.RandomState, prior: np.ndarray, size: int) -> np.ndarray:
    """Gamma(a) is Gamma(a + 1) U^(1/a). In logs, a tiny prior cannot underflow a whole row."""
    draws = random.standard_gamma(prior + 1, (size, len(prior)))
    for block in np.array_split(draws, min(size, 1 + draws.size // 2**16)):  # stays in cache
        logs = np.log(block) - random.standard_exponential(block.shape) / prior
        np.exp(logs - logs.max(axis=1, keepdims=True), out=block)
        block /= block.sum(axis=1, keepdims=True)
    return draws


def _draw_tokens(
    random: np.random.RandomState,
    topic_word: np.ndarray,
    doc_topic: np.ndarray,
    lengths: np.ndarray,
) -> sparse.csr_array:
    """Draw how often each document uses each topic, then deal each topic's words out at random."""
    (num_documents, num_topics), num_words = doc_topic.shape, topic_word.shape[1]
    uses = np.empty((num_topics, num_documents), np.int32)
    for document, length in enumerate(lengths):
        uses[:, document] = random.multinomial(length, doc_topic[document])

    documents, words = np.empty((2, lengths.sum()), np.int32)
    ends = np.cumsum(uses.sum(axis=1))
    for topic, (start, end) in enumerate(zip([0, *ends], ends, strict=False)):
        bag = np.repeat(np.arange(num_words), random.multinomial(end - start, topic_word[topic]))
        random.shuffle(bag)
        words[start:end] = bag
        documents[start:end] = np.repeat(np.arange(num_documents), uses[topic])
    ones = np.ones(len(words), np.int32)
    return sparse.csr_array((ones, (documents, words)), shape=(num_documents, num_words))
