"""A group of chains on the devices: how they get there and back, and the host's part between."""

import dataclasses
import functools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, cast

import jax
import numpy as np

from jaxsample.lda.sampler.collapsed import CollapsedState, Priors, init, restore
from jaxsample.lda.sampler.draw import Stream
from jaxsample.lda.sampler.layout import SLOTS_AT_ONCE, on_all_cores
from jaxsample.lda.sampler.tables import Table
from jaxsample.lda.training import priors, program
from jaxsample.lda.training.likelihood import Census, Tally
from jaxsample.lda.training.placement import Placement
from jaxsample.lda.training.program import RUNNING, Histogram, Running, Schedule, StretchPriors
from jaxsample.lda.training.state import Chain, Settings
from jaxsample.runtime.shards import fetch, place
from jaxsample.runtime.workers import spans
from jaxsample.runtime.xla import compiled

_init = compiled(jax.vmap(init, (None, None, 0)))
_restore = compiled(jax.vmap(restore, (None, 0, None)))


class RunningChains:
    """Chains, by their numbers, that have all made `done` sweeps and go on as one program."""

    def __init__(self, placed: Placement, chains: dict[int, Chain], done: int) -> None:
        self._placed, self._state, self._layout = placed, placed.state, placed.layout
        self._numbers, self._chains = np.array(list(chains), np.uint32), list(chains.values())
        self._done = done
        self._unread: list[Histogram] | None = None
        start = self._first_states(), *self._first_sums()
        put = functools.partial(place, placed.mesh)
        self._running = Running(*jax.tree.map(lambda at, x: put(x, at), tuple(RUNNING), start))

    def advance(self, last: int) -> None:
        """Start the sweeps up to `last`, and meanwhile read the histograms of the ones before."""
        placed, settings = self._placed, self._state.settings
        if settings.learns(self._done):
            self._read()
        sweeps = np.arange(self._done + 1, self._done + 1 + program.LONGEST).clip(max=last)
        self._running, histograms = _launch(
            placed.mesh,
            self._state.key,
            placed.tokens,
            self._layout.seeds,
            Schedule(np.int32(last - self._done), np.array(list(map(settings.keeps, sweeps)))),
            self._numbers,
            _stacked([self._priors(chain, sweeps) for chain in self._chains]),
            self._running,
            settings=settings,
        )
        self._read()
        self._done, self._unread = last, histograms

    def fetched(self) -> dict[int, Chain]:
        """The whole chains on the host, in the caller's order of documents and words."""
        self._read()
        layout, num_topics = self._layout, self._state.settings.num_topics
        state, documents, words = self._running.state, layout.documents.rows(), layout.words.rows()

        def get(arrays: Any) -> Any:
            """JAX keeps what it gathers for as long as the array lives, so gather from an alias."""
            return fetch(self._placed.mesh, jax.tree.map(_alias, arrays))

        def counts(table: Table, rows: np.ndarray) -> list[np.ndarray]:
            return [own.unpack()[rows, :num_topics] for own in _each_chains(get(table))]

        def sums(array: jax.Array, rows: np.ndarray) -> list[np.ndarray]:
            return [own[rows, :num_topics] for own in get(array)]

        fields = {  # one table at a time, to bound the memory
            "doc_topic_counts": counts(state.documents, documents),
            "topic_word_counts": map(np.transpose, counts(state.words, words)),
            "doc_topic_sum": sums(self._running.doc_topic_sum, documents),
            "topic_word_sum": map(np.transpose, sums(self._running.word_topic_sum, words)),
            "assignments": map(layout.collect, get(state.topics)),
        }
        return {
            int(number): dataclasses.replace(chain, **dict(zip(fields, arrays, strict=True)))
            for number, chain, *arrays in zip(
                self._numbers, self._chains, *fields.values(), strict=True
            )
        }

    def _read(self) -> None:
        """Wait for the last stretch, and bring the priors and the trace up to its end."""
        histograms, self._unread = fetch(self._placed.mesh, self._unread), None
        if histograms is not None and self._state.settings.tallies(self._done):
            tallies = (
                map(Tally.of, map(Table.unpack, _each_chains(long_rows)), times)
                for long_rows, times in histograms
            )
            self._chains = list(map(self._tallied, self._chains, *tallies))

    def _tallied(self, chain: Chain, by_document: Tally, by_word: Tally) -> Chain:
        settings, num_words = self._state.settings, self._state.counts.shape[1]
        census = Census.of(by_document, by_word, self._placed.lengths, num_words)
        alpha, beta, log_joint = chain.alpha, chain.beta, chain.log_joint
        if settings.learns(self._done):
            alpha, beta = priors.learn_priors(census, alpha, beta)
        if self._done % settings.trace_every == 0:
            log_joint = np.append(log_joint, census.log_joint(alpha, beta))
        return dataclasses.replace(chain, alpha=alpha, beta=beta, log_joint=log_joint)

    def _priors(self, chain: Chain, sweeps: np.ndarray) -> StretchPriors:
        settings = self._state.settings
        mean_count = self._placed.num_tokens / chain.topic_word_sum.size
        betas = priors.warm_beta(chain.beta, sweeps, settings.warm_up, mean_count)
        is_warming = settings.learn_priors and sweeps[-1] <= settings.warm_up
        alpha = priors.warm_alpha(chain.alpha) if is_warming else chain.alpha
        kernel = Priors.of(self._layout, alpha, chain.beta)
        return StretchPriors(kernel, betas.astype(np.float32), np.float32(chain.alpha.sum()))

    def _first_sums(self) -> list[np.ndarray]:
        layout, groups, sums = self._layout, self._layout.shape.groups, []
        for partition, shape, kept in (
            (layout.documents, layout.shape.documents, [c.doc_topic_sum for c in self._chains]),
            (layout.words, layout.shape.words, [c.topic_word_sum.T for c in self._chains]),
        ):
            num_rows = len(layout.numbers) * shape.rows_per_part
            sums.append(np.zeros((len(kept), num_rows, groups.width), np.float32))
            if self._done > self._state.settings.burn_in:
                sums[-1][:, partition.rows(), : groups.num_topics] = _stacked(kept)
        return sums

    def _first_states(self) -> CollapsedState:
        """A lone GPU counts far faster than the host. Elsewhere NumPy spares a compilation."""
        layout, tokens, sweep = self._layout, self._placed.tokens, np.uint32(self._done)
        on_device = not (layout.shape.is_tiled or layout.shape.is_shared)
        if on_device and not sweep and layout.seeds is None:
            return _init(self._state.key, tokens, self._numbers)
        topics = [
            layout.spread(chain.assignments) if sweep else self._first_topics(number)
            for number, chain in zip(self._numbers, self._chains, strict=True)
        ]
        if on_device:
            return _restore(tokens, _stacked(topics), sweep)

        def counted(topics: Any) -> CollapsedState:
            documents, words = layout.count(topics)
            totals = (documents if layout.shape.words_stay else words).column_sums()
            return CollapsedState(topics, documents, words, totals, cast(Any, sweep))

        return _stacked([counted(each) for each in topics])

    def _first_topics(self, number: np.uint32) -> np.ndarray:
        """Those of `collapsed.init`, but for the head starts of seeded topics."""
        layout, num_topics = self._layout, self._state.settings.num_topics
        topics = np.empty(layout.numbers.shape, layout.topic_dtype)
        stream, flat = Stream.of(self._state.key, number), topics.ravel()

        def draw(span: range) -> None:
            slots = np.arange(span.start, span.stop, dtype=np.uint32)
            flat[span.start : span.stop] = stream.first_topics(slots, num_topics)

        on_all_cores(draw, spans(0, len(flat), SLOTS_AT_ONCE))
        if seeds := self._state.seeds:
            starts = seeds.head_starts(self._state.counts, num_topics)
            is_seeded = layout.spread(starts > 0).astype(bool)
            topics[is_seeded] = layout.spread(starts - 1)[is_seeded]
        return topics


def _launch(*arguments: Any, settings: Settings) -> tuple[Running, list[Histogram]]:
    """`program.advance`. In a first fit, the optimiser of the priors loads while XLA compiles."""
    is_full = settings.sampler == "full"
    with ThreadPoolExecutor(1) as pool:
        if settings.learn_priors and not priors.optimiser.cache_info().currsize:
            program.advance.trace(*arguments, is_full=is_full).lower()  # which needs Python
            pool.submit(priors.optimiser, settings.num_topics)
        return program.advance(*arguments, is_full=is_full)


def _alias(array: jax.Array) -> jax.Array:
    shards = [shard.data for shard in array.addressable_shards]
    return jax.make_array_from_single_device_arrays(array.shape, array.sharding, shards)


def _each_chains(tables: Table) -> list[Table]:
    return [dataclasses.replace(tables, packed=packed) for packed in tables.packed]


def _stacked(trees: Sequence[Any]) -> Any:
    """Along a new first axis. One tree alone is not copied."""
    return jax.tree.map(lambda *x: np.stack(x) if x[1:] else np.expand_dims(x[0], 0), *trees)
