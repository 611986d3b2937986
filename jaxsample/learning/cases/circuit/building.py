"""Bucket elimination written out as an arithmetic circuit (Darwiche 2003), for `kernel` to run.

Each state of a variable has an *indicator*, which is 0 if a row's cell rules it out and else 1.
P(cells) is the sum, over all joint states, of the product of the tables and the indicators, and a
state's posterior is proportional to its indicator times the derivative of P(cells) by it. So one
circuit serves every row, whichever cells are blank. For a -> b, with indicators u and v:

    m[a] = sum over b of P[a, b] v[b]        total = sum over a of P[a] u[a] m[a]

Each tensor, derivatives included, is such a product of two others with some axes summed out. All
lie end to end in one array of *nodes*, and the circuit lists which nodes to multiply and add.
"""

import bisect
import collections
import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float64, Int32

from jaxsample.networks.elimination.eliminator import Eliminator
from jaxsample.networks.problem import FREE

_LONGEST_SUM = 32
"""A longer sum is made in stages, whose partial sums can be worked on side by side."""
_PARTNERS_TRIED = 8
_MOST_UNSCALED, _CHEAP_TO_SCALE = 64, 2**10
"""The tables in a product before it is scaled back to about 1: half as many if that is cheap."""


class Tape(NamedTuple):
    """A turn adds `nodes[left] * nodes[right]` to running sums, and stores those from `target`."""

    left: Int32[np.ndarray, "turn width"]
    right: Int32[np.ndarray, "turn width"]
    target: Int32[np.ndarray, " turn"]
    begins: Bool[np.ndarray, " turn"]
    """Whether the sums start from 0."""
    inverts: Bool[np.ndarray, " turn"]
    """Whether to store, in place of each sum, the power of two that scales it to about 1."""


class Buckets(NamedTuple):
    """Last first. The conditional of a bucket's variable is the product of two tensors."""

    scopes: Int32[np.ndarray, "bucket axis"]
    """The variable, then those that it is given."""
    sizes: Int32[np.ndarray, " bucket"]
    starts: Int32[np.ndarray, "bucket 2"]
    strides: Int32[np.ndarray, "bucket 2 axis"]


class Circuit(NamedTuple):
    """The nodes are the constants, then the indicators, then what the tape computes."""

    constants: Float64[np.ndarray, " constant"]
    columns: Int32[np.ndarray, " indicator"]
    """The cell that each indicator looks at. The column after the last is always blank."""
    states: Int32[np.ndarray, " indicator"]
    tape: Tape
    buckets: Buckets
    totals: Int32[np.ndarray, " total"]
    """The node of the total, and then those of all that it was scaled by."""
    marginals: Int32[np.ndarray, " state"]
    """For each state of each target, a node that is proportional to its posterior."""
    fixed: Int32[np.ndarray, " variable"]
    log_constant: float
    num_nodes: int


@dataclass(eq=False)
class _Tensor:
    scope: tuple[int, ...]
    """In the order of elimination."""
    size: int
    factors: tuple["_Tensor", ...] = ()
    summed: tuple[int, ...] = ()
    level: int = 0
    num_tables: int = 0
    """How many were multiplied since it was last scaled."""
    inverts: bool = False
    needs_derivative: bool = False
    start: int = 0


def build_circuit(
    base: Eliminator, columns: Sequence[int], targets: Sequence[int], width: int
) -> Circuit:
    """The circuit for the total and the marginals of `targets`, in turns of `width` nodes."""
    sizes, fixed, order = base.problem.sizes, base.problem.fixed, base.order.variables.tolist()
    graph, log_constant = _Graph(order, sizes), base.log_constant
    constants, tables = [np.array([1.0, 0.0])], []
    zero = graph.leaf(())
    for stack in base.logs:
        for scope, logs in zip(stack.scopes.tolist(), stack.values, strict=True):
            tables.append(table := graph.leaf(scope, num_tables=1))
            logs = logs.transpose([scope.index(v) for v in table.scope]).ravel()
            # A tiny entry must not pass for a zero. The kernel will flag it as too small.
            constants.append(np.exp(logs - logs.max()).clip((logs > -np.inf) * 1e-300))
            log_constant += logs.max()

    # A fixed variable is in no scope, and has only the indicator of its one state.
    untabled = sorted(set(order).difference(*(table.scope for table in tables)))
    column_of = dict.fromkeys([*targets, *untabled], len(columns))
    column_of |= {v: number for number, v in enumerate(columns)}
    states = {v: range(sizes[v]) if fixed[v] == FREE else [fixed[v]] for v in column_of}
    indicators = {v: graph.leaf([v] if fixed[v] == FREE else []) for v in column_of}
    for v in targets:
        indicators[v].needs_derivative = True

    total = graph.eliminate(graph.attach(indicators, tables))
    derivatives = graph.differentiate(total)
    joints = [graph.contract(derivatives[indicators[v]], indicators[v], [v]) for v in targets]
    tape, num_nodes = graph.record(width)

    marginals = np.full(sizes[list(targets)].sum(), zero.start, np.int32)
    firsts = itertools.accumulate(sizes[list(targets)].tolist(), initial=0)
    for v, joint, first in zip(targets, joints, firsts, strict=False):
        marginals[first + np.array(states[v])] = joint.start + np.arange(joint.size)
    return Circuit(
        constants=np.concatenate(constants),
        columns=np.array([column_of[v] for v in states for _ in states[v]], np.int32),
        states=np.array([state for v in states for state in states[v]], np.int32),
        tape=tape,
        buckets=graph.buckets(),
        totals=np.array([tensor.start for tensor in (total, *graph.scales)], np.int32),
        marginals=marginals,
        fixed=fixed.astype(np.int32),
        log_constant=float(log_constant),
        num_nodes=num_nodes,
    )


class _Graph:
    """Tensors, and how each is made from two others."""

    def __init__(self, order: list[int], sizes: np.ndarray) -> None:
        self._order, self._sizes = order, sizes.tolist()
        self._rank = {variable: rank for rank, variable in enumerate(order)}
        self._num_leaves, self._made = 0, list[_Tensor]()
        self._conditionals: list[tuple[_Tensor, _Tensor]] = []
        self.one, self.scales = self.leaf(()), list[_Tensor]()

    def leaf(self, scope: Iterable[int], num_tables: int = 0) -> _Tensor:
        scope = self._sorted(scope)
        leaf = _Tensor(scope, self._size(scope), num_tables=num_tables, start=self._num_leaves)
        self._num_leaves += leaf.size
        return leaf

    def contract(self, a: _Tensor, b: _Tensor, kept: Iterable[int]) -> _Tensor:
        """The product of two tensors, summed over all but the `kept` variables."""
        union = {*a.scope, *b.scope}
        summed = every = self._sorted(union.difference(kept))
        while len(summed) > 1 and self._size(summed) > _LONGEST_SUM:
            summed = summed[1:]
        scope = self._sorted(union.difference(summed))
        made = _Tensor(scope, self._size(scope), (a, b), summed, 1 + max(a.level, b.level))
        made.num_tables = a.num_tables + b.num_tables
        made.needs_derivative = a.needs_derivative or b.needs_derivative
        self._made.append(made)
        return made if summed == every else self.contract(made, self.one, kept)

    def attach(self, indicators: dict[int, _Tensor], tables: list[_Tensor]) -> list[_Tensor]:
        """Multiply each indicator into the smallest table of its variable, where it costs least."""
        left, attached = dict(indicators), []
        for table in sorted(tables, key=lambda table: table.size):
            for variable in table.scope:
                if variable in left:
                    table = self.contract(table, left.pop(variable), table.scope)
            attached.append(table)
        return [*attached, *left.values()]

    def eliminate(self, tensors: list[_Tensor]) -> _Tensor:
        """Sum out each variable in turn, from the product of the tensors that have it."""
        buckets = collections.defaultdict(list)
        for tensor in tensors:
            buckets[tensor.scope[:1]].append(tensor)
        for variable in self._order:
            a, b = self._down_to_two(buckets.pop((variable,)))
            self._conditionals.append((a, b))
            message = self._scaled(self.contract(a, b, {*a.scope, *b.scope} - {variable}))
            buckets[message.scope[:1]].append(message)
        return self.contract(*self._down_to_two(buckets[()]), ())

    def differentiate(self, total: _Tensor) -> dict[_Tensor, _Tensor]:
        """Reverse mode. Each tensor has one use, and its derivative lacks any constant axis."""
        derivatives = {total: self.one}
        for made in self._made[::-1]:
            for own, other in itertools.permutations(made.factors):
                if own.needs_derivative and made in derivatives:
                    above = derivatives[made]
                    is_sum = other is self.one
                    derivatives[own] = above if is_sum else self.contract(above, other, own.scope)
        return derivatives

    def record(self, width: int) -> tuple[Tape, int]:
        """Give each tensor its nodes. Alike tensors of one level share their turns."""

        def kind(tensor: _Tensor) -> tuple[int, int, bool]:
            return tensor.level, self._size(tensor.summed), tensor.inverts

        pieces, end = [], self._num_leaves
        for (_, length, inverts), alike in itertools.groupby(sorted(self._made, key=kind), kind):
            first, terms = end, []
            for tensor in alike:
                tensor.start, end = end, end + tensor.size
                terms.append(self._terms(tensor))
            # The last turn's spare sums spill onto nodes that later turns overwrite.
            terms.append(np.zeros((2, -(end - first) % width, length), np.int32))
            turns = np.concatenate(terms, axis=1).reshape(2, -1, width, length).swapaxes(2, 3)
            step, term = np.indices(turns.shape[1:3], np.int32).reshape(2, -1)
            flags = term == 0, (term == length - 1) & inverts
            pieces.append((*turns.reshape(2, -1, width), first + width * step, *flags))
        return Tape(*map(np.concatenate, zip(*pieces, strict=True))), end + width

    def buckets(self) -> Buckets:
        pairs = self._conditionals[::-1]
        unions = [self._sorted({*a.scope, *b.scope}) for a, b in pairs]
        scopes = np.zeros((len(pairs), max(map(len, unions), default=1)), np.int32)
        strides = np.zeros((len(pairs), 2, scopes.shape[1]), np.int32)
        for number, (pair, union) in enumerate(zip(pairs, unions, strict=True)):
            scopes[number, : len(union)] = union
            strides[number, :, : len(union)] = [self._strides(tensor, union) for tensor in pair]
        starts = np.array([[a.start, b.start] for a, b in pairs], np.int32).reshape(-1, 2)
        return Buckets(scopes, np.array(self._sizes, np.int32)[scopes[:, 0]], starts, strides)

    def _down_to_two(self, tensors: list[_Tensor]) -> tuple[_Tensor, _Tensor]:
        """Multiply the small tensors first, each by the partner that keeps the product smallest."""
        tensors = sorted(tensors, key=lambda tensor: tensor.size)
        while len(tensors) > 2:
            a = tensors.pop(0)
            sizes = [self._size({*a.scope, *b.scope}) for b in tensors[:_PARTNERS_TRIED]]
            b = tensors.pop(sizes.index(min(sizes)))
            product = self._scaled(self.contract(a, b, a.scope + b.scope))
            bisect.insort(tensors, product, key=lambda tensor: tensor.size)
        first, second, *_ = *tensors, self.one, self.one
        return first, second

    def _scaled(self, tensor: _Tensor) -> _Tensor:
        """A long product would underflow. Scaling it by a power of two rounds nothing."""
        if tensor.num_tables < _MOST_UNSCALED // (1 + (tensor.size <= _CHEAP_TO_SCALE)):
            return tensor
        scale = self.contract(tensor, self.one, ())
        scale.inverts, scale.needs_derivative = True, False
        self.scales.append(scale)
        scaled = self.contract(tensor, scale, tensor.scope)
        scaled.num_tables = 0
        return scaled

    def _terms(self, tensor: _Tensor) -> Int32[np.ndarray, "2 node term"]:
        """The two nodes of each term of each of a tensor's sums."""
        axes = tensor.scope + tensor.summed
        strides = np.array([self._strides(factor, axes) for factor in tensor.factors], np.int32)
        nodes = np.array([[factor.start] for factor in tensor.factors], np.int32)
        for axis, steps in zip(axes[::-1], strides.T[::-1], strict=True):
            offsets = steps[:, None] * np.arange(self._sizes[axis], dtype=np.int32)
            nodes = (offsets[:, :, None] + nodes[:, None]).reshape(2, -1)
        return nodes.reshape(2, tensor.size, -1)

    def _strides(self, tensor: _Tensor, axes: Sequence[int]) -> list[int]:
        """The step through a tensor's nodes along each axis, which is 0 if it has no such axis."""
        strides, stride = {}, 1
        for variable in tensor.scope[::-1]:
            strides[variable], stride = stride, stride * self._sizes[variable]
        return [strides.get(axis, 0) for axis in axes]

    def _sorted(self, variables: Iterable[int]) -> tuple[int, ...]:
        return tuple(sorted(variables, key=self._rank.__getitem__))

    def _size(self, variables: Iterable[int]) -> int:
        return math.prod(map(self._sizes.__getitem__, variables))
