"""Population annealing of a request, in rounds of blocks until the caller has enough."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Int

from jaxsample.core import portable
from jaxsample.core.errors import BudgetError
from jaxsample.networks.energy.conversion import with_small_tables
from jaxsample.networks.problem import Problem
from jaxsample.networks.request import Request
from jaxsample.networks.starts import with_hidden
from jaxsample.networks.tempering.auxiliary import extended
from jaxsample.networks.tempering.blocks import Blocks, Tally
from jaxsample.networks.tempering.modes import find_modes, find_witnesses
from jaxsample.networks.tempering.rounds import Particles, run_round
from jaxsample.networks.tempering.running import Annealer
from jaxsample.networks.tempering.strata import FEWEST_BLOCKS, stratify
from jaxsample.networks.tempering.target import Target
from jaxsample.results.estimate import Estimate
from jaxsample.results.estimators import Populations
from jaxsample.results.samples import Samples

_DEFAULT_WORK, _WORK_FOR_EVIDENCE = 2 * 10**11, 2 * 10**10
_PATIENCE = 3
"""Populations that still disagree after one such part of the budget are given up."""
_EVIDENCE_ERROR = 0.05
_VALUES_PER_ROUND, _MOST_STORED_VALUES = 2**25, 2**30


class Tempering:
    """`max_draws` counts the sweeps of all particles. `seen` is where any chains have ended."""

    def __init__(
        self,
        key: np.ndarray,
        request: Request,
        max_draws: int | None,
        seen: np.ndarray | None = None,
        work: float = _DEFAULT_WORK,
    ) -> None:
        self._request, net = request, with_small_tables(request.net)
        problem = Problem.of(net, request.evidence, request.targets)
        rows, complete = find_witnesses(key, request, seen)
        problem, states = extended(net, problem, with_hidden(net, rows))
        self.annealer = Annealer(key, target := Target(problem))
        self._budget = max_draws or int(work / target.work)
        modes = find_modes(self.annealer, states[target.unknown], complete=complete)
        self._strata = stratify(self.annealer, modes, self._budget)

    def rounds(
        self, targets: Int[np.ndarray, " target"], *, rests: bool = True
    ) -> Iterator[tuple[Blocks, list[Particles]]]:
        """All the blocks so far, after each round; and without `rests`, their particles."""
        annealer, strata, tallies, done = self.annealer, self._strata, [], 0
        particles: list[Particles] = []
        while True:
            width = annealer.size * sum(strata.copies) * len(annealer.target.problem.sizes)
            count = max(FEWEST_BLOCKS, min(done // 4, _VALUES_PER_ROUND // width))
            count, before = 1 << (count.bit_length() - 1), annealer.num_draws
            numbers = range(done, done := done + count)
            tally, new = run_round(annealer, strata, numbers, targets, rests=rests)
            tallies.append(tally)
            particles += [] if rests else new
            blocks = Blocks(strata, Tally(*map(np.concatenate, zip(*tallies, strict=True))))
            if not blocks.total:
                raise BudgetError(
                    "Annealing found no state of positive probability. The evidence may be "
                    "impossible, or just hard to meet: raise memory_budget, or try another method."
                )
            if annealer.num_draws < self._budget // _PATIENCE and (revised := blocks.revised()):
                strata, tallies, particles, done = revised, [], [], 0
                continue
            yield blocks, particles
            budget = self._budget if blocks.verdict else self._budget // _PATIENCE
            if blocks.doubt or 2 * annealer.num_draws - before > budget:
                return

    def particles(self, count: int) -> tuple[Samples, float]:
        """Enough to resample `count` draws from, if the budget allows; and their worth."""
        net = self._request.net
        for blocks, parts in self.rounds(np.arange(len(net)), rests=False):
            held = sum(len(part.blocks) for part in parts)
            is_enough = blocks.verdict and held >= count and blocks.ess >= count / 2
            if is_enough or held * len(net) > _MOST_STORED_VALUES:
                break
        values, logs, numbers = map(np.hstack, zip(*parts, strict=True))
        weights = portable.normalised(portable.exp(logs - logs.max()))
        estimator = Populations(numbers, weights, blocks.verdict)
        values, observed = values.T.astype(net.domain.dtype), self._request.evidence.observed
        return Samples(net.domain, values, frozenset(observed), estimator), min(blocks.ess, held)


def log_evidence(key: np.ndarray, request: Request, seen: np.ndarray | None) -> Estimate:
    """At a modest cost."""
    tempering = Tempering(key, request, None, seen, _WORK_FOR_EVIDENCE)
    for blocks, _ in tempering.rounds(np.empty(0, np.int64), rests=False):
        if blocks.verdict and blocks.log_evidence.stderr <= _EVIDENCE_ERROR:
            break
    return blocks.log_evidence
