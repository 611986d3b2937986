"""Full (uncollapsed) Gibbs sampling for LDA, for comparison with the collapsed chain.

A sweep draws the proportions and the topics from their Dirichlet conditionals, and then all the
assignments, which are independent given those. The chain is exact, but mixes more slowly. Its
Dirichlet draws are floats, so it is outside the promise of identical draws across devices.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float32, UInt32
from scipy.sparse import csr_array

from jaxsample.core.bits import Seed, Word, threefry4
from jaxsample.core.tracing import numpy_promotion
from jaxsample.lda.sampler.draw import Stream, draw_topics
from jaxsample.lda.sampler.tables import TopicGroups

_TOKENS_AT_ONCE = 2**14


class TokenList(NamedTuple):
    """The document and the word of each token, in corpus order."""

    documents: UInt32[Any, " tokens"]
    words: UInt32[Any, " tokens"]

    @classmethod
    def of(cls, counts: csr_array) -> Self:
        documents = np.arange(counts.shape[0], dtype=np.uint32).repeat(counts.sum(axis=1))
        return cls(documents, counts.indices.astype(np.uint32).repeat(counts.data))


class FullState(NamedTuple):
    topics: UInt32[Array, " tokens"]
    doc_topic_counts: Array
    word_topic_counts: Array
    sweep: UInt32[Array, ""]


class FullInfo(NamedTuple):
    """The parameters drawn in this sweep, from which its assignments were drawn."""

    doc_topic: Float32[Array, "documents topics"]
    topic_word: Float32[Array, "topics words"]


@numpy_promotion()
def init(
    key: Any, tokens: TokenList, shape: tuple[int, int], num_topics: int, chain: Word = 0
) -> FullState:
    """Give every token a uniformly random topic. `shape` is (documents, words)."""
    numbers = lax.iota(np.uint32, len(tokens.words))
    topics = Stream.of(key, chain).first_topics(numbers, num_topics)
    return restore(tokens, shape, num_topics, topics, 0)


def restore(
    tokens: TokenList, shape: tuple[int, int], num_topics: int, topics: Array, sweep: Word
) -> FullState:
    """The state that has these topics after `sweep` sweeps."""
    by_document, by_word = (
        jnp.zeros((num_rows, num_topics), np.int32).at[rows, topics].add(1)
        for num_rows, rows in zip(shape, tokens, strict=True)
    )
    return FullState(topics, by_document, by_word, jnp.asarray(sweep, np.uint32))


@numpy_promotion()
def step(
    key: Any, state: FullState, tokens: TokenList, alpha: Any, beta: Any, chain: Word = 0
) -> tuple[FullState, FullInfo]:
    """One sweep. Pass the same key every time: the state counts the sweeps."""
    num_documents, num_topics = state.doc_topic_counts.shape
    num_words = len(state.word_topic_counts)
    stream, sweep, groups = Stream.of(key, chain), state.sweep + 1, TopicGroups(num_topics)

    # No token has the last number, so these bits are used nowhere else.
    seed = stream.bits(np.uint32(2**32 - 1), sweep)
    counts = state.doc_topic_counts + alpha, state.word_topic_counts.T + beta
    doc_topic, topic_word = dirichlets((seed[0], seed[1]), counts)

    padding = ((0, 0), (0, groups.width - num_topics))
    theta, phi = jnp.pad(doc_topic, padding), jnp.pad(topic_word.T, padding)

    def redraw(batch: Array) -> Array:
        documents, words, old, numbers = batch
        uniforms = stream.uniforms(numbers, sweep)
        return draw_topics(
            groups, lambda read, _: read(theta, documents) * read(phi, words), old, uniforms
        )

    num_tokens = len(state.topics)
    size = min(num_tokens, _TOKENS_AT_ONCE)
    fields = jnp.stack([*tokens, state.topics, lax.iota(np.uint32, num_tokens)])
    batches = jnp.pad(fields, ((0, 0), (0, -num_tokens % size))).reshape(4, -1, size)
    topics = lax.map(redraw, batches.swapaxes(0, 1)).ravel()[:num_tokens]
    state = restore(tokens, (num_documents, num_words), num_topics, topics, sweep)
    return state, FullInfo(doc_topic, topic_word)


def dirichlets(seed: Seed, tables: Sequence[Array]) -> list[Array]:
    """A draw from Dirichlet(row) for each row of each table of positive counts.

    `jax.random.dirichlet` compiles for seconds, and on a CPU loops over the cells one at a time.
    """
    shapes = jnp.concatenate([jnp.ravel(table) for table in tables], dtype=np.float32)
    logs = _log_gammas(seed, shapes)
    parts = jnp.split(logs, np.cumsum([table.size for table in tables[:-1]], dtype=int))
    return [jax.nn.softmax(part.reshape(t.shape)) for part, t in zip(parts, tables, strict=True)]


def _log_gammas(seed: Seed, shapes: Float32[Array, " cell"]) -> Float32[Array, " cell"]:
    """Gamma(a) is Gamma(a + 1) U^(1/a), and that is drawn by Marsaglia and Tsang's rejection."""
    d, cells = shapes + 2 / 3, lax.iota(np.uint32, len(shapes))

    def attempt(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        number, logs, done = carry
        words = threefry4(seed, cells, number)[:3]
        normal, test, boost = (((word >> 9).astype(np.float32) + 0.5) * 2.0**-23 for word in words)
        x = 2**0.5 * lax.erf_inv(2 * normal - 1)
        t = x / jnp.sqrt(9 * d)  # the proposal is d (1 + t)^3
        log_cube = 3 * jnp.log1p(t)
        accepted = (t > -1) & (jnp.log(test) < x * x / 2 + d * (log_cube - t * (3 + t * (3 + t))))
        drawn = jnp.log(d) + log_cube + jnp.log(boost) / shapes
        return number + 1, jnp.where(done, logs, drawn), done | accepted

    hopeless = ~((shapes >= 0) & (shapes < np.inf))  # no attempt would ever be accepted
    start = jnp.uint32(0), jnp.full_like(shapes, np.nan), hopeless
    return lax.while_loop(lambda carry: ~carry[2].all(), attempt, start)[1]
