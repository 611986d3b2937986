"""Held-out splits, and the scores of a topic model as functions of arrays."""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Float, Float64, Integer
from scipy import sparse

from jaxsample.core.bits import Purpose, derive, host_key, host_uniforms
from jaxsample.core.checks import require_between, require_memory
from jaxsample.core.errors import ArgumentError
from jaxsample.lda.corpus.documents import Corpus, require_corpus
from jaxsample.runtime.workers import in_order, spans

_TOKEN_STREAM, _DOCUMENT_STREAM = 0, 1
_CELLS_IN_CACHE = 2**16


def split_documents(key: Any, corpus: Corpus, held_out: float = 0.1) -> tuple[Corpus, Corpus]:
    """Training and test documents: a random share `held_out` of those with tokens is for test."""
    require_corpus(corpus)
    share = require_between("held_out", held_out, 0, 1)
    candidates = np.flatnonzero(corpus.document_lengths)
    if len(candidates) < 2:
        raise ArgumentError("Holding documents out needs at least 2 that are not empty.")
    num_held = np.clip(round(share * len(candidates)), 1, len(candidates) - 1)
    order = np.argsort(_uniforms(key, _DOCUMENT_STREAM, len(candidates)), kind="stable")
    is_held = np.zeros(corpus.num_documents, bool)
    is_held[candidates[order[:num_held]]] = True
    return corpus.select(~is_held), corpus.select(is_held)


def split_tokens(key: Any, corpus: Corpus, held_out: float = 0.1) -> tuple[Corpus, Corpus]:
    """Two corpora of the same shape. Each token goes to the second with probability `held_out`."""
    require_corpus(corpus)
    share = require_between("held_out", held_out, 0, 1)
    require_memory(20 * corpus.num_tokens, "Splitting these tokens", "Use fewer documents.")
    is_held = _uniforms(key, _TOKEN_STREAM, corpus.num_tokens) < share
    held = corpus.counts.copy()
    held.data = np.add.reduceat(is_held, np.cumsum(held.data) - held.data, dtype=np.int32)
    held.eliminate_zeros()
    kept = corpus.counts - held
    return dataclasses.replace(corpus, counts=kept), dataclasses.replace(corpus, counts=held)


def log_likelihood(
    doc_topic: Float[np.ndarray, "documents topics"],
    topic_word: Float[np.ndarray, "topics words"],
    counts: sparse.csr_array,
) -> float:
    """The sum over all tokens of log sum_k doc_topic[d, k] topic_word[k, w]."""
    documents, words = counts.tocoo().coords
    word_topic = np.ascontiguousarray(topic_word.T)

    def of_entries(span: range) -> float:
        part = slice(span.start, span.stop)
        chances = np.einsum("ek,ek->e", doc_topic[documents[part]], word_topic[words[part]])
        return float(np.sum(counts.data[part] * np.log(chances)))

    return sum(in_order(of_entries, spans(0, counts.nnz, 1 + _CELLS_IN_CACHE // len(topic_word))))


def perplexity_of(doc_topic: np.ndarray, topic_word: np.ndarray, counts: sparse.csr_array) -> float:
    """exp(-log likelihood per token) of `counts`, given the proportions and the topics."""
    return float(np.exp(-log_likelihood(doc_topic, topic_word, counts) / counts.sum()))


def npmi(
    top_words: Integer[np.ndarray, "topics top"], counts: sparse.csr_array
) -> Float64[np.ndarray, " topics"]:
    """For each topic, the mean over pairs of its words of log(p(a, b) / p(a) p(b)) / -log p(a, b).

    p is the share of the non-empty documents that hold the words. A pair that never meets scores
    -1, and one that is in every document, and so tells nothing, scores 0.
    """
    num_documents = np.count_nonzero(np.diff(counts.indptr))
    words, places = np.unique(top_words, return_inverse=True)
    holders = sparse.csr_array(counts[:, words].sign().T)
    first, second = np.triu_indices(top_words.shape[1], 1)

    def of_topic(rows: np.ndarray) -> float:
        of_words = holders[rows]
        shares = (of_words @ of_words.T).toarray() / num_documents
        both, alone = shares[first, second], shares.diagonal()
        with np.errstate(divide="ignore", invalid="ignore"):
            scores = np.log(both / (alone[first] * alone[second])) / -np.log(both)
        return float(np.select([both == 0, both == 1], [-1, 0], scores).mean())

    return np.array([of_topic(rows) for rows in places.reshape(top_words.shape)])


def _uniforms(key: Any, stream: int, size: int) -> np.ndarray:
    return host_uniforms(derive(host_key(key), Purpose.RESAMPLE), stream, (size,))
