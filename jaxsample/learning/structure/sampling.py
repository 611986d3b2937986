"""Run chains of graphs from the best that a search has found, and judge them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jax import Array
from jaxtyping import Bool, Float64, Int

from jaxsample.learning.structure import graphs
from jaxsample.learning.structure.families import ParentSets
from jaxsample.learning.structure.scores import BIT, NAT, Score
from jaxsample.learning.structure.search import NUM_CHAINS, Search, keys, start_chains
from jaxsample.results.estimate import Verdict
from jaxsample.results.mixing import Mixing, SweepTraits, some_names
from jaxsample.runtime.thinning import Thinning

_NUM_DRAWS = 2**7
_WANTED_STDERR = 0.01
_SAMPLING_WORK = 2e7
"""Sets weighed by each chain, at most. That takes a core about ten seconds."""
_SHORTLISTED, _SHORTEST_LIST = 0.999, 32
_FEWEST_STARTS, _NEGLIGIBLE = 8, 12 * BIT
_COOLING = 2, 4, 8, 2**10
_REHEATING = 0.2, 0.25, 0.3, 0.4, 0.5, 0.7, 1, *_COOLING
"""Graphs can leave by one step what orders cannot, so the starts are annealed as graphs too."""
_SWEEPS_PER_STAGE = 24
_NOTABLE_GAP = 0.2
"""Chains that all come this close on an arc agree on it, however slowly they move."""
_MOST_UNEXPLORED = 0.3
_UNSEEN = 2**-10
"""An arc that no chain drew is not impossible. So this share of each probability, which is less
than the chains can resolve, goes by the search's warmer orders, and ranks such arcs."""


class Posterior(NamedTuple):
    """What is known of the posterior over graphs."""

    probabilities: Float64[np.ndarray, "parent child"]
    stderrs: Float64[np.ndarray, "parent child"]
    best: Bool[np.ndarray, "parent child"]
    score: float | None
    verdict: Verdict


class GraphChains:
    """Chains over each variable's likely sets of parents. A graph is a number of a set for each."""

    def __init__(self, key: np.ndarray, search: Search, reheats: int = 0) -> None:
        self._search, self._keys = search, keys(key)
        self._arcs = search.families.arcs(search.rankings)
        self._sets: list[ParentSets] = []
        self._rows, starts = [], []
        for sets, ranking in zip(search.families.sets, search.rankings, strict=True):
            length = max(len(ranking.likeliest(_SHORTLISTED)), _SHORTEST_LIST)
            likely = ranking.likeliest(np.inf)[: min(length, graphs.MOST_SETS - NUM_CHAINS)]
            rows = np.union1d(likely, ranking.best[:NUM_CHAINS])
            self._sets.append(sets.take(rows))
            self._rows.append(rows)
            starts.append(np.searchsorted(rows, ranking.best[:NUM_CHAINS]))
        found = np.array(starts)
        for _ in range(reheats):
            found = self._improved(found, self._anneal(self._worthy(found), _REHEATING))
        self.starts = self._worthy(found)
        plan = graphs.plan_graphs(self._sets, self._arcs)
        self._chains = start_chains(next(self._keys), graphs.KERNEL, plan, _by_chain(self.starts))

    def draw(self, num_draws: int, burn_in: int, thin: int) -> Int[np.ndarray, "draw child chain"]:
        """More sweeps of all the chains."""
        thinning = Thinning(num_draws, self._chains.num_steps + burn_in, thin)
        return self._chains.run(thinning, keep=_chosen).kept

    def sample(self, names: Sequence[str], effort: float) -> Posterior:
        """While the chains disagree, all their sweeps so far become burn-in, and they go on."""
        work = sum(len(sets.scores) + len(names) // 2 for sets in self._sets)
        thin, draws = 1, self.draw(_NUM_DRAWS, _NUM_DRAWS // 2, 1)
        while True:
            halves = np.stack([self.count_arcs(half) for half in np.split(draws, 2)])
            stderrs, verdict = _judge(halves, len(draws) // 2, names)
            is_done = verdict and stderrs.max() <= _WANTED_STDERR
            if is_done or 4 * thin * _NUM_DRAWS * work > effort * _SAMPLING_WORK:
                break
            thin *= 2
            draws = self.draw(_NUM_DRAWS * min(thin, 4), 0, max(1, thin // 4))
        probabilities = self.probabilities(draws)
        if verdict and (doubt := self.doubt(draws, names)):
            verdict = Verdict(False, doubt)
        return Posterior(probabilities, stderrs, *self._climb(draws), verdict)

    def probabilities(self, draws: np.ndarray) -> Float64[np.ndarray, "parent child"]:
        shares = self.count_arcs(draws).sum(axis=-1) / (len(draws) * NUM_CHAINS)
        return shares + _UNSEEN * (self._arcs - shares)

    def arcs(self, graph: Int[np.ndarray, " child"]) -> Bool[np.ndarray, "parent child"]:
        return self.count_arcs(graph[None, :, None])[..., 0] > 0

    def count_arcs(
        self, draws: Int[np.ndarray, "draw child chain"]
    ) -> Int[np.ndarray, "parent child chain"]:
        count, num_chains = draws.shape[1:]
        counts = np.empty((count, count, num_chains), np.int32)
        for child, sets in enumerate(self._sets):
            cells = sets.parents[draws[:, child]].astype(int) * num_chains
            cells += np.arange(num_chains)[:, None]
            found = np.bincount(cells.ravel(), minlength=(count + 1) * num_chains)
            counts[:, child] = found.reshape(-1, num_chains)[:count]
        return counts

    def doubt(self, draws: np.ndarray, names: Sequence[str]) -> str:
        """Why the sets on offer may lack much of the posterior, if they may."""
        families, unexplored = self._search.families, []
        for child, (rows, ranking) in enumerate(
            zip(self._rows, self._search.rankings, strict=True)
        ):
            drawn = np.bincount(rows[draws[:, child]].ravel()) / draws[:, child].size
            gaps = families.gaps(child, ranking._replace(shares=drawn))
            unlisted = 1 - ranking.shares[rows].sum()
            if unlisted + sum(share for share, _ in gaps) > _MOST_UNEXPLORED:
                unexplored.append(names[child])
        return (
            f"Too many sets of parents are plausible for {some_names(unexplored)} to score them "
            "all, so the probabilities of weak arcs may be too low. Lower max_parents."
        ) * bool(unexplored)

    def _climb(self, draws: np.ndarray) -> tuple[Bool[np.ndarray, "parent child"], float]:
        """The best graph among the starts and the draws, and what cold chains reach from them."""
        found = self._improved(self.starts, draws)
        for starts in found, draws[-1]:
            found = self._improved(found, self._anneal(starts, _COOLING))
        scores = self._scores(found)
        return self.arcs(found[:, scores.argmax()]), float(scores.max() / NAT)

    def _anneal(self, starts: np.ndarray, schedule: Sequence[float]) -> np.ndarray:
        """The draws of the last stage, of chains that go through these sharpnesses."""
        draws = starts[None]
        for sharpness in schedule:
            plan = graphs.plan_graphs(self._sets, self._arcs, sharpness)
            chains = start_chains(next(self._keys), graphs.KERNEL, plan, _by_chain(draws[-1]))
            draws = chains.run(Thinning(_SWEEPS_PER_STAGE, 0, 1), keep=_chosen).kept
        return draws

    def _improved(self, found: np.ndarray, draws: np.ndarray) -> Int[np.ndarray, "child chain"]:
        """For each chain, the best of a graph and of some draws."""
        met = np.concatenate([found[None], draws])
        return met[self._scores(met).argmax(axis=0), :, np.arange(NUM_CHAINS)].T

    def _worthy(self, found: np.ndarray) -> Int[np.ndarray, "child chain"]:
        """A start for each chain. One far below the best would only spoil the average.

        Several are kept in any case: if few searches came near the best, their chains disagree.
        """
        scores = self._scores(found)
        count = max(_FEWEST_STARTS, int((scores > scores.max() - _NEGLIGIBLE).sum()))
        return found[:, np.resize(np.argsort(-scores, kind="stable")[:count], NUM_CHAINS)]

    def _scores(self, found: Int[np.ndarray, "... child chain"]) -> Score:
        return np.sum([sets.scores[found[..., v, :]] for v, sets in enumerate(self._sets)], axis=0)


def _judge(
    halves: Int[np.ndarray, "2 parent child chain"], length: int, names: Sequence[str]
) -> tuple[Float64[np.ndarray, "parent child"], Verdict]:
    """Each arc's standard error, and whether the chains agree."""
    means = halves.sum(axis=0) / (2 * length)
    stderrs = means.std(axis=-1, ddof=1) / np.sqrt(NUM_CHAINS)
    gaps = np.abs(means - means.mean(axis=-1, keepdims=True)).max(axis=-1)
    parents, children = np.nonzero(gaps > _NOTABLE_GAP)
    if len(parents):
        present = halves[:, parents, children]
        indicators = np.stack([present, length - present], axis=2).reshape(2, -1, NUM_CHAINS)
        mixing = Mixing(indicators, length, np.full(len(parents), 2), np.zeros(len(parents), bool))
        arcs = [f"{names[p]} -> {names[c]}" for p, c in np.transpose([parents, children])]
        if not (verdict := mixing.verdict(arcs, SweepTraits())):
            return stderrs, Verdict(False, f"{verdict} A higher effort makes them longer.")
    return stderrs, Verdict(True, f"{NUM_CHAINS} chains of {2 * length:,} graphs agree.")


def _by_chain(graphs: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(graphs.T, np.int32)


def _chosen(_: graphs.GraphPlan, state: graphs.GraphState) -> Array:
    return state.chosen
