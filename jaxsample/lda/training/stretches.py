"""A fit as a JAX program, which runs a stretch of a chain's sweeps.

It is written for one device's share of the corpus. The estimates stay on the devices,
and the host is sent only histograms of the counts.
"""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float32, Int32, UInt32

from jaxsample.core.floats import unfused
from jaxsample.core.indexing import at
from jaxsample.lda.sampler import collapsed, full
from jaxsample.lda.sampler.collapsed import CollapsedState, Priors, on_all_devices
from jaxsample.lda.sampler.draw import reciprocal
from jaxsample.lda.sampler.layout import Layout, Shape, TableShape
from jaxsample.lda.sampler.tables import Table
from jaxsample.runtime.shards import WHOLE, on_each_device, split

PARTS = split(0)
LONGEST = 64
"""The most sweeps in a stretch. The length is known only at run time, so all share a program."""


class Running(NamedTuple):
    """A chain on the devices, with the sums of its posterior means over the kept sweeps."""

    state: CollapsedState
    doc_topic_sum: Float32[Array, "rows width"]
    word_topic_sum: Float32[Array, "rows width"]


class Stretch(NamedTuple):
    """What the schedule says of the next `length` sweeps."""

    length: Int32[Any, ""]
    priors: Priors
    betas: Float32[Any, " LONGEST"]
    """Each sweep's beta in n_wk + beta. The denominator keeps the target; see `warm_beta`."""
    is_kept: Bool[Any, " LONGEST"]
    alpha_sum: Float32[Any, ""]


class Histogram(NamedTuple):
    """A table in brief: its few rows with many tokens, and how often the others hold each count."""

    long_rows: Int32[Array, "rows width"]
    times: Int32[Array, "counts width"]


RUNNING = Running(CollapsedState(PARTS, PARTS, PARTS, WHOLE, WHOLE), PARTS, PARTS)  # type: ignore[arg-type]
_HISTOGRAMS = [Histogram(PARTS, WHOLE)] * 2  # type: ignore[arg-type]


@on_each_device(
    (WHOLE, WHOLE, PARTS, WHOLE, RUNNING, WHOLE), (RUNNING, _HISTOGRAMS), donate_argnums=[4]
)
def advance(
    key: Array,
    chain: UInt32[Array, ""],
    layout: Layout,
    seeds: Any,
    running: Running,
    stretch: Stretch,
    *,
    is_full: bool,
) -> tuple[Running, list[Histogram]]:
    layout, step = (
        dataclasses.replace(layout, seeds=seeds),
        _full_step if is_full else collapsed.step,
    )
    shape = layout.shape

    def sweep(turn: Array, running: Running) -> Running:
        priors = stretch.priors._replace(beta=at(stretch.betas, turn))
        state, _ = step(key, running.state, layout, priors, chain)

        def add_means(doc_topic: Array, word_topic: Array) -> tuple[Array, Array]:
            n_dk, n_wk = state.documents.unpack(), state.words.unpack()
            n_d = n_dk.sum(axis=1, keepdims=True, dtype=np.int32)
            return (
                doc_topic + _posterior_mean(n_dk, priors.alpha, n_d, stretch.alpha_sum),
                word_topic + _posterior_mean(n_wk, priors.beta, state.totals, priors.beta_sum),
            )

        sums = lax.cond(at(stretch.is_kept, turn), add_means, lambda *sums: sums, *running[1:])
        return Running(state, *sums)

    running = lax.fori_loop(np.int32(0), stretch.length, sweep, running)
    tables = (running.state.documents, shape.documents), (running.state.words, shape.words)
    return running, [_histogram(shape, *table) for table in tables]


def _posterior_mean(counts: Array, prior: Array, total: Array, prior_total: Array) -> Array:
    scale = reciprocal(total.astype(np.float32) + prior_total)
    return unfused((counts.astype(np.float32) + prior) * lax.optimization_barrier(scale))


def _histogram(shape: Shape, table: Table, sizes: TableShape) -> Histogram:
    """A part's rows run from the longest to the shortest. A CPU takes one part at a time."""
    width, num_bins = shape.groups.width, (sizes.longest_short_row + 1) * shape.groups.width
    parts = table.packed.reshape(shape.parts_per_device, sizes.rows_per_part, -1)

    def tally(times: Array, some: Array) -> tuple[Array, None]:
        short_rows = some[..., sizes.num_long_rows :, :].ravel()
        counts = dataclasses.replace(table, packed=short_rows).unpack()
        bins = jnp.where(counts > 0, counts * width + lax.iota(np.int32, width), num_bins)
        return times.at[bins].add(1, mode="drop", wrap_negative_indices=False), None

    times, _ = lax.scan(
        tally, jnp.zeros(num_bins, np.int32), parts if shape.is_tiled else parts[None]
    )
    long_rows = dataclasses.replace(table, packed=parts[:, : sizes.num_long_rows].ravel())
    return Histogram(long_rows.unpack(), on_all_devices(shape, times).reshape(-1, width))


def _full_step(
    key: Array, state: CollapsedState, layout: Layout, priors: Priors, chain: Array
) -> tuple[CollapsedState, None]:
    """`full.step` on the layout of the exact sampler, which lists the tokens."""
    num_topics = layout.shape.groups.num_topics
    *tokens, topics = (x.ravel().astype(np.uint32) for x in (*layout.tokens[:2], state.topics))
    tables = state.documents, collapsed.add_seeds(layout, state.words, +1)
    n_dk, n_wk = (table.unpack()[:, :num_topics] for table in tables)
    before, alpha = full.FullState(topics, n_dk, n_wk, state.sweep), priors.alpha[:num_topics]
    after, _ = full.step(key, before, full.TokenList(*tokens), alpha, priors.beta, chain)
    topics = after.topics.reshape(state.topics.shape).astype(state.topics.dtype)
    return collapsed.restore(layout, topics, after.sweep), None
