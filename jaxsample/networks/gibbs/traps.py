"""Prove that local updates connect all the states of positive probability, or say where not."""

import collections
import itertools
import math
from collections.abc import Sequence

import numpy as np
import rustworkx

from jaxsample.models.factors import Stack, Table
from jaxsample.networks.problem import with_zeros

_LARGEST_ENUMERATION = 2**18


def find_trap(clamped: Sequence[Stack], leaders: np.ndarray) -> list[int]:
    """Variables whose zeros may cut the states into islands; none if the chain is irreducible."""
    constraints = [
        Table(scope, values > -np.inf)
        for stack in with_zeros(clamped)
        for scope, values in stack.tables()
    ]
    _fold(constraints)
    for group in _connected_groups([table for table in constraints if not table.values.all()]):
        scope = sorted({variable for table in group for variable in table.scope})
        if len(set(leaders[scope].tolist())) > 1 and not _is_connected(group, scope):
            return scope
    return []


def _fold(constraints: list[Table]) -> None:
    """Drop each state that can always be swapped for one other, which keeps islands as they are."""
    users = _users(constraints)
    pending = dict.fromkeys(users)
    while pending:
        variable, _ = pending.popitem()
        mine = [(n, constraints[n].scope.index(variable)) for n in users[variable]]
        columns = [np.moveaxis(constraints[n].values, axis, 0) for n, axis in mine]
        allowed = np.hstack([column.reshape(len(column), -1) for column in columns])
        covered_by = allowed.astype(np.float32) @ ~allowed.T == 0
        kept = np.ones(len(allowed), bool)
        for state in range(len(allowed)):
            kept[state] = False
            kept[state] = not (covered_by[state] & kept).any()
        if kept.all():
            continue
        for number, axis in mine:
            scope, values = constraints[number]
            constraints[number] = Table(scope, values.compress(kept, axis))
            pending.update(dict.fromkeys(set(scope) - {variable}))


def _users(constraints: Sequence[Table]) -> dict[int, list[int]]:
    users = collections.defaultdict(list)
    for number, table in enumerate(constraints):
        for variable in table.scope:
            users[variable].append(number)
    return users


def _connected_groups(constraints: Sequence[Table]) -> list[list[Table]]:
    """Group the constraints that share variables with a choice left."""
    constraints = [
        Table(tuple(v for v, n in zip(scope, values.shape, strict=True) if n > 1), values.squeeze())
        for scope, values in constraints
    ]
    graph: rustworkx.PyGraph = rustworkx.PyGraph()
    graph.add_nodes_from(constraints)
    for users in _users(constraints).values():
        graph.add_edges_from_no_data(list(itertools.pairwise(users)))
    components = map(sorted, rustworkx.connected_components(graph))
    return [[constraints[number] for number in component] for component in components]


def _is_connected(group: Sequence[Table], scope: Sequence[int]) -> bool:
    """Whether a flood from one allowed state reaches all, or False if there are too many."""
    sizes = {v: n for table in group for v, n in zip(table.scope, table.values.shape, strict=True)}
    if math.prod(sizes.values()) > _LARGEST_ENUMERATION:
        return False
    allowed = np.ones([sizes[variable] for variable in scope], bool)
    for table in group:
        allowed &= table.spread(scope)
    reached, count = np.zeros_like(allowed), 0
    reached.flat[allowed.argmax()] = True
    while reached.sum() > count:
        count = reached.sum()
        for axis in range(allowed.ndim):
            reached = allowed & reached.any(axis=axis, keepdims=True)
    return count == allowed.sum()
