"""Population annealing of a request, in rounds of blocks until the caller has enough."""

import itertools
from collections.abc import Iterator

import numpy as np
from jaxtyping import Int

from jaxsample.core import portable
from jaxsample.core.bits import Purpose, derive
from jaxsample.core.errors import BudgetError
from jaxsample.networks.energy.conversion import with_small_tables
from jaxsample.networks.problem import Problem
from jaxsample.networks.request import Request
from jaxsample.networks.starts import with_hidden
from jaxsample.networks.tempering.blocks import Blocks, Tally
from jaxsample.networks.tempering.modes import classify, find_modes, find_witnesses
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
_MOST_SNAPSHOTS = 16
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
        target = Target(problem := Problem.of(net, request.evidence, request.targets))
        self.annealer, self.budget = Annealer(key, target), max_draws or int(work / target.work)
        rows, complete = find_witnesses(key, request, seen)
        values = with_hidden(net, rows)
        is_whole = target.unknown.max() < len(problem.sizes)
        values = values[target.unknown] if is_whole else values[:1, :0]
        modes = find_modes(self.annealer, values, complete=complete)
        self._strata = stratify(self.annealer, modes, self.budget)

    def rounds(
        self,
        targets: Int[np.ndarray, " target"],
        stored: list[tuple[np.ndarray, ...]] | None = None,
    ) -> Iterator[Blocks]:
        """All the blocks so far, after each round that the budget allows, and at least one.

        The last particles that count go to `stored`: their values, log weights and blocks.
        """
        annealer, tallies, done = self.annealer, [], 0
        width = annealer.size * sum(self._strata.copies) * len(annealer.target.problem.sizes)
        while True:
            count = max(FEWEST_BLOCKS, min(done // 4, _VALUES_PER_ROUND // width))
            count, before = 1 << (count.bit_length() - 1), annealer.num_draws
            tallies.append(self._round(range(done, done := done + count), targets, stored))
            blocks = Blocks(self._strata, Tally(*map(np.concatenate, zip(*tallies, strict=True))))
            if not blocks.total:
                raise BudgetError(
                    "Annealing found no state of positive probability. The evidence may be "
                    "impossible, or just hard to meet: raise memory_budget, or try another method."
                )
            yield blocks
            is_full = stored is not None and done * width > _MOST_STORED_VALUES
            budget = self.budget if blocks.verdict else self.budget // _PATIENCE
            if blocks.doubt or is_full or 2 * annealer.num_draws - before > budget:
                return

    def particles(self, count: int) -> tuple[Samples, float]:
        """Enough to resample `count` draws from, if the budget allows; and their worth."""
        net, stored = self._request.net, []
        for blocks in self.rounds(np.arange(len(net)), stored):
            if blocks.verdict and min(blocks.ess, sum(len(s[1]) for s in stored) / 2) >= count / 2:
                break
        values, logs, numbers = (
            np.concatenate(part, axis=-1) for part in zip(*stored, strict=True)
        )
        weights = portable.normalised(portable.exp(logs - logs.max()))
        estimator = Populations(numbers, weights, blocks.verdict)
        values, observed = values.T.astype(net.domain.dtype), self._request.evidence.observed
        return Samples(net.domain, values, frozenset(observed), estimator), blocks.ess

    def _round(
        self, numbers: range, targets: np.ndarray, stored: list[tuple[np.ndarray, ...]] | None
    ) -> Tally:
        annealer, (modes, paths, copies, owners, _) = self.annealer, self._strata
        target, count, sizes = annealer.target, len(numbers), self._request.net.sizes[targets]
        runs = [annealer.run(path, count * n) for path, n in zip(paths, copies, strict=True)]
        log_units = np.max([run.log_totals.reshape(count, -1).max(axis=1) for run in runs], axis=0)
        masses = np.zeros((count, len(paths), len(owners)))
        hits, squares = np.zeros((count, sizes.sum())), np.zeros(count)
        for number, run in enumerate(runs):
            populations = np.arange(run.families.size) // annealer.size
            blocks, share = populations // copies[number], 1 / (annealer.size * copies[number])
            logs = run.log_totals[populations] + portable.log(np.array(share))
            # Further steps at the end are cheap beside the path, and even out the noise in a mode.
            length = int(
                np.clip(run.path.num_steps // 4, 1, _MOST_SNAPSHOTS * (stored is None) or 1)
            )
            each, counts = np.exp(logs - log_units[blocks]) / length, 0
            for snapshot in itertools.islice(run.snapshots, length):
                values = snapshot.reshape(len(snapshot), -1)
                found, weights = (
                    classify(target, modes.scores, values),
                    each * target.possible(values),
                )
                np.add.at(masses[:, number], (blocks, found), weights)
                weights *= owners[found] == number
                seed = derive(annealer.new_key(), Purpose.FORWARD)
                values, counts = target.completed(seed, values)[targets], counts + weights
                for block, part in enumerate(np.split(np.arange(len(weights)), count)):
                    cells = values[:, part] + (np.cumsum(sizes) - sizes)[:, None]
                    hits[block] += np.bincount(
                        cells.ravel(), np.tile(weights[part], len(cells)), hits.shape[1]
                    )
            families = np.bincount(
                populations * annealer.size + run.families.ravel(), counts, len(blocks)
            )
            squares += np.bincount(blocks, families**2)
            if stored is not None:
                stored.append(
                    tuple(x[..., weights > 0] for x in (values, logs, blocks + numbers.start))
                )
        return Tally(log_units, masses, hits, np.sqrt(squares))


def log_evidence(key: np.ndarray, request: Request, seen: np.ndarray | None) -> Estimate:
    """At a modest cost."""
    tempering = Tempering(key, request, None, seen, _WORK_FOR_EVIDENCE)
    for blocks in tempering.rounds(np.empty(0, np.int64)):
        if blocks.verdict and blocks.log_evidence.stderr <= _EVIDENCE_ERROR:
            break
    return blocks.log_evidence
