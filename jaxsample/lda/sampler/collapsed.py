"""Collapsed Gibbs sampling for LDA (Griffiths and Steyvers 2004), a step of tokens at a time.

A token of word w in document d takes topic k with probability proportional to

    (n_dk + alpha_k) (n_wk + beta) / (n_k + V beta),

where the counts leave out every token of the current step. With one token a step this is the
textbook sampler; with more it is an approximation, which docs/lda-sampler.md measures.

`init` and `step` are pure, and work under `jit`, `vmap` and `scan`. That page has an example.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float32, Int32, UInt, UInt32

from jaxsample.core.bits import Purpose, Seed, Word, derive, random_bits
from jaxsample.lda.sampler.draw import Read, Tree, reciprocal
from jaxsample.lda.sampler.layout import Layout
from jaxsample.lda.sampler.steps import Counts, Tokens, count_tokens, sweep_steps

PRIOR_RANGE = (1e-18, 1e9)
"""Priors in this range keep every weight a normal float32, which identical draws rely on."""

_SCALE = np.float32(2**56)  # a common factor that centres the weights in the range of float32


class Priors(NamedTuple):
    """The priors as the kernel reads them."""

    alpha: Float32[Any, " width"]
    """0 for the padding topics, which therefore have no weight."""
    beta: Float32[Any, ""]
    beta_sum: Float32[Any, ""]

    @classmethod
    def of(cls, layout: Layout, alpha: float | np.ndarray, beta: float) -> Self:
        alphas = layout.tree.pad(np.broadcast_to(alpha, layout.tree.num_topics))
        return cls(alphas, np.float32(beta), np.float32(beta * len(layout.words.part)))


class CollapsedState(NamedTuple):
    topics: UInt[Array, "phases parts steps lanes"]
    """`layout.collect` puts them in corpus order."""
    counts: Counts
    """`layout.documents.collect` and `layout.words.collect` put the rows in corpus order."""
    sweep: UInt32[Array, ""]


class CollapsedInfo(NamedTuple):
    topic_sizes: Int32[Array, " topics"]


def init(key: Any, layout: Layout, chain: Word = 0) -> CollapsedState:
    """Give every token a uniformly random topic."""
    topics = first_topics(chain_seed(key, chain), layout.tokens.numbers, layout.tree.num_topics)
    return restore(layout, jnp.asarray(topics, layout.topic_dtype), 0)


def restore(layout: Layout, topics: Array, sweep: Word) -> CollapsedState:
    """The state that has these topics after `sweep` sweeps."""

    def add_phase(counts: Counts, phase: tuple[Tokens, Array]) -> tuple[Counts, None]:
        return _in_every_block(_count_block, counts, *phase)[1], None

    shapes = (layout.table_shape(layout.documents), layout.table_shape(layout.words))
    empty = Counts(*(jnp.zeros(shape, np.int32) for shape in (*shapes, layout.tree.width)))
    counts, _ = lax.scan(add_phase, empty, (layout.tokens, topics))
    return CollapsedState(topics, counts, jnp.asarray(sweep, np.uint32))


def step(
    key: Any, state: CollapsedState, layout: Layout, priors: Priors, chain: Word = 0
) -> tuple[CollapsedState, CollapsedInfo]:
    """One sweep. Pass the same key every time: the state counts the sweeps."""
    sweep = state.sweep + 1
    redraw = functools.partial(sweep_block, chain_seed(key, chain), sweep, priors, tree=layout.tree)

    def run_phase(counts: Counts, phase: tuple[Tokens, Array]) -> tuple[Counts, Array]:
        topics, counts = _in_every_block(redraw, counts, *phase)
        return counts, topics

    counts, topics = lax.scan(run_phase, state.counts, (layout.tokens, state.topics))
    info = CollapsedInfo(counts.totals[: layout.tree.num_topics])
    return CollapsedState(topics, counts, sweep), info


def sweep_block(
    seed: Seed,
    sweep: Word,
    priors: Priors,
    tokens: Tokens,
    topics: UInt[Array, "steps lanes"],
    counts: Counts,
    *,
    tree: Tree,
    tiled: bool = False,
) -> tuple[UInt[Array, "steps lanes"], Counts]:
    """Redraw the tokens of one block."""

    def conditional(counts: Counts) -> Callable[[Array, Array, Read], Array]:
        inverse = reciprocal(counts.totals.astype(np.float32) + priors.beta_sum) * _SCALE

        def weigh(documents: Array, words: Array, read: Read) -> Array:
            in_document = read(counts.documents, documents) + read(priors.alpha, None)
            in_topic = (read(counts.words, words) + priors.beta) * read(inverse, None)
            return in_document * in_topic

        return weigh

    return sweep_steps(seed, sweep, tokens, topics, counts, conditional, tree, tiled=tiled)


def chain_seed(key: Any, chain: Word) -> Seed:
    """A token's bits are `random_bits(seed, its place in the corpus, sweep)`."""
    return derive(key, Purpose.LDA, np.uint32(chain) if isinstance(chain, int) else chain)


def first_topics(seed: Seed, numbers: Word, num_topics: int) -> Word:
    """The topics of sweep 0, for NumPy or JAX arrays."""
    return random_bits(seed, numbers, np.uint32(0)) % np.uint32(num_topics)


def merge_totals(before: Any, after: Any) -> Any:
    """The topic totals once the blocks of a phase, which each saw only its own changes, meet."""
    return before + (after - before).sum(axis=0, dtype=np.int32)


def _count_block(tokens: Tokens, topics: Array, counts: Counts) -> tuple[Array, Counts]:
    return topics, count_tokens(tokens, topics, counts)


def _in_every_block(
    work: Callable, counts: Counts, tokens: Tokens, topics: Array
) -> tuple[Array, Counts]:
    """Do one phase's blocks at once, then pass each part of the words on to its next block."""
    topics, new = jax.vmap(work, in_axes=(0, 0, Counts(0, 0, None)))(tokens, topics, counts)
    totals = merge_totals(counts.totals, new.totals)
    return topics, Counts(new.documents, jnp.roll(new.words, -1, axis=0), totals)
