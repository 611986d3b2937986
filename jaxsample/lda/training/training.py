"""Train LDA on a matrix of counts: run each chain through its schedule, and keep its results.

The sweeps run on the devices, a stretch at a time. Between stretches the host learns the priors,
records the trace, shows progress, hears Ctrl-C and writes checkpoints.
"""

import dataclasses
import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, cast

import jax
import numpy as np
from jax.sharding import Mesh

from jaxsample.core.bits import host_key
from jaxsample.core.checks import require_count
from jaxsample.lda.sampler.blocks import STEPS_PER_SWEEP, lay_out, sweep_work
from jaxsample.lda.sampler.collapsed import (
    CollapsedState,
    Priors,
    chain_seed,
    first_topics,
    init,
    restore,
)
from jaxsample.lda.sampler.layout import on_all_cores
from jaxsample.lda.training import priors, stretches
from jaxsample.lda.training.arguments import MOST_SWEEPS, require_prior, require_room
from jaxsample.lda.training.checkpoint import Progress, Saving
from jaxsample.lda.training.likelihood import Census, Tally
from jaxsample.lda.training.seeds import SeededTopics
from jaxsample.lda.training.state import Chain, Settings, State
from jaxsample.lda.training.stretches import PARTS, RUNNING, Running, Stretch
from jaxsample.runtime.devices import alone, cpu_device, current_device, using
from jaxsample.runtime.shards import fetch, place
from jaxsample.runtime.tiling import current_tiling
from jaxsample.runtime.workers import mesh_for_steps, num_cores, progress_bar, spans
from jaxsample.runtime.xla import compiled, cores_as_devices

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_SLOTS_AT_ONCE = 2**17  # temporaries of this size stay in cache
_CHUNKS_PER_STRETCH = 256  # under a second
_LEAST_ROUND = 1e5  # in table lookups: a core's share of a round must repay the meeting after it

_init, _restore = compiled(init), compiled(restore)


def train(
    key: Any,
    counts: "csr_array",
    settings: Settings,
    alpha: Any,
    beta: float,
    *,
    seeds: SeededTopics | None,
    num_chains: int,
    stop_after: int | None,
    saving: Saving,
) -> State:
    """Start `num_chains` chains on a canonical matrix of documents by words, and run them."""
    key = host_key(key)
    num_chains = require_count("num_chains", num_chains, least=1)
    last = settings.num_sweeps
    if stop_after is not None:
        last = min(last, require_count("stop_after", stop_after, least=1))
    require_room(counts, settings, num_chains)
    alpha = require_prior("alpha", alpha, settings.num_topics)
    chain = Chain.unstarted(counts, alpha, float(require_prior("beta", beta)))
    return _advance(State(settings, key, 0, counts, (chain,) * num_chains, seeds), last, saving)


def resume(state: State, num_sweeps: int | None, saving: Saving) -> State:
    """Run on until `num_sweeps` sweeps are done in all: by default, the number first planned."""
    if num_sweeps is None:
        num_sweeps = max(state.sweep, state.settings.num_sweeps)
    last = require_count(
        "num_sweeps, which includes the sweeps already done,",
        num_sweeps,
        least=state.sweep,
        most=MOST_SWEEPS,
    )
    if last == state.sweep:
        return state
    require_room(state.counts, state.settings, len(state.chains))
    return _advance(state, last, saving)


def _advance(state: State, last: int, saving: Saving) -> State:
    progress, trainer = Progress(state, last, saving), Trainer(state)
    with progress_bar("LDA", sum(last - done for done in progress.sweeps), "sweeps") as bar:
        for number, done in enumerate(progress.sweeps):
            for sweep, running, chain in trainer.run(number, progress.chains[number], done, last):
                bar.update(sweep - done)
                if (done := sweep) == last or progress.is_due():
                    progress.record(number, sweep, trainer.fetched(running, chain))
    return dataclasses.replace(state, sweep=last, chains=tuple(progress.chains))


class Trainer:
    """A corpus on the devices, which its chains use one after another."""

    def __init__(self, state: State) -> None:
        self._state, self._key, self._settings = state, state.key, state.settings
        settings, lengths = state.settings, state.counts @ np.ones(state.counts.shape[1], np.int32)
        self._lengths, self._num_tokens = Tally.of(lengths[:, None]), int(lengths.sum())
        work = sweep_work(self._num_tokens, settings.num_topics)
        self._mesh = _choose_mesh(settings, work)
        with using(alone(self._mesh.local_devices[0])):
            self._layout = lay_out(
                state.counts,
                settings.num_topics,
                num_steps=STEPS_PER_SWEEP if settings.sampler == "stepped" else None,
                seeds=state.seeds and state.seeds.counts,
                num_devices=self._mesh.size,
            )
            affordable = _CHUNKS_PER_STRETCH * current_tiling().chunk_size / work
        self._longest = int(np.clip(affordable, 1, stretches.LONGEST))
        tokens = dataclasses.replace(self._layout.for_kernels(), seeds=None)
        self._tokens = place(self._mesh, tokens, PARTS)

    def run(
        self, number: int, chain: Chain, done: int, last: int
    ) -> Iterator[tuple[int, Running, Chain]]:
        """After each stretch: its last sweep, the chain's arrays, and its priors and trace."""
        if done == last:
            return
        settings, fixed = self._settings, (self._mesh, self._key, np.uint32(number), self._tokens)
        running = self._started(number, chain, done)
        while done < last:
            sweeps = range(done + 1, last + 1)[: self._longest]
            done = next(filter(settings.tallies, sweeps), sweeps[-1])
            stretch = self._stretch(chain, range(sweeps.start, done + 1))
            running, histograms = stretches.advance(
                *fixed, self._layout.seeds, running, stretch, is_full=settings.sampler == "full"
            )
            by_document, by_word = fetch(self._mesh, histograms)  # which waits for the sweeps
            if settings.tallies(done):
                num_words = self._layout.shape.words.num_items
                tallies = Tally.of(*by_document), Tally.of(*by_word), self._lengths
                chain = self._tallied(chain, Census.of(*tallies, num_words), done)
            yield done, running, chain

    def fetched(self, running: Running, chain: Chain) -> Chain:
        """The whole chain on the host, in the caller's order of documents and words."""
        layout, num_topics = self._layout, self._settings.num_topics
        state, get = running.state, functools.partial(fetch, self._mesh)  # one table at a time
        documents, words = layout.documents.rows(), layout.words.rows()
        return dataclasses.replace(
            chain,
            doc_topic_counts=get(state.documents).unpack()[documents, :num_topics],
            topic_word_counts=get(state.words).unpack()[words, :num_topics].T,
            doc_topic_sum=get(running.doc_topic_sum)[documents, :num_topics],
            topic_word_sum=get(running.word_topic_sum)[words, :num_topics].T,
            assignments=layout.collect(get(state.topics)),
        )

    def _started(self, number: int, chain: Chain, done: int) -> Running:
        """The inverse of `fetched`."""
        layout, groups = self._layout, self._layout.shape.groups
        sums = []
        for partition, shape, values in (
            (layout.documents, layout.shape.documents, chain.doc_topic_sum),
            (layout.words, layout.shape.words, chain.topic_word_sum.T),
        ):
            num_rows = len(layout.numbers) * shape.rows_per_part
            sums.append(np.zeros((num_rows, groups.width), np.float32))
            if done > self._settings.burn_in:
                sums[-1][partition.rows(), : groups.num_topics] = values
        running = self._first_state(number, chain, done), *sums
        return Running(*jax.tree.map(self._place, tuple(RUNNING), running))

    def _place(self, spec: Any, arrays: Any) -> Any:
        return place(self._mesh, arrays, spec)

    def _first_state(self, number: int, chain: Chain, done: int) -> CollapsedState:
        """A lone GPU counts far faster than the host. Elsewhere NumPy spares a compilation."""
        layout, sweep = self._layout, np.uint32(done)
        on_device = not (layout.shape.is_tiled or layout.shape.is_shared)
        if on_device and not done and layout.seeds is None:
            return _init(self._key, self._tokens, np.uint32(number))
        topics: Any = layout.spread(chain.assignments) if done else self._first_topics(number)
        if on_device:
            return _restore(self._tokens, topics, sweep)
        documents, words = layout.count(topics)
        totals = min(documents, words, key=lambda table: table.packed.size).column_sums()
        return CollapsedState(topics, documents, words, totals, cast(Any, sweep))

    def _first_topics(self, number: int) -> np.ndarray:
        """Those of `collapsed.init`, but for the head starts of seeded topics."""
        topics = np.empty(self._layout.numbers.shape, self._layout.topic_dtype)
        seed, flat = chain_seed(self._key, number), topics.ravel()

        def draw(span: range) -> None:
            slots = np.arange(span.start, span.stop, dtype=np.uint32)
            flat[span.start : span.stop] = first_topics(seed, slots, self._settings.num_topics)

        on_all_cores(draw, spans(0, len(flat), _SLOTS_AT_ONCE))
        if seeds := self._state.seeds:
            starts = seeds.head_starts(self._state.counts, self._settings.num_topics)
            is_seeded = self._layout.spread(starts > 0).astype(bool)
            topics[is_seeded] = self._layout.spread(starts - 1)[is_seeded]
        return topics

    def _stretch(self, chain: Chain, sweeps: range) -> Stretch:
        settings, mean_count = self._settings, self._num_tokens / chain.topic_word_sum.size
        padded = np.arange(stretches.LONGEST).clip(max=len(sweeps) - 1)
        betas = [priors.warm_beta(chain.beta, n, settings.warm_up, mean_count) for n in sweeps]
        is_warming = settings.learn_priors and sweeps[-1] <= settings.warm_up
        alpha = priors.warm_alpha(chain.alpha) if is_warming else chain.alpha
        return Stretch(
            length=np.int32(len(sweeps)),
            priors=Priors.of(self._layout, alpha, chain.beta),
            betas=np.array(betas, np.float32)[padded],
            is_kept=np.array([settings.keeps(sweep) for sweep in sweeps])[padded],
            alpha_sum=np.float32(chain.alpha.sum()),
        )

    def _tallied(self, chain: Chain, census: Census, sweep: int) -> Chain:
        alpha, beta, log_joint = chain.alpha, chain.beta, chain.log_joint
        if self._settings.learns(sweep):
            alpha, beta = priors.learn_priors(census, alpha, beta)
        if sweep % self._settings.trace_every == 0:
            log_joint = np.append(log_joint, census.log_joint(alpha, beta))
        return dataclasses.replace(chain, alpha=alpha, beta=beta, log_joint=log_joint)


def _choose_mesh(settings: Settings, work: float) -> Mesh:
    if settings.sampler != "stepped":  # one token at a time would starve a GPU
        return alone(cpu_device() if settings.sampler == "exact" else current_device())
    mesh = mesh_for_steps(work / STEPS_PER_SWEEP)
    if mesh.size > 1 or mesh.devices[0].platform != "cpu":
        return mesh
    cores = int(np.clip(np.sqrt(work / _LEAST_ROUND), 1, num_cores()))
    return mesh if cores == 1 else cores_as_devices(1 << cores.bit_length() - 1) or mesh
