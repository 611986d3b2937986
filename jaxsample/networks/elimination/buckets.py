"""Bucket elimination (Dechter 1999), on the host in float64.

Summing out the variables one by one rewrites a product of tables as a chain of conditionals. A
bucket that would be too large is split into mini-buckets, each summed alone with Hölder's
inequality (Liu and Ihler 2011). The result is then an upper bound U on the total, and

    product of the tables = U * prod over buckets, prod over their R parts, of q_r^(1/R),

where each q_r is a conditional of the bucket's variable. Drawing from the mixture of the q_r gives
importance weights of at most U (Liu, Fisher and Ihler 2015).
"""

import collections
import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxsample.models.factors import Table, log, peak

_FAINTEST = 1e-12  # a state that is faint downstream must not look impossible


class Part(NamedTuple):
    """A bucket or a mini-bucket. Its result is numbered after all the tables before it."""

    scope: tuple[int, ...]
    """In the order of elimination, so the variable to sum out is first."""
    members: list[int]


class Layout(NamedTuple):
    buckets: list[list[Part]]
    num_entries: int

    @property
    def exact(self) -> bool:
        return all(len(parts) == 1 for parts in self.buckets)


class Chain(NamedTuple):
    conditionals: list[list[Table]]
    """For each bucket in turn, its q_r, as logs if there are several. The first axis is the
    bucket's variable."""
    log_bound: np.ndarray
    """log U, for each state of the variables that were not eliminated."""


def lay_out(
    scopes: Iterable[Sequence[int]], order: Sequence[int], sizes: np.ndarray, limit: float
) -> Layout:
    """Which tables meet in which bucket, if no new table may have more than `limit` entries."""
    position = collections.defaultdict(lambda: len(order), {v: i for i, v in enumerate(order)})
    size_of = sizes.tolist()
    waiting = collections.defaultdict(list)
    known: list[frozenset[int]] = []

    def entries(scope: Iterable[int]) -> int:
        return math.prod(size_of[variable] for variable in scope)

    def enter(scope: Sequence[int]) -> None:
        waiting[min(map(position.__getitem__, scope), default=len(order))].append(len(known))
        known.append(frozenset(scope))

    for scope in scopes:
        enter(scope)
    buckets = []
    for turn in range(len(order)):
        groups: list[tuple[set[int], list[int]]] = []
        for member in sorted(waiting.pop(turn), key=lambda member: -entries(known[member])):
            for joint, members in groups:
                if known[member] <= joint or entries(joint | known[member]) <= limit:
                    joint |= known[member]
                    members.append(member)
                    break
            else:
                groups.append((set(known[member]), [member]))
        buckets.append([Part(tuple(sorted(s, key=position.__getitem__)), m) for s, m in groups])
        for part in buckets[-1]:
            enter(part.scope[1:])
    return Layout(buckets, sum(entries(part.scope) for parts in buckets for part in parts))


def eliminate(logs: Sequence[Table], layout: Layout, sizes: np.ndarray, passes: int = 1) -> Chain:
    """Sum out the variables of a layout from the product of tables, which are given as logs.

    Each further pass tightens the bound, using what the last one found downstream of each split.
    """
    splits: dict[int, _Split] = collections.defaultdict(_Split)
    best = chain = _sum_out(logs, layout, sizes, splits)
    for _ in range(passes - 1 if splits and best.log_bound > -np.inf else 0):
        _look_downstream(chain, layout, len(logs), splits)
        chain = _sum_out(logs, layout, sizes, splits)
        best = min(best, chain, key=lambda chain: float(chain.log_bound))
    return best


@dataclass
class _Split:
    """What a mini-bucket remembers from one pass to the next, all as logs."""

    shift: np.ndarray | float = 0.0
    """Added to it, and taken from the other parts of its bucket."""
    totals: np.ndarray | float = 0.0
    """Its last sums over its variable."""
    downstream: np.ndarray | float = 0.0
    """What the later buckets make of each state of its other variables."""


def _sum_out(
    logs: Sequence[Table], layout: Layout, sizes: np.ndarray, splits: dict[int, _Split]
) -> Chain:
    pending = dict(enumerate(logs))
    conditionals: list[list[Table]] = []
    count = len(logs)
    for parts in layout.buckets:
        tables = [_add([pending.pop(m) for m in part.members], part, sizes) for part in parts]
        if len(parts) == 1:
            pending[count] = Table(parts[0].scope[1:], normalise(tables[0].values))
        else:
            mine = [splits[count + number] for number in range(len(parts))]
            _match_marginals(tables, mine)
            for number, ((scope, values), split) in enumerate(zip(tables, mine, strict=True)):
                split.totals = _log_sum(values, (0,))[0]
                values -= _finite(split.totals)
                pending[count + number] = Table(scope[1:], split.totals / len(parts))
        conditionals.append(tables)
        count += len(parts)
    return Chain(conditionals, sum((table.values for table in pending.values()), np.zeros(())))


def _match_marginals(tables: list[Table], splits: list[_Split]) -> None:
    """Raise each part to the power R, and shift mass so that they agree on what they share."""
    shared = set.intersection(*(set(table.scope) for table in tables))
    beliefs = []
    for (scope, values), split in zip(tables, splits, strict=True):
        values *= len(tables)
        values += split.shift
        others = tuple(axis for axis, variable in enumerate(scope) if variable not in shared)
        beliefs.append(_log_sum(values + split.downstream, others))
    mean = np.mean([belief.ravel() for belief in beliefs], axis=0)
    for (_, values), split, belief in zip(tables, splits, beliefs, strict=True):
        shift = mean.reshape(belief.shape) - _finite(belief)
        values += shift
        split.shift = split.shift + shift


def _look_downstream(chain: Chain, layout: Layout, first: int, splits: dict[int, _Split]) -> None:
    """Push each part's marginal back to the parts that fed it."""
    parts = [part for bucket in layout.buckets for part in bucket]
    tables = [table for bucket in chain.conditionals for table in bucket]
    given: dict[int, np.ndarray] = {}
    for number in reversed(range(first, first + len(parts))):
        (scope, values), above = tables[number - first], given.pop(number, np.ones(()))
        if number in splits:
            values, split = np.exp(values), splits[number]
            split.downstream = np.log(above + _FAINTEST) - _finite(split.totals)
        summed = [Table(scope, values * above)]
        for member in parts[number - first].members:
            if member >= first:
                given[member] = _sum_to(summed, parts[member - first].scope[1:])


def marginals(chain: Chain, batch: int | None = None) -> dict[int, np.ndarray]:
    """Each variable's marginal under an exact chain, whose tables this overwrites.

    With `batch`, a variable that was not eliminated, they are given for each of its states.
    """
    children = collections.defaultdict(list)
    for (table,) in chain.conditionals:
        if len(table.scope) > 1:
            children[table.scope[1]].append(table)
    found = {}
    for (joint,) in reversed(chain.conditionals):
        variable, summed = joint.scope[0], [joint]
        for child in sorted(children.pop(variable, []), key=lambda child: -child.values.size):
            np.multiply(child.values, _sum_to(summed, child.scope[1:]), out=child.values)
        found[variable] = _sum_to(summed, [v for v in joint.scope if v in (variable, batch)])
    return found


def _add(tables: list[Table], part: Part, sizes: np.ndarray) -> Table:
    """The sum of tables, in a new array. Small ones go first, so that few passes are large."""
    *small, largest = sorted((table.spread(part.scope) for table in tables), key=np.size)
    total, nothing = np.empty(sizes[list(part.scope)]), np.zeros(())
    return Table(part.scope, np.add(functools.reduce(np.add, small, nothing), largest, out=total))


def normalise(logs: np.ndarray) -> np.ndarray:
    """Turn logs into a conditional of the first axis, in place, and return the log of each sum."""
    highest = peak(logs, axis=0)
    np.exp(np.subtract(logs, highest, out=logs), out=logs)
    totals = logs.sum(axis=0, keepdims=True)
    logs /= np.maximum(totals, 1)  # a total is at least 1, or else 0
    return (log(totals) + highest)[0]


def _log_sum(logs: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    highest = peak(logs, axes)
    return log(np.exp(logs - highest).sum(axis=axes, keepdims=True)) + highest


def _finite(logs: np.ndarray | float) -> np.ndarray:
    """With 0 for -inf, so that subtracting it from a table leaves its zeros alone."""
    return np.where(logs == -np.inf, 0, logs)


def _sum_to(summed: list[Table], scope: Sequence[int]) -> np.ndarray:
    """A marginal from the smallest table in `summed` that holds it, which it then joins."""
    holders = (table for table in summed if set(scope) <= set(table.scope))
    source = min(holders, key=lambda table: table.values.size)
    values = source.values
    # One axis at a time from the front: NumPy is slow to reduce many short axes at once.
    dropped = [axis for axis, variable in enumerate(source.scope) if variable not in scope]
    for gone, axis in enumerate(dropped):
        values = functools.reduce(np.add, np.moveaxis(values, axis - gone, 0))
    if dropped:
        summed.append(Table(tuple(scope), values))
    return values
