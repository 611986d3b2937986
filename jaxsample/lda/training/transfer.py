"""Chains from the host's own order of documents and words to the devices' layout, and back."""

import dataclasses
from collections.abc import Sequence
from typing import Any, cast

import jax
import numpy as np

from jaxsample.lda.sampler.collapsed import CollapsedState, init, restore
from jaxsample.lda.sampler.draw import Stream
from jaxsample.lda.sampler.layout import SLOTS_AT_ONCE, on_all_cores
from jaxsample.lda.sampler.tables import CountTable
from jaxsample.lda.training.kernel import Running
from jaxsample.lda.training.placement import Placement
from jaxsample.lda.training.state import Chain
from jaxsample.runtime.shards import fetch
from jaxsample.runtime.workers import spans
from jaxsample.runtime.xla import compiled

_init = compiled(jax.vmap(init, (None, None, 0)))
_restore = compiled(jax.vmap(restore, (None, 0, None)))


def laid_out(placed: Placement, numbers: np.ndarray, chains: list[Chain], done: int) -> Running:
    """The numbered chains, which have made `done` sweeps, as the kernel takes them."""
    layout, groups, sums = placed.layout, placed.layout.shape.groups, []
    states = _states(placed, numbers, chains, np.uint32(done))
    for partition, shape, kept in (
        (layout.documents, layout.shape.documents, [c.doc_topic_sum for c in chains]),
        (layout.words, layout.shape.words, [c.topic_word_sum.T for c in chains]),
    ):
        num_rows = len(layout.numbers) * shape.rows_per_part
        sums.append(np.zeros((len(kept), num_rows, groups.width), np.float32))
        if done > placed.state.settings.burn_in:
            sums[-1][:, partition.rows(), : groups.num_topics] = stacked(kept)
    return Running(states, *cast(Any, sums))


def fetched(placed: Placement, running: Running, chains: list[Chain]) -> list[Chain]:
    """The chains, with the assignments, counts and sums that they now have on the devices."""
    layout, num_topics = placed.layout, placed.state.settings.num_topics
    state, documents, words = running.state, layout.documents.rows(), layout.words.rows()

    def get(arrays: Any) -> Any:
        """JAX keeps what it gathers for as long as the array lives, so gather from an alias."""
        return fetch(placed.mesh, jax.tree.map(_alias, arrays))

    def counts(table: CountTable, rows: np.ndarray) -> list[np.ndarray]:
        return [own.unpack()[rows, :num_topics] for own in unstacked(get(table))]

    def sums(array: jax.Array, rows: np.ndarray) -> list[np.ndarray]:
        return [own[rows, :num_topics] for own in get(array)]

    fields = {  # one table at a time, to bound the memory
        "doc_topic_counts": counts(state.documents, documents),
        "topic_word_counts": map(np.transpose, counts(state.words, words)),
        "doc_topic_sum": sums(running.doc_topic_sum, documents),
        "topic_word_sum": map(np.transpose, sums(running.word_topic_sum, words)),
        "assignments": map(layout.collect, get(state.topics)),
    }
    return [
        dataclasses.replace(chain, **dict(zip(fields, arrays, strict=True)))
        for chain, *arrays in zip(chains, *fields.values(), strict=True)
    ]


def stacked(trees: Sequence[Any]) -> Any:
    """Along a new first axis. One tree alone is not copied."""
    return jax.tree.map(lambda *x: np.stack(x) if x[1:] else np.expand_dims(x[0], 0), *trees)


def unstacked(tree: Any) -> list[Any]:
    leaves, structure = jax.tree.flatten(tree)
    return [jax.tree.unflatten(structure, own) for own in zip(*leaves, strict=True)]


def _states(
    placed: Placement, numbers: np.ndarray, chains: list[Chain], sweep: np.uint32
) -> CollapsedState:
    """A lone GPU counts far faster than the host. Elsewhere NumPy spares a compilation."""
    layout = placed.layout
    on_device = not (layout.shape.is_tiled or layout.shape.is_shared)
    if on_device and not sweep and layout.seeds is None:
        return _init(placed.state.key, placed.tokens, numbers)
    topics = [
        layout.spread(chain.assignments) if sweep else _first_topics(placed, number)
        for number, chain in zip(numbers, chains, strict=True)
    ]
    if on_device:
        return _restore(placed.tokens, stacked(topics), sweep)

    def counted(topics: Any) -> CollapsedState:
        documents, words = layout.count(topics)
        totals = (documents if layout.shape.words_stay else words).column_sums()
        return CollapsedState(topics, documents, words, totals, cast(Any, sweep))

    return stacked([counted(each) for each in topics])


def _first_topics(placed: Placement, number: np.uint32) -> np.ndarray:
    """Those of `collapsed.init`, but for the head starts of seeded topics."""
    layout, fit, num_topics = placed.layout, placed.state, placed.state.settings.num_topics
    topics = np.empty(layout.numbers.shape, layout.topic_dtype)
    stream, flat = Stream.of(fit.key, number), topics.ravel()

    def draw(span: range) -> None:
        slots = np.arange(span.start, span.stop, dtype=np.uint32)
        flat[span.start : span.stop] = stream.first_topics(slots, num_topics)

    on_all_cores(draw, spans(0, len(flat), SLOTS_AT_ONCE))
    if fit.seeds:
        starts = fit.seeds.head_starts(fit.counts, num_topics)
        is_seeded = layout.spread(starts > 0).astype(bool)
        topics[is_seeded] = layout.spread(starts - 1)[is_seeded]
    return topics


def _alias(array: jax.Array) -> jax.Array:
    shards = [shard.data for shard in array.addressable_shards]
    return jax.make_array_from_single_device_arrays(array.shape, array.sharding, shards)
