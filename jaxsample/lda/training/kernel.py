"""A fit as the chain driver sees it: `collapsed.step`, with the sums of the estimates beside it.

It is written for one device's share of the corpus. The estimates stay on the devices,
and the host is sent only histograms of the counts.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float32, UInt32

from jaxsample.core.floats import unfused
from jaxsample.core.indexing import at, repeat
from jaxsample.lda.sampler import collapsed, full
from jaxsample.lda.sampler.collapsed import CollapsedState, Priors, on_all_devices
from jaxsample.lda.sampler.draw import reciprocal
from jaxsample.lda.sampler.layout import Layout, Seeds, Shape, TableShape
from jaxsample.lda.sampler.steps import natively
from jaxsample.lda.sampler.tables import CountTable
from jaxsample.runtime.groups import Specs
from jaxsample.runtime.kernel import each_lane
from jaxsample.runtime.shards import WHOLE, split
from jaxsample.runtime.xla import as_one_kernel

LONGEST = 64
"""The most sweeps in a stretch."""


class Running(NamedTuple):
    """A chain on the devices, with the sums of its posterior means over the kept sweeps."""

    state: CollapsedState
    doc_topic_sum: Float32[Array, "rows width"]
    word_topic_sum: Float32[Array, "rows width"]


class StretchPriors(NamedTuple):
    """A chain's priors in the sweeps of a stretch."""

    priors: Priors
    betas: Float32[Any, " LONGEST"]
    """Each sweep's beta in n_wk + beta. The denominator keeps the target; see `warm_beta`."""
    alpha_sum: Float32[Any, ""]


class StretchPlan(NamedTuple):
    """The sweeps after the first `done`, of a group of chains."""

    layout: Layout
    seeds: Seeds | None
    """Apart from the layout, since every device has them all."""
    done: UInt32[Any, ""]
    is_kept: Bool[Any, " LONGEST"]
    """Whether each sweep counts towards the estimates."""
    chains: UInt32[Any, " chain"]
    priors: StretchPriors


class Histogram(NamedTuple):
    """A table in brief: its few rows with many tokens, and how often the others hold each count."""

    long_rows: CountTable
    times: UInt32[Any, "counts width"]


_ALL: Any = WHOLE
_PARTS: Any = split(0)
_EACH_CHAINS_PARTS: Any = split(1)
_STATE = CollapsedState(_EACH_CHAINS_PARTS, _EACH_CHAINS_PARTS, _EACH_CHAINS_PARTS, _ALL, _ALL)
SPECS = Specs(
    plan=StretchPlan(_PARTS, _ALL, _ALL, _ALL, _ALL, _ALL),
    state=Running(_STATE, _EACH_CHAINS_PARTS, _EACH_CHAINS_PARTS),
    kept=(Histogram(split(2), _ALL),) * 2,  # type: ignore[arg-type]
)


def step(
    key: Array, plan: StretchPlan, running: Running, *, is_full: bool = False
) -> tuple[Running, None]:
    """One sweep of each chain, which are along a first axis."""
    layout = dataclasses.replace(plan.layout, seeds=plan.seeds)
    sweep, turn = _full_step if is_full else collapsed.step, running.state.sweep[0] - plan.done

    def one_chain(chain: Array, given: StretchPriors, running: Running) -> Running:
        priors = given.priors._replace(beta=at(given.betas, turn))
        state, _ = sweep(key, running.state, layout, priors, chain)

        def add_means(sums: tuple[Array, ...]) -> tuple[Array, ...]:
            n_dk, n_wk = state.documents.unpack(), state.words.unpack()
            n_d = n_dk.sum(axis=1, keepdims=True, dtype=np.int32)
            return (
                sums[0] + _posterior_mean(n_dk, priors.alpha, n_d, given.alpha_sum),
                sums[1] + _posterior_mean(n_wk, priors.beta, state.totals, priors.beta_sum),
            )

        keep = functools.partial(natively, layout.shape.is_tiled, add_means)
        return Running(state, *lax.cond(at(plan.is_kept, turn), keep, lambda x: x, running[1:]))

    return each_lane(one_chain, plan.chains, plan.priors, running), None


def histograms(plan: StretchPlan, running: Running) -> tuple[Histogram, ...]:
    """Of each chain's n_dk and n_wk."""
    shape = plan.layout.shape

    def of_share(*tables: CountTable) -> list[Histogram]:
        return list(
            map(functools.partial(_histogram, shape), tables, (shape.documents, shape.words))
        )

    def one_chain(*tables: CountTable) -> tuple[Histogram, ...]:
        mine = (as_one_kernel(of_share) if shape.is_tiled else of_share)(*tables)
        return tuple(each._replace(times=on_all_devices(shape, each.times)) for each in mine)

    return each_lane(one_chain, running.state.documents, running.state.words)


def _posterior_mean(counts: Array, prior: Array, total: Array, prior_total: Array) -> Array:
    scale = reciprocal(total.astype(np.float32) + prior_total)
    return unfused((counts.astype(np.float32) + prior) * lax.optimization_barrier(scale))


def _histogram(shape: Shape, table: CountTable, sizes: TableShape) -> Histogram:
    """A part's rows run from the longest to the shortest."""
    width, num_long = shape.groups.width, sizes.num_long_rows
    parts = table.packed.reshape(shape.parts_per_device, sizes.rows_per_part, -1)
    length = parts.shape[2]
    times = CountTable.zeros(sizes.longest_short_row + 1, 2**32 - 1, shape.groups)
    if shape.is_tiled:
        times = _tally_natively(table, sizes.rows_per_part * length, num_long * length, times)
    else:
        counts = dataclasses.replace(table, packed=parts[:, num_long:].ravel()).unpack()
        times = times.add(counts.astype(np.uint32), lax.iota(np.uint32, width), counts > 0)
    long_rows = dataclasses.replace(table, packed=parts[:, :num_long].ravel())
    return Histogram(long_rows, times.packed.reshape(-1, width))


def _tally_natively(table: CountTable, part_size: int, start: int, times: CountTable) -> CountTable:
    """Go through each part's words from `start` on. Most are 0, and cost only a look."""
    groups = table.groups

    def tally_field(state: tuple[Array, Array, CountTable]) -> tuple[Array, Array, CountTable]:
        word, topic, times = state
        count = word & np.uint32(2**table.bits - 1)
        times = times.add_to_word(count * groups.width + topic, 1)
        return word >> table.bits, topic + groups.number, times

    def tally_word(number: Array, times: CountTable) -> CountTable:
        number = number.astype(np.uint32)
        cell = number + (lax.div(number, np.uint32(max(1, part_size - start))) + 1) * start
        state = at(table.packed, cell), table.first_topic(cell), times
        return lax.while_loop(lambda state: state[0] != 0, tally_field, state)[2]

    return repeat(len(table.packed) // part_size * (part_size - start), tally_word, times)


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
