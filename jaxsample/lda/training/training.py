"""Train LDA on a matrix of counts: run the chains through their schedule, and keep their results.

The sweeps run on the devices, a stretch at a time. Meanwhile the host shows progress, hears Ctrl-C,
and works out the trace. The devices wait for it only to learn the priors or write a checkpoint.
"""

import dataclasses
import itertools
import operator
from typing import Any

from scipy.sparse import csr_array

from jaxsample.core.bits import host_key
from jaxsample.core.checks import require_count
from jaxsample.lda.training.arguments import MOST_SWEEPS, require_prior, require_room
from jaxsample.lda.training.checkpoint import Progress, Saving
from jaxsample.lda.training.placement import Placement
from jaxsample.lda.training.running import RunningChains
from jaxsample.lda.training.seeds import SeededTopics
from jaxsample.lda.training.state import Chain, Settings, State
from jaxsample.runtime.stretches import stretches
from jaxsample.runtime.workers import in_order


def train(
    key: Any,
    counts: csr_array,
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
    progress, placed = Progress(state, last, saving), Placement(state)
    waiting = [number for number, done in enumerate(progress.sweeps) if done < last]
    for done, level in itertools.groupby(waiting, progress.sweeps.copy().__getitem__):
        for groups in placed.turns(list(level)):
            _run(placed, progress, groups, range(done, last))
    return dataclasses.replace(state, sweep=last, chains=tuple(progress.chains))


def _run(placed: Placement, progress: Progress, groups: list[list[int]], sweeps: range) -> None:
    """Run some groups of chains side by side."""
    running = [
        RunningChains(placed, {number: progress.chains[number] for number in group}, sweeps.start)
        for group in groups
    ]
    pauses = filter(placed.state.settings.tallies, sweeps[1:])
    for stretch in stretches("LDA", sweeps, placed.longest_stretch, pauses):
        advance = operator.methodcaller("advance", stretch.stop)
        list(in_order(advance, running, placed.mesh.local_devices[0]))
        if stretch.stop == sweeps.stop or progress.is_due():
            chains = (group.fetched().items() for group in running)
            progress.record(stretch.stop, dict(itertools.chain(*chains)))
