"""Run chains of graphs from the best that a search has found, and judge them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jax import Array
from jaxtyping import Float64, Int

from jaxsample.core.display import some_names
from jaxsample.learning.structure import graphs
from jaxsample.learning.structure.dags import Graph
from jaxsample.learning.structure.dependence import dependences
from jaxsample.learning.structure.scores import BIT, NAT, Score
from jaxsample.learning.structure.search import NUM_CHAINS, Search, split_key, start_chains
from jaxsample.learning.structure.shortlist import Shortlist
from jaxsample.results.estimate import Verdict
from jaxsample.runtime.thinning import Thinning

_NUM_DRAWS, _MOST_DRAWS = 2**7, 2**9
_WANTED_STDERR, _LARGEST_STDERR = 0.01, 0.025
_REFINING_WORK, _SAMPLING_WORK = 5e6, 8e7
"""Groups weighed by each chain: to lower the errors, and to agree. A core does 5e6 in a second."""
_FEWEST_STARTS, _NEGLIGIBLE = 8, 12 * BIT
_COOLING = 2, 4, 8, 2**10
_REHEATING = 0.2, 0.25, 0.3, 0.4, 0.5, 0.7, 1, *_COOLING
"""Graphs can leave by one step what orders cannot, so the starts are annealed as graphs too."""
_SWEEPS_PER_STAGE = 24
_LASTING, _NOTABLE = 0.4, 0.002
"""Chains are stuck apart on an arc if their two halves have this correlation and covariance. The
latter is that of one chain that is 0.36 from the others, or of two camps that are 0.09 apart."""
_MOST_UNEXPLORED = 0.3
_RANKING_SHARE, _GRAPHS_TESTED = 2**-7, 8
"""At most this much of a probability goes by `dependences` and by the search's warmer orders."""


class GraphPosterior(NamedTuple):
    """What is known of the posterior over graphs."""

    probabilities: Float64[np.ndarray, "parent child"]
    stderrs: Float64[np.ndarray, "parent child"]
    verdict: Verdict
    best: Graph
    score: float | None


def sample_graphs(key: np.ndarray, search: Search) -> GraphPosterior:
    """The posterior, and the best graph by BDeu alone. This uses up the search."""
    subkeys = split_key(key)
    chains = GraphChains(next(subkeys), search, reheat=True)
    draws, stderrs, verdict = chains.converge()
    estimate = chains.conclude(draws, chains.shares(draws), stderrs, verdict)
    if search.families.arc_cost:
        search.drop_prior()
        chains = GraphChains(next(subkeys), search, reheat=True)
        draws = chains.starts[None]
    return GraphPosterior(*estimate, *chains.climb(draws))


class GraphChains:
    """Chains over a shortlist of sets of parents, which start from a search's best graphs."""

    def __init__(self, key: np.ndarray, search: Search, *, reheat: bool = False) -> None:
        self._search, self._keys, self._shortlist = search, split_key(key), Shortlist(search)
        self._names, found = search.problem.domain.names, self._shortlist.starts
        if reheat:
            found = self._improved(found, self._anneal(self._worthy(found), _REHEATING))
        self.starts = self._worthy(found)

    def draw(
        self, starts: np.ndarray, thinning: Thinning, sharpness: float = 1, focus: Any = None
    ) -> Int[np.ndarray, "draw child chain"]:
        """Both `sharpness` and `focus` are as for `Shortlist.plan`."""
        plan = self._shortlist.plan(sharpness, focus)
        chains = start_chains(next(self._keys), graphs.KERNEL, plan, starts.T.astype("i4", "C"))
        return chains.run(thinning, keep=_chosen).kept

    def converge(self) -> tuple[np.ndarray, np.ndarray, Verdict]:
        """While the chains disagree, they go on for twice as long, with more moves where they do.

        All their sweeps so far then become burn-in.
        """
        names, effort = self._names, self._search.problem.effort
        work = self._shortlist.num_groups + len(names) * (len(names) + 2**6)
        sweeps, focus = _NUM_DRAWS, np.zeros((len(names), len(names)))
        draws = self.draw(self.starts, Thinning(sweeps, sweeps // 2, 1))
        while True:
            halves = np.stack([self.count_arcs(half) for half in np.split(draws, 2)])
            stderrs, verdict = _judge(halves, len(draws) // 2, names)
            is_done = verdict and stderrs.max() <= _WANTED_STDERR
            most = effort * (_REFINING_WORK if verdict else _SAMPLING_WORK)
            if is_done or 4 * sweeps * work > most:
                return draws, stderrs, verdict
            sweeps, variances = 2 * sweeps, sweeps * stderrs * stderrs
            focus = focus / 2 + variances * variances
            count = min(sweeps, _MOST_DRAWS)
            draws = self.draw(draws[-1], Thinning(count, 0, sweeps // count), focus=focus)

    def shares(self, draws: np.ndarray) -> Float64[np.ndarray, "parent child"]:
        return self.count_arcs(draws).sum(axis=-1) / (len(draws) * NUM_CHAINS)

    def dependences(self, draws: np.ndarray) -> Float64[np.ndarray, "parent child"]:
        tested = np.stack([self.arcs(graph) for graph in draws[-1].T[:_GRAPHS_TESTED]])
        return dependences(self._search.families.counter, tested)

    def conclude(
        self, draws: np.ndarray, shares: np.ndarray, stderrs: np.ndarray, verdict: Verdict
    ) -> tuple[np.ndarray, np.ndarray, Verdict]:
        """Probabilities, raised a little to rank the rare arcs, and errors that allow for that.

        Chains that agree are still doubted if the sets on offer may lack much of the posterior.
        """
        if verdict and (unexplored := self._unexplored(draws)):
            verdict = Verdict(
                False,
                f"Too many sets of parents are plausible for {some_names(unexplored)} to score "
                "them all, so the probabilities of weak arcs may be too low. Lower max_parents.",
            )
        hints = (2 * self.dependences(draws) + self._shortlist.arcs) / 3
        room = self._search.problem.constraints.allowed * (1 - shares - shares.T / 2)
        rises = _RANKING_SHARE * room * hints
        return shares + rises, np.sqrt(stderrs * stderrs + rises * rises), verdict

    def arcs(self, graph: Int[np.ndarray, " child"]) -> Graph:
        return self.count_arcs(graph[None, :, None])[..., 0] > 0

    def count_arcs(
        self, draws: Int[np.ndarray, "draw child chain"]
    ) -> Int[np.ndarray, "parent child chain"]:
        count, num_chains = draws.shape[1:]
        counts = np.empty((count, count, num_chains), np.int32)
        for child in range(count):
            cells = self._shortlist.sets.parents[draws[:, child]].astype(int) * num_chains
            cells += np.arange(num_chains)[:, None]
            found = np.bincount(cells.ravel(), minlength=(count + 1) * num_chains)
            counts[:, child] = found.reshape(-1, num_chains)[:count]
        return counts

    def climb(self, draws: np.ndarray) -> tuple[Graph, float]:
        """The best graph among the starts and the draws, and what cold chains reach from them."""
        found = self._improved(self.starts, draws)
        for starts in found, draws[-1]:
            found = self._improved(found, self._anneal(starts, _COOLING))
        scores = self._scores(found)
        return self.arcs(found[:, scores.argmax()]), float(scores.max() / NAT)

    def _unexplored(self, draws: np.ndarray) -> list[str]:
        """The variables that often drew sets whose neighbours were never scored."""
        families, unexplored = self._search.families, []
        for child, ranking in enumerate(self._search.rankings):
            drawn = np.bincount(self._shortlist.rows[draws[:, child]].ravel()) / draws[:, 0].size
            gaps = families.gaps(child, ranking._replace(shares=drawn))
            if sum(share for share, _ in gaps) > _MOST_UNEXPLORED:
                unexplored.append(self._names[child])
        return unexplored

    def _anneal(self, starts: np.ndarray, schedule: Sequence[float]) -> np.ndarray:
        """The draws of the last stage, of chains that go through these sharpnesses."""
        draws = starts[None]
        for sharpness in schedule:
            draws = self.draw(draws[-1], Thinning(_SWEEPS_PER_STAGE, 0, 1), sharpness)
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
        return self._shortlist.sets.scores[found].sum(axis=-2)


def agreement(summary: str, unsure: Graph, names: Sequence[str]) -> Verdict:
    """The verdict on the chains that `summary` describes, which disagree on the `unsure` arcs."""
    if arcs := [f"{names[parent]} -> {names[child]}" for parent, child in np.argwhere(unsure)]:
        return Verdict(False, f"{summary} disagree on {some_names(arcs)}. Raise effort.")
    return Verdict(True, f"{summary} agree.")


def _judge(
    halves: Int[np.ndarray, "2 parent child chain"], length: int, names: Sequence[str]
) -> tuple[Float64[np.ndarray, "parent child"], Verdict]:
    """Each arc's standard error, and whether the chains have forgotten where they were.

    Among so many chains, R-hat would object to arcs that are slow but well enough estimated.
    """

    def covariance(x: np.ndarray, y: np.ndarray) -> Float64[np.ndarray, "parent child"]:
        products = NUM_CHAINS * (x * y).sum(axis=-1) - x.sum(axis=-1) * y.sum(axis=-1)
        return products / (NUM_CHAINS * (NUM_CHAINS - 1) * length**2)

    first, second = halves
    lasting = covariance(first, second)
    within = covariance(first, first) + covariance(second, second)
    stderrs = np.sqrt((within + 2 * lasting).clip(0) / (4 * NUM_CHAINS))
    is_stuck = lasting > np.maximum(_NOTABLE, _LASTING * within / 2)
    summary = f"{NUM_CHAINS} chains of {2 * length:,} graphs"
    return stderrs, agreement(summary, is_stuck | (stderrs > _LARGEST_STDERR), names)


def _chosen(_: graphs.GraphPlan, state: graphs.GraphState) -> Array:
    return state.chosen
