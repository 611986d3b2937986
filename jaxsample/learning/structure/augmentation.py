"""Structures from cases with blanks, by data augmentation (Tanner and Wong 1987).

A round draws a graph given the completed cases, and then tables and blanks given that graph. The
arcs' probabilities are averaged over the rounds, so they allow for what the blanks might have been.
That is sound if cells are missing at random, and no case is dropped.
"""

import itertools
from typing import NamedTuple

import numpy as np

from jaxsample.learning.structure.dags import Graph, reachable
from jaxsample.learning.structure.graph_chains import GraphChains, GraphPosterior, agreement
from jaxsample.learning.structure.imputation import CompletedCases, Jump
from jaxsample.learning.structure.problem import StructureProblem
from jaxsample.learning.structure.search import SearchHints, pilot_search, short_search, split_key
from jaxsample.runtime.chains import ChainDriver
from jaxsample.runtime.groups import HostGroups
from jaxsample.runtime.kernel import Kernel
from jaxsample.runtime.thinning import Thinning

_NUM_SEQUENCES = 4
_PILOT_ROUNDS, _FIRST_ROUNDS, _MOST_ROUNDS = 2, 8, 2**7
_ROUNDS_WITH_JUMPS = 2**5
"""An arc that needs jumps is all or nothing in each round, and a few may agree by chance."""
_ROUNDS_WORK = 2**10
"""Rounds times variables, at most, in each sequence on a small table."""
_SMALL_TABLE = 2**14
_SWEEPS_PER_ROUND, _GRAPHS_PER_ROUND = 4, 16
_WANTED_STDERR, _LARGEST_STDERR = 0.02, 0.05


class AugmentedSequence:
    """A Markov chain of graphs and completions. Each round plans and runs chains of its own."""

    def __init__(self, key: np.ndarray, problem: StructureProblem) -> None:
        self._keys = split_key(key)
        self.hints: SearchHints | None = None
        self.completion, self.has_jumped = CompletedCases(next(self._keys), problem), False

    def round(self, jumps: list[Jump]) -> SearchHints:
        """Draw graphs given the completion, and then renew it. Gives what the search found."""
        search = short_search(next(self._keys), self.completion.problem, self.hints)
        self.chains = chains = GraphChains(next(self._keys), search)
        self.draws = chains.draw(chains.starts, Thinning(_GRAPHS_PER_ROUND, _GRAPHS_PER_ROUND, 1))
        self.best = chains.arcs(chains.starts[:, 0])
        graph = drawn = chains.arcs(self.draws[-1, :, 0])
        self.completion.sweep(graph)
        for _ in range(_SWEEPS_PER_ROUND - 1):
            self.completion.sweep(graph)
            for arcs in jumps:
                graph = self.completion.jump(graph, arcs)
                self.has_jumped |= graph is not drawn
        return search.hints()


class _Population(NamedTuple):
    """The sequences pass hints to each other, so they are one group."""

    sequences: list[AugmentedSequence]
    pilot: SearchHints


def _init(
    key: np.ndarray, _: list[Jump], chains: np.ndarray, problem: StructureProblem
) -> _Population:
    subkeys = split_key(key)
    sequences = [AugmentedSequence(next(subkeys), problem) for _ in range(len(chains))]
    return _Population(sequences, pilot_search(next(subkeys), sequences[0].completion.problem))


def _step(_: np.ndarray, jumps: list[Jump], state: _Population) -> tuple[_Population, None]:
    """Short searches miss families, such as parents that only matter together. Offer all to all."""
    found = [sequence.round(jumps) for sequence in state.sequences]
    families = sorted({family for hints in (state.pilot, *found) for family in hints.families})
    for sequence, hints in zip(state.sequences, found, strict=True):
        sequence.hints = hints._replace(families=families)
    return state, None


def _arcs(_: list[Jump], state: _Population) -> list[tuple[np.ndarray, Graph]]:
    """Each sequence's probabilities of the arcs in its last round, and its best graph."""
    return [(each.chains.shares(each.draws), each.best) for each in state.sequences]


def augment(key: np.ndarray, problem: StructureProblem) -> tuple[GraphPosterior, list[np.ndarray]]:
    """The posterior and its best graph's tables, from the later rounds of several sequences."""
    groups = HostGroups(_NUM_SEQUENCES, lanes=_NUM_SEQUENCES, stretch=1)
    driver = ChainDriver(key, Kernel(_init, _step, None), [], groups, problem)
    [(sequences, _)], names = driver.states.values(), problem.domain.names
    affordable = _ROUNDS_WORK / len(names) / (1 + len(problem.weights) / _SMALL_TABLE)
    most, total = problem.effort * min(affordable, _MOST_ROUNDS), _PILOT_ROUNDS
    rounds = []
    while True:
        rounds += [found for _, [[found]] in driver.follow("Filling blanks", total, _arcs)]
        if total >= _FIRST_ROUNDS:
            burn_in = max(_FIRST_ROUNDS // 2, total // 4)
            arcs, bests = np.moveaxis(np.array(rounds[burn_in:]), 2, 0)
            # A sequence's halves may be alike, so only the sequences count as independent.
            halves = np.concatenate([half.mean(axis=0) for half in np.split(arcs, 2)])
            stderrs = halves.std(axis=0, ddof=1) / np.sqrt(_NUM_SEQUENCES)
            is_early = total < _ROUNDS_WITH_JUMPS and any(s.has_jumped for s in sequences)
            # Four times the work halves the errors, and is spent if that may save the verdict.
            limit = most * (4 if 1 < stderrs.max() / _LARGEST_STDERR <= 2 else 1)
            if (stderrs.max() <= _WANTED_STDERR and not is_early) or 2 * total > limit:
                break
        total, driver.plan = 2 * total, _jumps(sequences)
    probabilities, bests = halves.mean(axis=0), np.concatenate(bests) > 0
    links, likely = bests | bests.swapaxes(1, 2), probabilities + probabilities.T
    distances = np.abs(links - likely) + np.abs(bests - probabilities) / 4
    typical = np.rint(1e6 * distances).sum(axis=(1, 2)).argmin()

    summary = f"{_NUM_SEQUENCES} sequences of {total:,} ways to fill the blanks"
    verdict = agreement(summary, stderrs > _LARGEST_STDERR, names)
    tables = sequences[typical % _NUM_SEQUENCES].completion.mean_tables(bests[typical])
    first: AugmentedSequence = sequences[0]
    estimate = first.chains.conclude(first.draws, probabilities, stderrs, verdict)
    return GraphPosterior(*estimate, bests[typical], None), tables


def _jumps(sequences: list[AugmentedSequence]) -> list[Jump]:
    """Each clear dependence, and how best graphs differ: in a connected part, or at one child."""
    found = []
    for sequence in sequences:
        clarity = sequence.chains.dependences(sequence.draws)
        found += list(np.argwhere((clarity > 0.3) & (clarity + clarity.T > 1.1))[:, None])
    for one, other in itertools.combinations(sequences, 2):
        differs = one.best ^ other.best
        parts = np.unique(reachable(differs | differs.T)[differs.any(axis=0)], axis=0)
        children = np.eye(len(differs), dtype=bool)[differs.any(axis=0)]
        found += [np.argwhere(differs & part) for part in (*parts, *children)]
    jumps = dict.fromkeys(tuple(map(tuple, arcs.tolist())) for arcs in found)
    return [arcs for arcs in jumps if any(s.completion.propose(s.best, arcs) for s in sequences)]
