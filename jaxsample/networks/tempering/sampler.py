"""Population annealing of a request, in rounds of blocks until the caller has enough."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float64, Int, UInt

from jaxsample.core import portable
from jaxsample.core.bits import Purpose, derive
from jaxsample.core.errors import BudgetError
from jaxsample.networks.arguments import MOST_STORED_VALUES
from jaxsample.networks.energy.conversion import with_small_tables
from jaxsample.networks.problem import Problem
from jaxsample.networks.request import Request
from jaxsample.networks.starts import with_hidden
from jaxsample.networks.tempering.estimates import BlockEstimates, BlockSums
from jaxsample.networks.tempering.references import classify, find_references, find_witnesses
from jaxsample.networks.tempering.running import Annealer
from jaxsample.networks.tempering.strata import FEWEST_BLOCKS, Strata, stratify
from jaxsample.networks.tempering.target import Target, with_first_causes
from jaxsample.results.estimate import Estimate
from jaxsample.results.estimators import PopulationEstimator
from jaxsample.results.samples import Samples

_DEFAULT_WORK, _WORK_FOR_EVIDENCE = 2 * 10**11, 2 * 10**10
_PATIENCE = 3
"""Populations that still disagree after one such part of the budget are given up."""
_EVIDENCE_ERROR = 0.05
_VALUES_PER_ROUND = 2**25
_MOST_TALLIES, _STEPS_PER_TALLY = 16, 4


class _Survivors(NamedTuple):
    """The particles of one path that count."""

    values: UInt[np.ndarray, "target particle"]
    log_weights: Float64[np.ndarray, " particle"]
    blocks: Int[np.ndarray, " particle"]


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
        problem, states = with_first_causes(net, problem, with_hidden(net, rows))
        self.annealer = Annealer(key, target := Target(problem))
        self._budget = max_draws or int(work / target.work)
        references = find_references(self.annealer, states[target.unknown], complete=complete)
        self._strata = stratify(self.annealer, references, self._budget)

    def rounds(
        self, targets: Int[np.ndarray, " target"], *, retally: bool = True
    ) -> Iterator[tuple[BlockEstimates, list[_Survivors]]]:
        """All the blocks so far, after each round; and without `retally`, their particles."""
        annealer, strata, tallies, done = self.annealer, self._strata, [], 0
        particles: list[_Survivors] = []
        while True:
            width = annealer.size * sum(strata.copies) * len(annealer.target.problem.sizes)
            count = max(FEWEST_BLOCKS, min(done // 4, _VALUES_PER_ROUND // width))
            count, before = 1 << (count.bit_length() - 1), annealer.num_draws
            numbers = range(done, done := done + count)
            tally, new = _run_round(annealer, strata, numbers, targets, retally=retally)
            tallies.append(tally)
            particles += [] if retally else new
            sums = BlockSums(*map(np.concatenate, zip(*tallies, strict=True)))
            blocks = BlockEstimates(strata, sums)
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
        for blocks, parts in self.rounds(np.arange(len(net)), retally=False):
            held = sum(len(part.blocks) for part in parts)
            is_enough = blocks.verdict and held >= count and blocks.ess >= count / 2
            if is_enough or held * len(net) > MOST_STORED_VALUES:
                break
        values, logs, numbers = map(np.hstack, zip(*parts, strict=True))
        weights = portable.normalised(portable.exp(logs - logs.max()))
        estimator = PopulationEstimator(numbers, weights, blocks.verdict)
        values, observed = values.T.astype(net.domain.dtype), self._request.evidence.observed
        return Samples(net.domain, values, frozenset(observed), estimator), min(blocks.ess, held)


def log_evidence(key: np.ndarray, request: Request, seen: np.ndarray | None) -> Estimate:
    """At a modest cost."""
    tempering = Tempering(key, request, None, seen, _WORK_FOR_EVIDENCE)
    for blocks, _ in tempering.rounds(np.empty(0, np.int64), retally=False):
        if blocks.verdict and blocks.log_evidence.stderr <= _EVIDENCE_ERROR:
            break
    return blocks.log_evidence


def _run_round(
    annealer: Annealer, strata: Strata, numbers: range, targets: np.ndarray, *, retally: bool
) -> tuple[BlockSums, list[_Survivors]]:
    """Anneal the numbered blocks of populations along every path, and tally their particles.

    With `retally`, they are tallied again after further steps at the end of their path. Those
    cost little beside the path, and even out the noise within a mode.
    """
    target, count, size = annealer.target, len(numbers), annealer.size
    sizes, kept = target.problem.sizes[targets], []
    runs = list(map(annealer.run, strata.paths, (count * copies for copies in strata.copies)))
    log_units = np.hstack([run.log_totals.reshape(count, -1) for run in runs]).max(axis=1)
    masses = np.zeros((count, len(runs), len(strata.owners)))
    hits, squares = np.zeros((count, sizes.sum())), np.zeros(count)
    for number, run in enumerate(runs):
        per_block = run.families.size // count
        blocks, families = np.arange(count).repeat(per_block), np.zeros(run.families.size)
        logs = run.log_totals.repeat(size) - portable.log(np.array(per_block))
        length = int(np.clip(retally * run.path.num_steps // _STEPS_PER_TALLY, 1, _MOST_TALLIES))
        for values in itertools.islice(run.snapshots, length):
            modes = classify(target, strata.references.scores, values)
            weights = np.exp(logs - log_units[blocks]) / length * target.possible(values)
            np.add.at(masses[:, number], (blocks, modes), weights)
            weights *= strata.owners[modes] == number
            whole = target.completed(derive(annealer.new_key(), Purpose.FORWARD), values)[targets]
            hits += _hits(whole, sizes, weights.reshape(count, -1))
            families += np.bincount(run.families, weights, len(weights))
        squares += np.bincount(blocks, families**2)
        found = whole, logs, blocks + numbers.start
        kept.append(_Survivors(*(part[..., weights > 0] for part in found)))
    return BlockSums(log_units, masses, hits, np.sqrt(squares)), kept


def _hits(
    values: UInt[np.ndarray, "target particle"],
    sizes: Int[np.ndarray, " target"],
    weights: Float64[np.ndarray, "block member"],
) -> Float64[np.ndarray, "block cell"]:
    firsts, parts = (np.cumsum(sizes) - sizes)[:, None], np.split(values, len(weights), axis=1)
    return np.array([
        np.bincount((part + firsts).ravel(), np.tile(own, len(sizes)), sizes.sum())
        for part, own in zip(parts, weights, strict=True)
    ])  # fmt: skip
