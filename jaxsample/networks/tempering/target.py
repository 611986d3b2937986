"""A posterior as the energy model that sweeps fastest, over its unknown variables alone."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float64, Int, UInt

from jaxsample.core import portable
from jaxsample.core.bits import Seed, random_bits
from jaxsample.core.categorical import draw_on_host, to_thresholds
from jaxsample.models.bayes import BayesNet
from jaxsample.models.codes import sum_tables
from jaxsample.models.energy.base import EnergyModel
from jaxsample.models.energy.binary import RBM, Ising
from jaxsample.models.energy.factor_graph import FactorGraph
from jaxsample.models.factors import Stack, Table, log, merge_stacks, stack_tables
from jaxsample.models.network import Network
from jaxsample.networks.energy.layout import sweep_order
from jaxsample.networks.gibbs.noisy import CollapsedProblem, PositiveFinding
from jaxsample.networks.problem import FREE, Problem, with_zeros

_PENALTY, _MOST_PENALTY = 12.0, 200.0
_DENSE = 0.25
"""With such a share of all the couplings between two layers, a matrix product is quicker."""


class Target:
    """The particles' variables are `unknown`. A *cell* is one state of one of them.

    Zeros would cut the states into islands, so they become small weights, and a particle that still
    meets one at the end counts for nothing.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem, self.unknown = problem, problem.unknown
        stacks, constant = problem.clamped()
        self._zeros = with_zeros(stacks)
        stacks = _softened(stacks, len(problem.sizes))
        wide = [stack for stack in stacks if len(stack.shape) > 1]
        if are_spins := (problem.sizes[self.unknown] == 2).all() and all(
            len(stack.shape) == 2 for stack in wide
        ):
            self.unknown, num_visible = _in_layers(self.unknown, wide)
        self.sizes = problem.sizes[self.unknown]
        self.first_cells = np.cumsum(self.sizes) - self.sizes
        places = np.zeros(len(problem.sizes), np.int64)
        places[self.unknown] = np.arange(len(self.unknown))
        stacks, self._zeros = (
            [stack._replace(scopes=places[stack.scopes]) for stack in some]
            for some in (stacks, self._zeros)
        )

        wide, fields = [stack for stack in stacks if len(stack.shape) > 1], np.zeros(self.num_cells)
        for _, scopes, logs in (stack for stack in stacks if len(stack.shape) == 1):
            np.add.at(
                fields, self.first_cells[scopes] + np.arange(logs.shape[1]), logs - logs[:, :1]
            )
        self._like = _spins(wide, len(self.sizes), num_visible) if are_spins else self._tables(wide)
        self.model = jax.tree.map(np.add, self._like, self.independent(fields))
        self.log_origin = constant + sum(float(stack.flat()[:, 0].sum()) for stack in stacks)
        """The log weight of the state whose codes are all 0, which fixes the model's constant."""

    @property
    def num_cells(self) -> int:
        return int(self.sizes.sum())

    @property
    def work(self) -> float:
        """Of one particle's sweep, in units that take a core about a nanosecond."""
        model, count = self.model, len(self.sizes)
        if isinstance(model, RBM):
            return 1.5 * count + np.size(model.weights) / 16
        if isinstance(model, Ising):
            return count + len(model.edges) / 4
        return float(self.sizes @ (model.structure.degrees + 2))

    def cells(self, values: UInt[np.ndarray, "variable particle"]) -> Int[np.ndarray, "..."]:
        return values + self.first_cells[:, None]

    def totals(self, counts: Int[np.ndarray, "... cell"]) -> Int[np.ndarray, "... cell"]:
        """For each cell, the sum over its variable's."""
        return np.add.reduceat(counts, self.first_cells, axis=-1).repeat(self.sizes, axis=-1)

    def log_shares(self, counts: Int[np.ndarray, "... cell"]) -> Float64[np.ndarray, "... cell"]:
        """The log probabilities of references. No particle has a state that is not counted."""
        return portable.log(np.maximum(counts, 1) / self.totals(counts))

    def independent(self, logs: Float64[np.ndarray, " cell"]) -> EnergyModel:
        """A model of the same structure, in which each variable has only these log weights."""
        leaves, kind = jax.tree.flatten(jax.tree.map(np.zeros_like, self._like))
        if isinstance(self._like, FactorGraph):
            own = [
                logs[self.first_cells[self.sizes == size, None] + np.arange(size)]
                for size in np.unique(self.sizes)
            ]
        elif isinstance(self._like, RBM):
            own = np.split(logs[1::2] - logs[::2], [self._like.num_visible])
        else:
            own = [(logs[1::2] - logs[::2]) / 2]
        return jax.tree.unflatten(kind, leaves[: -len(own)] + own)

    def log_weights(self, values: UInt[np.ndarray, "variable particle"]) -> np.ndarray:
        """Up to a constant, for a few particles."""
        return np.array([self.model.log_weight(column) for column in values.T])

    def possible(
        self, values: UInt[np.ndarray, "variable particle"]
    ) -> Bool[np.ndarray, " particle"]:
        return sum_tables(np, (stack[1:] for stack in self._zeros), values.T) > -np.inf

    def completed(self, seed: Seed, values: UInt[np.ndarray, "variable particle"]) -> np.ndarray:
        """All the problem's variables: also the fixed ones, and the barren, drawn forward."""
        problem, particles = self.problem, np.arange(values.shape[1], dtype=np.uint32)
        fixed = problem.fixed.clip(0).astype(np.min_scalar_type(problem.sizes.max() - 1))
        whole = np.repeat(fixed[:, None], len(particles), axis=1)
        whole[self.unknown] = values
        tables = itertools.chain.from_iterable(map(Stack.tables, problem.barren))
        for (*parents, child), table in sorted(tables, key=lambda t: problem.depths[t.scope[-1]]):
            bits = random_bits(seed, particles, np.uint32(child))
            whole[child] = draw_on_host(bits, to_thresholds(table)[(*whole[parents], ...)])
        return whole

    def _tables(self, wide: Sequence[Stack]) -> FactorGraph:
        alone = [
            (np.flatnonzero(self.sizes == size)[:, None], size) for size in np.unique(self.sizes)
        ]
        batches: list[Any] = [(stack.scopes, stack.relative().values) for stack in wide]
        return FactorGraph(self.sizes, batches + [(v, np.zeros((len(v), n))) for v, n in alone])


def with_first_causes(
    net: Network, problem: Problem, states: Int[np.ndarray, "variable witness"]
) -> tuple[Problem, Int[np.ndarray, "variable witness"]]:
    """The same posterior, in which each observed noisy node has a variable for its first cause.

    That is redrawn in one step, where the node's hidden running maxima would pin the cause.
    """
    problem, tables, sizes, rows = problem.propagated(), [], [], [states]
    if isinstance(net, BayesNet) and net.noisy_nodes:
        collapsed = CollapsedProblem(net, problem)
        problem = collapsed.problem
        for variable, finding in enumerate(collapsed.findings, start=len(problem.sizes)):
            causes, strengths, leak = finding
            acting = [row[states[cause]] for cause, row in zip(causes, strengths, strict=True)]
            rows.append(np.argmax([np.full(states.shape[1], leak), *acting], axis=0))
            tables += _first_cause(variable, finding)
            sizes.append(1 + len(causes))
    if not len(problem.unknown):  # a fair coin changes nothing, and is something to anneal
        tables.append(Table((len(problem.sizes) + len(sizes),), np.log([0.5, 0.5])))
        rows.append(np.zeros_like(states[0]))
        sizes.append(2)

    count, fixed = len(sizes), [FREE if size > 1 else 0 for size in sizes]
    ends = {"sizes": sizes, "fixed": fixed, "kept": [True] * count}
    ends |= dict.fromkeys(("depths", "sweep"), [0] * count)
    longer: dict[str, Any] = {
        name: np.append(old := getattr(problem, name), np.array(end, old.dtype))
        for name, end in ends.items()
    }
    coupled = [*problem.coupled, *stack_tables(tables)]
    return dataclasses.replace(problem, coupled=coupled, **longer), np.vstack(rows)


def _first_cause(variable: int, finding: PositiveFinding) -> list[Table]:
    """1 - 2^-s is the sum over c of the chance that cause c acts, and none before it.

    The leak is cause 0.
    """
    first, tables = np.arange(1 + len(finding.causes)), []
    scopes = [(variable,), *((cause, variable) for cause in finding.causes)]
    for place, strengths in enumerate([np.array(finding.leak), *finding.strengths]):
        fails = -math.log(2) * strengths[..., None]
        logs = np.select([first > place, first == place], [fails, log(-np.expm1(fails))], 0.0)
        tables.append(Table(scopes[place], logs))
    return tables


def _softened(logs: Sequence[Stack], count: int) -> list[Stack]:
    """A zero costs more than its variables could gain from all their other tables."""
    ranges, gains = [], np.zeros(count)
    for stack in logs:
        flat = stack.flat()
        ranges.append(flat.max(axis=1) - flat.min(axis=1, where=flat > -np.inf, initial=np.inf))
        gains += np.bincount(stack.scopes.ravel(), ranges[-1].repeat(len(stack.shape)), count)

    def soften(stack: Stack, own: np.ndarray) -> Stack:
        penalty = own + np.minimum(_PENALTY + gains[stack.scopes].max(axis=1), _MOST_PENALTY)
        floor = stack.peaks() - penalty.reshape(-1, *[1] * len(stack.shape))
        return stack._replace(values=np.maximum(stack.values, floor))

    return merge_stacks(map(soften, logs, ranges))


def _in_layers(unknown: np.ndarray, pairs: Sequence[Stack]) -> tuple[Int[np.ndarray, " v"], int]:
    """The spins as two layers and the size of the first, if they are so joined; otherwise 0."""
    if not pairs:
        return unknown, 0
    edges = np.searchsorted(unknown, pairs[0].scopes)
    graph = Ising(edges, 0.0, np.zeros(len(unknown))).structure
    order = sweep_order(graph)
    is_hidden = order.keys[order.slots, -1] > 0
    num_visible = int((~is_hidden).sum())
    is_dense = len(edges) >= max(_DENSE * num_visible * is_hidden.sum(), 8 * len(unknown))
    if is_dense and (is_hidden[edges].sum(axis=1) == 1).all():
        return unknown[np.argsort(is_hidden, kind="stable")], num_visible
    return unknown, 0


def _spins(pairs: Sequence[Stack], count: int, num_visible: int) -> EnergyModel:
    edges, logs = pairs[0][1:] if pairs else (np.empty((0, 2), np.int64), np.empty((0, 2, 2)))
    both = logs[:, 1, 1] - logs[:, 1, 0] - logs[:, 0, 1] + logs[:, 0, 0]
    each = np.column_stack([logs[:, 1, 0], logs[:, 0, 1]]) - logs[:, :1, 0]
    if not num_visible:
        fields = np.bincount(edges.ravel(), (each / 2 + both[:, None] / 4).ravel(), count)
        return Ising(edges, both / 4, fields)
    weights = np.zeros((num_visible, count - num_visible))
    np.add.at(weights, (edges.min(axis=1), edges.max(axis=1) - num_visible), both)
    return RBM(weights, *np.split(np.bincount(edges.ravel(), each.ravel(), count), [num_visible]))
