"""Cases with their blanks filled in, and the moves that renew them given a graph."""

import math
from typing import NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Int

from jaxsample.core import portable
from jaxsample.core.bits import Purpose, derive, host_uniforms, random_bits
from jaxsample.core.categorical import draw_on_host, to_thresholds
from jaxsample.core.dirichlet import portable_logs
from jaxsample.core.portable import Floats
from jaxsample.formats.matching import BLANK
from jaxsample.learning.structure.dags import Graph, scope
from jaxsample.learning.structure.problem import StructureProblem
from jaxsample.learning.structure.scores import log_evidence
from jaxsample.learning.structure.search import split_key

Rows: TypeAlias = Int[np.ndarray, " case"]
Jump: TypeAlias = tuple[tuple[int, int], ...]
"""Arcs, as (parent, child)."""

_FITTING_SWEEPS = 2**6
_HOPELESS_NATS = 30
"""A jump is not tried between graphs that the cases without blanks tell so far apart."""


class JumpProposal(NamedTuple):
    graph: Graph
    children: list[int]
    """Those with new parents."""
    summed: dict[int, Rows]
    """The blanks to sum out, of which a case has at most one."""
    counts: list[Floats]
    """The posterior of the children's tables, given the other cases."""
    gain: float
    """In log posterior probability, given those cases."""


class CompletedCases:
    """The state of a Markov chain: the `codes` of the cases, and the logs of a graph's tables."""

    def __init__(self, key: np.ndarray, problem: StructureProblem) -> None:
        self.codes, self._keys = problem.codes.copy(), split_key(key)
        self.problem = problem._replace(codes=self.codes)
        """With the blanks as they are filled now."""
        self._blanks = [np.flatnonzero(row == BLANK) for row in problem.codes]
        self._logs: dict[int, Floats] = {}
        for variable, bits in enumerate(self._bits()):  # at first, as if independent
            cells, size = problem.codes[variable], problem.domain.sizes[variable]
            counts = np.bincount(cells[cells != BLANK], minlength=size) + 1.0
            self.codes[variable, self._blanks[variable]] = draw_on_host(bits, to_thresholds(counts))

    def sweep(self, graph: Graph) -> list[Floats]:
        """Draw tables, and then each blank given the rest of its case. Gives the tables' counts."""
        counts = self.problem.posterior_counts(graph)
        self._logs = dict(enumerate(self._draw_tables(counts)))
        self._fill(graph, dict(enumerate(self._blanks)))
        return counts

    def propose(self, graph: Graph, arcs: Jump) -> JumpProposal | None:
        """To add or drop all these arcs, unless that is ruled out, needless or hopeless."""
        (parents, ends), problem, other = zip(*arcs, strict=True), self.problem, graph.copy()
        other[parents, ends] ^= True
        children, summed, is_whole = sorted(set(ends)), {}, np.ones(len(problem.weights), bool)
        for variable in dict.fromkeys([*children, *parents]):
            summed[variable] = self._blanks[variable][is_whole[self._blanks[variable]]]
            is_whole[summed[variable]] = False
        if is_whole.all() or not problem.permits(other):
            return None
        old, new = (problem.posterior_counts(each, children, is_whole) for each in (graph, other))
        gain = log_evidence(new, problem.ess) - log_evidence(old, problem.ess)
        gain += (int(other.sum()) - int(graph.sum())) * problem.log_odds
        is_hopeful = abs(gain) < _HOPELESS_NATS
        return JumpProposal(other, children, summed, new, gain) if is_hopeful else None

    def jump(self, graph: Graph, arcs: Jump) -> Graph:
        """A reversible jump (Green 1995), which must follow a sweep.

        Blanks that were drawn under a graph vouch for it, often by many nats. So one blank at an
        end of the arcs is summed out of each case. The new tables come from the other cases.
        """
        if not (proposal := self.propose(graph, arcs)):
            return graph
        other, children, summed, counts, gain = proposal
        logs = self._logs | dict(zip(children, self._draw_tables(counts), strict=True))
        gain += self._log_likelihood(other, logs, children, summed)
        gain -= self._log_likelihood(graph, self._logs, children, summed)
        if gain < portable.log(host_uniforms(derive(next(self._keys), Purpose.ACCEPT), 0, ())):
            return graph
        self._logs = logs
        self._fill(other, summed)
        return other

    def mean_tables(self, graph: Graph) -> list[Floats]:
        """The posterior mean of a graph's tables, over the blanks."""
        for _ in range(_FITTING_SWEEPS // 4):
            totals = [0 * counts for counts in self.sweep(graph)]
        for _ in range(_FITTING_SWEEPS):
            for total, counts in zip(totals, self.sweep(graph), strict=True):
                total += portable.normalised(counts)
        return totals

    def _draw_tables(self, counts: list[Floats]) -> list[Floats]:
        seed = derive(next(self._keys), Purpose.GENERATE)
        flat = _split(portable_logs(seed, range(1), np.concatenate(counts, None))[0], counts)
        return [_normalised(logs.reshape(c.shape)) for logs, c in zip(flat, counts, strict=True)]

    def _conditional(
        self, graph: Graph, logs: dict[int, Floats], variable: int, cases: Rows
    ) -> Floats:
        """For each case, the log weight of each state given its other cells. The largest is 0."""
        total = np.zeros((len(cases), self.problem.domain.sizes[variable]))
        for child in [variable, *np.flatnonzero(graph[variable]).tolist()]:
            family = scope(graph, child)
            table = np.moveaxis(logs[child], family.index(variable), -1)
            total += table[tuple(self.codes[v, cases] for v in family if v != variable)]
        return total - total.max(axis=1, keepdims=True)

    def _log_likelihood(
        self, graph: Graph, logs: dict[int, Floats], children: list[int], summed: dict[int, Rows]
    ) -> float:
        """Of the cases with a variable summed out, less the factors of other children."""
        terms = []
        for variable, cases in summed.items():
            conditional = _normalised(self._conditional(graph, logs, variable, cases))
            terms.append(-conditional[np.arange(len(cases)), self.codes[variable, cases]])
            terms += [
                logs[c][tuple(self.codes[v, cases] for v in scope(graph, c))] for c in children
            ]
        return math.fsum(np.concatenate(terms).tolist())

    def _fill(self, graph: Graph, blanks: dict[int, Rows]) -> None:
        bits = self._bits()
        for variable, cases in blanks.items():
            if len(cases):
                weights = portable.exp(self._conditional(graph, self._logs, variable, cases))
                own = bits[variable][: len(cases)]
                self.codes[variable, cases] = draw_on_host(own, to_thresholds(weights))

    def _bits(self) -> list[np.ndarray]:
        """Fresh bits for each blank of each variable."""
        seed, count = derive(next(self._keys), Purpose.CASE), sum(map(len, self._blanks))
        return _split(random_bits(seed, np.arange(count, dtype="u4"), np.uint32(0)), self._blanks)


def _split(flat: np.ndarray, like: list[np.ndarray]) -> list[np.ndarray]:
    return np.split(flat, np.cumsum([each.size for each in like])[:-1])


def _normalised(logs: Floats) -> Floats:
    logs = logs - logs.max(axis=-1, keepdims=True)
    return logs - portable.log(np.cumsum(portable.exp(logs), axis=-1)[..., -1:])
