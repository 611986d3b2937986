"""Structures from cases with blanks, by data augmentation (Tanner and Wong 1987).

A round draws a graph given the completed cases, and then tables and blanks given that graph. The
arcs' probabilities are averaged over the rounds, so they allow for what the blanks might have been.
That is sound if cells are missing at random, and no case is dropped.
"""

import numpy as np
from jaxtyping import Bool, Float64, Int

from jaxsample.core import portable
from jaxsample.core.bits import Purpose, derive, random_bits
from jaxsample.core.categorical import draw_on_host, to_thresholds
from jaxsample.core.dirichlet import portable_logs
from jaxsample.formats.matching import BLANK
from jaxsample.learning.structure.families import scopes
from jaxsample.learning.structure.problem import Problem
from jaxsample.learning.structure.sampling import GraphChains, Posterior
from jaxsample.learning.structure.search import Lead, keys
from jaxsample.results.estimate import Verdict
from jaxsample.results.mixing import some_names
from jaxsample.runtime.thinning import Thinning
from jaxsample.runtime.workers import progress_bar

_NUM_SEQUENCES, _FIRST_ROUNDS, _MOST_ROUNDS = 4, 8, 2**7
_ROUNDS_WORK = 2**10
"""Rounds times variables, at most, in each sequence on a small table."""
_SMALL_TABLE = 2**14
_SWEEPS_PER_ROUND, _GRAPHS_PER_ROUND = 6, 16
_WANTED_STDERR, _LARGEST_STDERR = 0.015, 0.05
_FITTING_SWEEPS = 2**6


class Completion:
    """The cases with their blanks filled in: a state of a Markov chain."""

    def __init__(
        self, key: np.ndarray, problem: Problem, codes: Int[np.ndarray, "variable case"]
    ) -> None:
        self._problem, self._keys = problem, keys(key)
        self.codes, self._blanks = codes.copy(), [np.flatnonzero(row == BLANK) for row in codes]
        self._lead: Lead | None = None
        for variable, bits in enumerate(self._bits()):  # at first, as if independent
            cells, size = codes[variable], problem.domain.sizes[variable]
            self._fill(variable, bits, np.bincount(cells[cells != BLANK], minlength=size) + 1.0)

    def round(self) -> tuple[Float64[np.ndarray, "parent child"], Bool[np.ndarray, "parent child"]]:
        """The arcs' probabilities and the best graph, given the completion that it then renews."""
        search = self._problem.follow(next(self._keys), self.codes, self._lead)
        self.chains = chains = GraphChains(next(self._keys), search)
        self.draws = chains.draw(chains.starts, Thinning(_GRAPHS_PER_ROUND, _GRAPHS_PER_ROUND, 1))
        self._lead, graph = search.lead(), chains.arcs(self.draws[-1, :, 0])
        for _ in range(_SWEEPS_PER_ROUND):
            self.sweep(graph)
        return chains.shares(self.draws), chains.arcs(chains.starts[:, 0])

    def sweep(self, graph: Bool[np.ndarray, "parent child"]) -> list[np.ndarray]:
        """Draw tables, and then each blank given the rest of its case. Gives the tables' counts."""
        counts, families = self._problem.counts(self.codes, graph), scopes(graph)
        drawn = portable_logs(
            derive(next(self._keys), Purpose.GENERATE), np.concatenate(counts, None)
        )
        logs = []
        for table, flat in zip(counts, _split(drawn, [each.size for each in counts]), strict=True):
            rows = flat.reshape(table.shape)
            rows -= rows.max(axis=-1, keepdims=True)
            logs.append(rows - portable.log(np.cumsum(portable.exp(rows), axis=-1)[..., -1:]))
        for variable, bits in enumerate(self._bits()):
            if len(cases := self._blanks[variable]):
                total = np.zeros((len(cases), self._problem.domain.sizes[variable]))
                for child in [variable, *np.flatnonzero(graph[variable]).tolist()]:
                    table = np.moveaxis(logs[child], families[child].index(variable), -1)
                    total += table[
                        tuple(self.codes[v, cases] for v in families[child] if v != variable)
                    ]
                self._fill(variable, bits, portable.exp(total - total.max(axis=1)[:, None]))
        return counts

    def mean_tables(self, graph: Bool[np.ndarray, "parent child"]) -> list[np.ndarray]:
        """The posterior mean of a graph's tables, over the blanks."""
        for _ in range(_FITTING_SWEEPS // 4):
            totals = [0 * counts for counts in self.sweep(graph)]
        for _ in range(_FITTING_SWEEPS):
            for total, counts in zip(totals, self.sweep(graph), strict=True):
                total += portable.normalised(counts)
        return totals

    def _bits(self) -> list[np.ndarray]:
        """Fresh bits for each blank of each variable."""
        seed, sizes = derive(next(self._keys), Purpose.CASE), list(map(len, self._blanks))
        return _split(random_bits(seed, np.arange(sum(sizes), dtype="u4"), np.uint32(0)), sizes)

    def _fill(self, variable: int, bits: np.ndarray, weights: np.ndarray) -> None:
        self.codes[variable, self._blanks[variable]] = draw_on_host(bits, to_thresholds(weights))


def _split(flat: np.ndarray, sizes: list[int]) -> list[np.ndarray]:
    return np.split(flat, np.cumsum(sizes)[:-1])


def augment(
    key: np.ndarray, problem: Problem, codes: Int[np.ndarray, "variable case"]
) -> tuple[Posterior, list[np.ndarray]]:
    """The posterior and its best graph's tables, from the later half of several sequences."""
    subkeys, names = keys(key), problem.domain.names
    completions = [Completion(next(subkeys), problem, codes) for _ in range(_NUM_SEQUENCES)]
    affordable = _ROUNDS_WORK / len(names) / (1 + codes.shape[1] / _SMALL_TABLE)
    most, done, total = problem.effort * min(affordable, _MOST_ROUNDS), 0, _FIRST_ROUNDS
    with progress_bar("Filling blanks", None, "rounds") as bar:
        while True:
            rounds = []
            for _ in range(done, total):
                rounds.append([completion.round() for completion in completions])
                bar.update()
            kept = np.array(rounds[-(total // 2) :])
            arcs, bests = kept[:, :, 0], kept[:, :, 1].reshape(-1, len(names), len(names)) > 0
            # A sequence's halves may be alike, so only the sequences count as independent.
            halves = np.concatenate([half.mean(axis=0) for half in np.split(arcs, 2)])
            stderrs = halves.std(axis=0, ddof=1) / np.sqrt(_NUM_SEQUENCES)
            if stderrs.max() <= _WANTED_STDERR or 2 * total > most:
                break
            done, total = total, 2 * total
    probabilities = halves.mean(axis=0)
    links, likely = bests | bests.swapaxes(1, 2), probabilities + probabilities.T
    distances = np.abs(links - likely) + np.abs(bests - probabilities) / 4
    typical = np.rint(1e6 * distances).sum(axis=(1, 2)).argmin()

    chains, draws = completions[0].chains, completions[0].draws
    summary = f"{_NUM_SEQUENCES} sequences of {total:,} ways to fill the blanks"
    unsure = [f"{names[p]} -> {names[c]}" for p, c in np.argwhere(stderrs > _LARGEST_STDERR)]
    doubt = (
        f"{summary} disagree on {some_names(unsure)}. Raise effort."
        if unsure
        else chains.doubt(draws, names)
    )
    verdict = Verdict(not doubt, doubt or f"{summary} agree.")
    tables = completions[typical % _NUM_SEQUENCES].mean_tables(bests[typical])
    return Posterior(
        *chains.ranked(draws, probabilities, stderrs), bests[typical], None, verdict
    ), tables
