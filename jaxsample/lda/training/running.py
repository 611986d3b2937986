"""LDA on the chain driver.

While the devices sweep, the host works out the trace from the histograms of the stretch before.
They wait for it only to learn the priors or to write a checkpoint.
"""

import dataclasses
import functools
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from jaxsample.core.files import PathLike
from jaxsample.lda.sampler.collapsed import Priors
from jaxsample.lda.training import kernel, priors, transfer
from jaxsample.lda.training.checkpoint import Progress
from jaxsample.lda.training.kernel import Histogram, Running, StretchPlan, StretchPriors
from jaxsample.lda.training.likelihood import Census, Tally
from jaxsample.lda.training.placement import Placement
from jaxsample.lda.training.state import Chain, FitState
from jaxsample.runtime.chains import ChainDriver
from jaxsample.runtime.kernel import Kernel
from jaxsample.runtime.shards import fetch


def advance(state: FitState, last: int, checkpoint: PathLike | None, seconds: float) -> FitState:
    """Take every chain to the sweep `last`, as many at a time as there is room for."""
    progress, placed = Progress(state, last, checkpoint, seconds), Placement(state)
    for done in sorted(set(progress.sweeps) - {last}):
        for numbers in placed.turns(np.flatnonzero(np.equal(progress.sweeps, done))):
            _TopicChains(placed, progress, numbers, done).sweep_to(last)
    return dataclasses.replace(state, sweep=last, chains=tuple(progress.chains))


class _TopicChains(ChainDriver):
    """The chains of these `numbers`, which have all made `done` sweeps."""

    def __init__(
        self, placed: Placement, progress: Progress, numbers: np.ndarray, done: int
    ) -> None:
        self._placed, self._progress, self._numbers = placed, progress, numbers.astype(np.uint32)
        self._settings, self._chains = placed.state.settings, [progress.chains[n] for n in numbers]
        self._unread: dict[range, tuple[int, Any]] = {}
        own = _FULL_KERNEL if self._settings.sampler == "full" else KERNEL
        groups = placed.groups(len(numbers))
        super().__init__(placed.state.key, own, placed, groups, self._numbers, self._chains, done)
        self.num_steps = done

    def sweep_to(self, last: int) -> None:
        settings, groups, rest = self._settings, self.groups.spans, range(self.num_steps, last)
        pauses = filter(settings.tallies, rest[1:])
        with ThreadPoolExecutor(1) as pool:
            if settings.learn_priors and not priors.optimiser.cache_info().currsize:
                self.lower(self._plan(groups[0], rest[:1]), kernel.histograms)
                pool.submit(priors.optimiser, settings.num_topics)  # it loads while XLA compiles
            run = self.follow("LDA", last, kernel.histograms, pauses=pauses, replan=self._plan)
            for sweeps, histograms in run:
                for group, own in zip(groups, histograms, strict=True):
                    self._read(group)
                    self._unread[group] = sweeps.stop, own
                if sweeps.stop == last or self._progress.is_due():
                    chains = (chain for group in groups for chain in self._fetched(group))
                    by_number = dict(zip(self._numbers, chains, strict=True))
                    self._progress.record(sweeps.stop, by_number)

    def _plan(self, group: range, sweeps: range) -> StretchPlan:
        placed, settings = self._placed, self._settings
        if settings.learns(sweeps.start):
            self._read(group)
        numbered = np.minimum(sweeps.start + 1 + np.arange(kernel.LONGEST), sweeps.stop)
        return StretchPlan(
            placed.tokens,
            placed.layout.seeds,
            np.uint32(sweeps.start),
            np.array(list(map(settings.keeps, numbered))),
            self._numbers[group],
            transfer.stacked([self._priors(self._chains[place], numbered) for place in group]),
        )

    def _priors(self, chain: Chain, sweeps: np.ndarray) -> StretchPriors:
        settings = self._settings
        mean_count = self._placed.num_tokens / chain.topic_word_sum.size
        betas = priors.warm_beta(chain.beta, sweeps, settings.warm_up, mean_count)
        is_warming = settings.learn_priors and sweeps[-1] <= settings.warm_up
        alpha = priors.warm_alpha(chain.alpha) if is_warming else chain.alpha
        fixed = Priors.of(self._placed.layout, alpha, chain.beta)
        return StretchPriors(fixed, betas.astype(np.float32), np.float32(chain.alpha.sum()))

    def _read(self, group: range) -> None:
        """Wait for a group's last stretch, and bring the priors and the trace up to its end."""
        sweep, histograms = self._unread.pop(group, (0, None))
        if (histograms := fetch(self.groups.mesh, histograms)) and self._settings.tallies(sweep):
            [by_chain] = transfer.unstacked(histograms)
            for place, own in zip(group, transfer.unstacked(by_chain), strict=True):
                self._chains[place] = self._tallied(self._chains[place], sweep, own)

    def _tallied(self, chain: Chain, sweep: int, histograms: list[Histogram]) -> Chain:
        by_document, by_word = (Tally.of(rows.unpack(), times) for rows, times in histograms)
        _, num_words = chain.topic_word_sum.shape
        census = Census.of(by_document, by_word, self._placed.lengths, num_words)
        alpha, beta, log_joint = chain.alpha, chain.beta, chain.log_joint
        if self._settings.learns(sweep):
            alpha, beta = priors.learn_priors(census, alpha, beta)
        if sweep % self._settings.trace_every == 0:
            log_joint = np.append(log_joint, census.log_joint(alpha, beta))
        return dataclasses.replace(chain, alpha=alpha, beta=beta, log_joint=log_joint)

    def _fetched(self, group: range) -> list[Chain]:
        self._read(group)
        chains = self._chains[group.start : group.stop]
        return transfer.fetched(self._placed, self.states[group], chains)


def _init(
    _: Any, placed: Placement, group: np.ndarray, numbers: np.ndarray, chains: Any, done: int
) -> Running:
    return transfer.laid_out(placed, numbers[group], [chains[place] for place in group], done)


KERNEL = Kernel(_init, kernel.step, 0, is_plain=False, short_turns=False)
_FULL_KERNEL = KERNEL._replace(step=functools.partial(kernel.step, is_full=True))
