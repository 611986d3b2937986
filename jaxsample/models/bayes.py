"""Bayesian networks."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Int

from jaxsample.core.errors import ArgumentError, ModelError
from jaxsample.models.codes import sum_tables
from jaxsample.models.evidence import in_parents_order, is_labelled, weights_by_state
from jaxsample.models.factors import (
    ROW_SUM_TOLERANCE,
    Stack,
    Table,
    as_floats,
    as_indices,
    merge_stacks,
    rows_by_pattern,
    select_tables,
    stack_tables,
    unrounded,
)
from jaxsample.models.graphs import topological_depths
from jaxsample.models.network import Network, check_scopes, names_in_order, shape_error
from jaxsample.models.noisy import Effects, NoisyMax, NoisyOr
from jaxsample.models.variables import State, Variables


@dataclass(frozen=True)
class Node:
    """A variable and its distribution given its parents.

    `table` has an axis for each parent, in order, and a last axis for the variable itself.
    It may also map the parents' states to rows: `{("yes", "no"): [0.9, 0.1], ...}`,
    or be a `NoisyOr` or a `NoisyMax`.
    """

    name: str
    states: Sequence[State]
    table: Any
    parents: Sequence[str] = ()


class NoisyNode(NamedTuple):
    """A noisy node that is kept as a chain of hidden variables."""

    parents: tuple[int, ...]
    effects: Effects
    hidden: range


class BayesNet(Network):
    """P(x) = prod_i P(x_i | parents of x_i), from nodes in any order.

    >>> net = BayesNet([
    ...     Node("rain", ["no", "yes"], [0.8, 0.2]),
    ...     Node("wet", ["no", "yes"], {"no": [0.9, 0.1], "yes": [0.2, 0.8]}, parents=["rain"]),
    ... ])
    >>> net.parents("wet")
    ('rain',)
    """

    depths: Int[np.ndarray, " variable"]
    """The length of the longest path down to each variable."""
    noisy_nodes: Mapping[int, NoisyNode]

    def __init__(self, nodes: Iterable[Node]) -> None:
        nodes = list(nodes) if isinstance(nodes, Iterable) else [nodes]
        for node in nodes:
            if not isinstance(node, Node):
                raise ModelError(
                    f"A BayesNet is built from a list of js.Node, not from {node!r}. "
                    "For js.Gaussian or js.Custom nodes, use js.HybridNet."
                )
        domain = Variables.declare((node.name for node in nodes), (node.states for node in nodes))
        tables, noisy_nodes, first_hidden = [], {}, len(domain)
        for child, node in enumerate(nodes):
            parents, table = _resolve(domain, node)
            if isinstance(table, Effects):
                hidden = range(first_hidden, first_hidden + len(parents) - 1)
                noisy_nodes[child], first_hidden = NoisyNode(parents, table, hidden), hidden.stop
            else:
                tables.append(Table((*parents, child), table))
        stacks = [stack._replace(ids=stack.scopes[:, -1]) for stack in stack_tables(tables)]
        stacks = [_checked(domain, stack) for stack in stacks]
        for child, (parents, effects, hidden) in noisy_nodes.items():
            stacks += effects.chain(parents, np.array([*hidden, child]))
        self._build(domain, stacks, noisy_nodes)

    @classmethod
    def from_arrays(
        cls,
        parents: Any,
        tables: Any,
        *,
        names: Iterable[str] | None = None,
        states: Iterable[Iterable[State]] | None = None,
    ) -> Self:
        """A network from each variable's parent indices and table.

        Give two lists with an entry for each variable, or, which is faster, two arrays of shapes
        `(N, P)` and `(N, K, ..., K)`. There a parent of -1 is absent, and only position 0 of its
        axis is read.
        """
        if len(parents) != len(tables):
            raise ModelError(f"There are {len(parents)} lists of parents but {len(tables)} tables.")
        if hasattr(parents, "shape") and hasattr(tables, "shape"):
            stacks = list(_unpad(as_indices(parents, "parents"), as_floats(tables, "tables")))
        else:
            stacks = stack_tables(map(_ragged_table, itertools.count(), parents, tables))
        return cls.of_stacks(Variables.of_sizes(_sizes(stacks), names, states), stacks)

    @classmethod
    def of_stacks(cls, domain: Variables, stacks: Iterable[Stack]) -> Self:
        """A network from tables whose ids are the variables that they belong to."""
        return cls.__new__(cls)._build(domain, [_checked(domain, stack) for stack in stacks], {})

    def _build(
        self, domain: Variables, stacks: Sequence[Stack], noisy_nodes: dict[int, NoisyNode]
    ) -> Self:
        self._freeze(domain, _sizes(stacks), merge_stacks(stacks))
        depths = topological_depths(*_arcs(self.stacks), len(self.sizes), domain.names)
        vars(self).update(depths=depths, noisy_nodes=noisy_nodes)
        return self

    def parents(self, variable: str) -> tuple[str, ...]:
        index = self.domain.index(variable)
        noisy = self.noisy_nodes.get(index)
        parents = noisy.parents if noisy else self.table_by_id(index).scope[:-1]
        return tuple(self.variables[parent] for parent in parents)

    def table(self, variable: str) -> np.ndarray:
        """P(variable | parents), read-only: an axis for each parent, then one for the variable."""
        index = self.domain.index(variable)
        noisy = self.noisy_nodes.get(index)
        return noisy.effects.expand() if noisy else self.table_by_id(index).values

    def node(self, variable: str) -> Node:
        """A variable's node, from which `BayesNet` can build it again."""
        states, noisy = self.states(variable), self.noisy_nodes.get(self.domain.index(variable))
        if noisy is None:
            return Node(variable, states, self.table(variable), self.parents(variable))
        links, leak, ranks = noisy.effects
        order = [states[code] for code in np.argsort(ranks)]
        table = NoisyMax([link.copy() for link in links], leak.copy(), order)
        return Node(variable, states, table, self.parents(variable))

    @property
    def nodes(self) -> tuple[Node, ...]:
        return tuple(map(self.node, self.variables))

    def intervene(self, interventions: Mapping[str, Any]) -> "BayesNet":
        """The network after do(...): each variable named is cut off from its parents.

        A hard intervention gives a state. A soft one gives a distribution, as a list in the
        order of the states or as `{state: probability}`.
        """
        if not isinstance(interventions, Mapping):
            raise ArgumentError(f"Interventions map variables to states; got {interventions!r}.")
        forced = self.domain.indices(interventions)
        if not forced:
            return self
        stacks = [stack.select(~np.isin(stack.ids, forced)) for stack in self.stacks]
        for variable, value in zip(forced, interventions.values(), strict=True):
            row = _forced_row(self.domain, variable, value)
            root = Stack(np.array([variable]), np.array([[variable]]), row[None])
            stacks.append(_checked(self.domain, root))
        noisy_nodes = {v: noisy for v, noisy in self.noisy_nodes.items() if v not in forced}
        return BayesNet.__new__(BayesNet)._build(self.domain, stacks, noisy_nodes)

    def ancestors(self, variables: Iterable[int]) -> Bool[np.ndarray, " variable"]:
        """A mask of the given variables and all their ancestors, hidden ones included."""
        starts, parents = (array.data for array in self._parent_lists)
        found, pending = bytearray(len(self.sizes)), list(variables)
        while pending:
            if not found[variable := pending.pop()]:
                found[variable] = True
                pending.extend(parents[starts[variable] : starts[variable + 1]])
        return np.frombuffer(found, bool)

    @functools.cached_property
    def _parent_lists(self) -> tuple[np.ndarray, np.ndarray]:
        """Where each variable's parents start, and all of them end to end."""
        parents, children = _arcs(self.stacks)
        order = np.argsort(children, kind="stable")
        return np.searchsorted(children[order], np.arange(len(self.sizes) + 1)), parents[order]

    def _log_weight(self, xp: Any, rows: Any) -> Any:
        plain = np.arange(len(self.sizes)) < len(self)
        plain[list(self.noisy_nodes)] = False
        total = sum_tables(xp, (s[1:] for s in select_tables(self.log_stacks, plain)), rows)
        for child, (parents, effects, _) in self.noisy_nodes.items():
            total = total + effects.log_probability(xp, rows[:, np.array(parents)], rows[:, child])
        return total

    def _related(self, count: int) -> tuple[str, list[Sequence[str]]]:
        return "parents", [self.parents(name) for name in self.variables[:count]]


def _resolve(domain: Variables, node: Node) -> tuple[tuple[int, ...], np.ndarray | Effects]:
    """A node's parents, and its table or, for a noisy node, its effects."""
    names = names_in_order(node.parents, f"The parents of {node.name!r}")
    child, rows = domain.index(node.name), node.table
    try:
        parents = tuple(map(domain.index, names))
        if isinstance(rows, NoisyMax | NoisyOr):
            effects = rows.effects(domain, parents, child)
            if len(parents) > 1:
                return parents, effects
            rows = effects.expand()
        elif hasattr(rows, "columns"):
            raise ArgumentError(
                "a data frame's axes are ambiguous; pass a dict of rows or an array."
            )
        elif is_labelled(rows):
            rows = (
                _rows_in_order(domain, node, list(parents))
                if parents
                else _row(domain, child, rows)
            )
    except ArgumentError as error:
        raise ModelError(f"In the node {node.name!r}: {error}") from None
    what = f"The table of {node.name!r}"
    table = Table((*parents, child), as_floats(rows, what))
    if table.values.ndim != len(table.scope):
        raise shape_error(domain, what, table)
    return parents, table.values


def _rows_in_order(domain: Variables, node: Node, parents: Sequence[int]) -> np.ndarray:
    """The table of a node whose rows are labelled by its parents' states."""
    child, listed = domain.index(node.name), in_parents_order(domain, parents, node.table, "row")
    table = as_floats([_row(domain, child, row) for row in listed], f"The rows of {node.name!r}")
    return table.reshape(*domain.sizes[parents].tolist(), *table.shape[1:])


def _row(domain: Variables, variable: int, row: Any) -> Any:
    return weights_by_state(domain, variable, row) if is_labelled(row) else row


def _ragged_table(variable: int, parents: Any, values: Any) -> Table:
    parents = as_indices(parents, "Each list of parents").ravel().tolist()
    table = Table((*parents, variable), as_floats(values, "Each table"))
    if table.values.ndim != len(table.scope):
        raise ModelError(
            f"Variable {variable} has {len(parents)} parents, so its table needs "
            f"{len(table.scope)} axes, but it has shape {table.values.shape}."
        )
    return table


def _unpad(parents: np.ndarray, tables: np.ndarray) -> Iterator[Stack]:
    if parents.ndim != 2 or tables.ndim != parents.shape[1] + 2:
        raise ModelError(
            "parents must have shape (N, P), and tables an axis for the N variables, one for each "
            f"of the P parents and one for the states; got {parents.shape} and {tables.shape}."
        )
    for present, ids in rows_by_pattern(parents != -1):
        scopes = np.column_stack([parents[ids][:, np.array(present, bool)], ids])
        yield Stack(ids, scopes, tables[(ids, *(slice(None) if p else 0 for p in present))])


def _forced_row(domain: Variables, variable: int, value: Any) -> np.ndarray:
    if is_labelled(value):
        return weights_by_state(domain, variable, value)
    if np.ndim(value) == 1:
        return as_floats(value, f"The intervention on {domain.names[variable]!r}")
    return (np.arange(domain.sizes[variable]) == domain.code(variable, value)).astype(np.float64)


def _sizes(stacks: Sequence[Stack]) -> np.ndarray:
    sizes = np.empty(sum(len(stack.ids) for stack in stacks), np.int64)
    for stack in stacks:
        sizes[stack.ids] = stack.shape[-1]
    return sizes


def _checked(domain: Variables, stack: Stack) -> Stack:
    """The stack with each row rescaled to sum to exactly 1."""
    if (loops := (stack.scopes[:, :-1] == stack.ids[:, None]).any(axis=1)).any():
        name = domain.names[stack.ids[loops.argmax()]]
        raise ModelError(f"The network has a cycle: {name!r} is its own parent.")
    check_scopes(domain, stack, "The table of {last}")
    stack = stack._replace(values=unrounded(stack.values))
    with np.errstate(invalid="ignore", over="ignore"):
        sums = stack.values.sum(axis=-1, keepdims=True)
    wrong = ~(np.abs(sums - 1) <= ROW_SUM_TOLERANCE) | (stack.values < 0)
    if wrong.any():
        row, *given, _ = np.unravel_index(wrong.argmax(), wrong.shape)
        *parents, child = stack.scopes[row]
        entries = stack.values[(row, *given)]
        if not np.isfinite(entries).all():
            fault = "hold a NaN or an infinity"
        elif entries.min() < 0:
            fault = f"hold the negative number {entries.min():g}"
        else:
            fault = f"sum to {entries.sum():g}, not to 1"
        condition = f" given {domain.describe(parents, given)}" if parents else ""
        raise ModelError(f"The probabilities of {domain.names[child]!r}{condition} {fault}.")
    return stack._replace(values=stack.values / sums)


def _arcs(stacks: Sequence[Stack]) -> tuple[np.ndarray, np.ndarray]:
    """The parent and the child of each arc."""
    parents = [stack.scopes[:, :-1].ravel() for stack in stacks]
    children = [stack.ids.repeat(len(stack.shape) - 1) for stack in stacks]
    return np.concatenate(parents), np.concatenate(children)
