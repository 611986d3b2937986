"""Collapsed Gibbs sampling for LDA (Griffiths and Steyvers 2004), a step of tokens at a time.

A token of word w in document d takes topic k with probability proportional to

    (n_dk + alpha_k) (n_wk + beta) / (n_k + V beta),

where the counts leave out that token. With one token a step this is the textbook sampler. With
more, the counts stand still during a step and n_k during a few: an approximation, which
docs/lda.md describes.

`init` and `step` are pure, and work under `jit`, `vmap` and `scan`. That page has an example.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float32, Int32, UInt, UInt32

from jaxsample.core.bits import Word
from jaxsample.core.tracing import numpy_promotion
from jaxsample.lda.sampler.draw import Read, Stage, Stream, draw_topics, reciprocal
from jaxsample.lda.sampler.layout import Layout, Shape
from jaxsample.lda.sampler.steps import Counts, Steps, TokenBatch, natively, run_steps
from jaxsample.lda.sampler.tables import CountTable
from jaxsample.runtime.devices import AXIS

PRIOR_RANGE = (1e-18, 1e9)
"""Priors in this range keep every weight a normal float32, which identical draws rely on."""

_RECOUNTS = 4
"""The fewest times a sweep that n_k is brought up to date. With one, topic sizes drift undamped."""

_SCALE = np.float32(2**56)  # a common factor that centres the weights in the range of float32


class Priors(NamedTuple):
    """The priors as the kernel reads them."""

    alpha: Float32[Any, " width"]
    """0 for the padding topics, which therefore have no weight."""
    beta: Float32[Any, ""]
    beta_sum: Float32[Any, ""]

    @classmethod
    def of(cls, layout: Layout, alpha: float | np.ndarray, beta: float) -> Self:
        groups, num_words = layout.shape.groups, layout.shape.words.num_items
        alphas = groups.pad(np.broadcast_to(alpha, groups.num_topics))
        return cls(alphas, np.float32(beta), np.float32(beta * num_words))


class CollapsedState(NamedTuple):
    topics: UInt[Array, "parts steps lanes"]
    """`layout.collect` puts them in corpus order."""
    documents: CountTable
    """n_dk. `unpack()[layout.documents.rows()]` puts it in corpus order."""
    words: CountTable
    """n_wk, in the rows `layout.words.rows()`."""
    totals: UInt32[Array, " width"]
    """n_k."""
    sweep: UInt32[Array, ""]


class CollapsedInfo(NamedTuple):
    topic_sizes: Int32[Array, " topics"]


class _Round(NamedTuple):
    number: Word
    topics: Array
    counts: Counts
    n_k: Array
    """As it was when the devices last added it up."""


@numpy_promotion()
def init(key: Any, layout: Layout, chain: Word = 0) -> CollapsedState:
    """Give every token a uniformly random topic."""
    lanes, stream = layout.tokens.words, Stream.of(key, chain)
    topics = stream.first_topics(lax.iota(np.uint32, lanes.size), layout.shape.groups.num_topics)
    return restore(layout, topics.reshape(lanes.shape).astype(layout.topic_dtype), 0)


@numpy_promotion()
def step(
    key: Any, state: CollapsedState, layout: Layout, priors: Priors, chain: Word = 0
) -> tuple[CollapsedState, CollapsedInfo]:
    """One sweep. Pass the same key every time: the state counts the sweeps."""
    # A CPU's routine cannot be batched, and one chain's steps fill a GPU.
    sweep = jax.custom_batching.sequential_vmap(_sweep) if layout.shape.is_tiled else _sweep
    # XLA would add a constant prior to the 2**23 that counts are read with, and so lose it.
    priors = lax.optimization_barrier(priors)
    state = sweep(Stream.of(key, chain), state, layout.for_kernels(), priors)
    return state, CollapsedInfo(state.totals[: layout.shape.groups.num_topics].astype(np.int32))


def _sweep(stream: Stream, state: CollapsedState, layout: Layout, priors: Priors) -> CollapsedState:
    """The phases, in rounds. Between rounds the devices swap a table, or add up n_k, or both."""
    shape, sweep, num_steps = layout.shape, state.sweep + 1, state.topics.shape[1]
    device = _device(shape)
    num_recounts = math.gcd(
        max(_RECOUNTS, shape.num_parts // 4), 1 if shape.is_exact else num_steps
    )
    fewer, num_rounds = sorted((num_recounts, shape.num_devices))
    length = num_steps // num_rounds

    def conditional(lagging: list[Array], counts: Counts) -> Callable[[TokenBatch, Stage], Array]:
        inverse = _inverse_sizes(counts.totals.unpack()[0], priors) if shape.is_exact else lagging

        def draw(tokens: TokenBatch, stage: Stage) -> Array:
            def weigh(read: Read, own: int) -> Array:
                n_dk = read(counts.documents, tokens.documents) - own
                n_wk = read(counts.words, tokens.words) - own
                in_topic = (n_wk + priors.beta) * read(inverse[own], None)
                return (n_dk + read(priors.alpha, None)) * in_topic

            first_slot = device * np.uint32(state.topics.size)
            uniforms = stage(lambda: stream.uniforms(first_slot + tokens.numbers, sweep))
            return draw_topics(shape.groups, weigh, tokens.topics, uniforms, stage)

        return draw

    def one_round(now: _Round) -> _Round:
        steps = Steps(now.number * length, length, num_steps // shape.num_parts, shape.is_tiled)
        given = functools.partial(conditional, _inverse_sizes(now.n_k, priors))
        topics, counts = run_steps(given, layout.tokens, now.topics, now.counts, steps)
        return _Round(now.number + 1, topics, counts, now.n_k)

    swap = functools.partial(_swap, shape, num_rounds)
    recount = functools.partial(_recount, layout)
    often, seldom = (swap, recount) if shape.num_devices > num_recounts else (recount, swap)

    def a_round(_: Array, now: _Round) -> _Round:
        return often(natively(shape.is_tiled, one_round, now))

    def some_rounds(_: Array, now: _Round) -> _Round:
        return seldom(lax.fori_loop(0, num_rounds // fewer, a_round, now))

    # Each device follows a term of n_k. On a GPU all tokens would queue for its few cells.
    is_followed = shape.is_tiled or shape.is_exact
    totals = CountTable(state.totals * (device == 0), 32, shape.groups) if is_followed else None
    counts = Counts(state.documents, add_seeds(layout, state.words, +1), totals)
    start = _Round(np.uint32(0), state.topics, counts, state.totals)
    _, topics, counts, n_k = lax.fori_loop(0, fewer, some_rounds, start)
    return CollapsedState(topics, counts.documents, add_seeds(layout, counts.words, -1), n_k, sweep)


def restore(layout: Layout, topics: Array, sweep: Word) -> CollapsedState:
    """The state that has these topics after `sweep` sweeps, on one device."""
    shape, (*rows, sizes, _) = layout.shape, layout.tokens
    filled = lax.iota(np.uint32, topics.shape[-1]) < sizes[..., None]
    documents, words = (
        shape.zeros(table).add(row.astype(np.uint32), topics.astype(np.uint32), filled)
        for table, row in zip((shape.documents, shape.words), rows, strict=True)
    )
    totals = documents.column_sums()
    return CollapsedState(topics, documents, words, totals, jnp.asarray(sweep, np.uint32))


def add_seeds(layout: Layout, words: CountTable, sign: int) -> CountTable:
    """Seeds are in n_wk only during a sweep, so nothing else ever counts them.

    They are never in n_k, where strong ones would drive all other words out of their topic.
    """
    if (seeds := layout.seeds) is None:
        return words
    num_rows = np.uint32(layout.shape.parts_per_device * layout.shape.words.rows_per_part)
    is_here = seeds.words // num_rows == _device(layout.shape)
    return words.add(seeds.words % num_rows, seeds.topics, sign * seeds.amounts * is_here)


def on_all_devices(shape: Shape, counts: Any) -> Any:
    """The sum of every device's `counts`."""
    return lax.psum(counts, AXIS) if shape.is_shared else counts


def _inverse_sizes(n_k: Array, priors: Priors) -> list[Array]:
    """1 / (n_k + V beta), and the same without one token."""
    sizes = ((n_k.astype(np.int32) - own).astype(np.float32) for own in (0, 1))
    return [reciprocal(size + priors.beta_sum) * _SCALE for size in sizes]


def _swap(shape: Shape, num_rounds: int, now: _Round) -> _Round:
    """Pass the smaller table to the device that needs it next, or home after the last round."""
    if (num_devices := shape.num_devices) == 1:
        return now
    pairings = (
        [(device, device ^ 1 << bit) for device in range(num_devices)]
        for bit in range(num_devices.bit_length() - 1)
    )
    swaps = [functools.partial(lax.ppermute, axis_name=AXIS, perm=pairs) for pairs in pairings]
    # A Gray code flips the lowest set bit of the turn. `switch` clamps the last to the top bit.
    turn = now.number // (num_rounds // num_devices)
    name = "documents" if shape.words_stay else "words"
    table = lax.switch(lax.population_count(~turn & turn - 1), swaps, getattr(now.counts, name))
    return now._replace(counts=now.counts._replace(**{name: table}))


def _recount(layout: Layout, now: _Round) -> _Round:
    documents, words, totals = now.counts
    smaller = documents if layout.shape.words_stay or layout.seeds is not None else words
    mine = smaller.column_sums() if totals is None else totals.packed
    return now._replace(n_k=on_all_devices(layout.shape, mine))


def _device(shape: Shape) -> Word:
    return lax.axis_index(AXIS).astype(np.uint32) if shape.is_shared else np.uint32(0)
