"""Loopy belief propagation (Pearl 1988) on the host, for many starting points at once.

It is cheap at any size and treewidth, and never an answer here: its fixed points say where a
posterior's modes may be, and the chains then weigh them. Arrays have the table axis last, which
spares NumPy its slow loops over a few states.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxsample.models.factors import Stack

_FAINTEST = 1e-12
"""Zeros are raised to this, so that held states that contradict each other are merely light."""
_DAMPING = 0.3
_MOST_ROUNDS = 60
_SETTLED, _SETTLED_LOG = 1e-3, 0.05
"""A marginal near 1 can stand still while the messages behind it are changing fast."""
_ENTRIES_AT_ONCE = 2**20


class Beliefs(NamedTuple):
    """Where one run ended. A *cell* is one state of one variable."""

    marginals: Float[np.ndarray, " cell"]
    messages: Float[np.ndarray, " message"]
    """From each variable to each of its tables: its marginal were that table absent."""
    log_totals: Float[np.ndarray, " variable"]
    """Each variable's share of Bethe's estimate of the log of the total weight."""
    settled: bool


class BeliefPropagation:
    """Tables, and the cells that each of their messages is about."""

    def __init__(
        self, logs: Sequence[Stack], sizes: Int[np.ndarray, " variable"], drawn: np.ndarray
    ) -> None:
        """Runs are compared by the variables that chains draw, which are those in `drawn`."""
        self.drawn = np.isin(np.arange(len(sizes)), drawn)
        self.logs, self.sizes, self.first_cells = logs, sizes, np.cumsum(sizes) - sizes
        self.num_entries = sum(stack.values.size for stack in logs) + int(sizes.sum())

    @functools.cached_property
    def owners(self) -> Int[np.ndarray, " cell"]:
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @functools.cached_property
    def _tables(self) -> list[np.ndarray]:
        tables = (np.moveaxis(stack.relative().values, 0, -1)[None] for stack in self.logs)
        return [np.exp(table, order="C") + _FAINTEST for table in tables]

    @functools.cached_property
    def _cells(self) -> Int[np.ndarray, " message"]:
        return np.concatenate(
            [
                (self.first_cells[variables] + np.arange(size)[:, None]).ravel()
                for stack in self.logs
                for variables, size in zip(stack.scopes.T, stack.shape, strict=True)
            ]
        )

    def hold(self, variables: np.ndarray, states: Int[np.ndarray, "run held"]) -> list[Beliefs]:
        """A run for each row of `states`, with the variables held in them."""
        found = []
        for batch in self._batches(len(states)):
            held = np.tile(np.isin(self.owners, variables), (len(batch), 1))
            np.put_along_axis(held, self.first_cells[variables] + states[batch], False, axis=1)
            fields = np.where(held, -np.inf, 0)
            found += self._settle(fields, fields, np.zeros((len(batch), len(self._cells))))
        return found

    def quench(self, tilts: Float[np.ndarray, "run cell"], beta: float) -> list[Beliefs]:
        """A run from each row of log marginals. It first settles with the tables to the power
        `beta`, since an ordered mode that is out of reach when warm attracts when cold."""
        found, cold = [], [table**beta + _FAINTEST for table in self._tables]
        for batch in self._batches(len(tilts)):
            fields, logs = np.zeros(tilts[batch].shape), np.zeros((len(batch), len(self._cells)))
            totals, logs, _ = self._iterate(cold, fields, tilts[batch], logs)
            found += self._settle(fields, totals, logs)
        return found

    def by_table(self, messages: Float[np.ndarray, "run message"]) -> Iterator[list[np.ndarray]]:
        """For each stack, a view for each of its axes, with the axes (run, state, table)."""
        start = 0
        for stack in self.logs:
            views = []
            for size in stack.shape:
                stop = start + size * len(stack.ids)
                views.append(messages[:, start:stop].reshape(len(messages), size, -1))
                start = stop
            yield views

    def _by_variable(self, cells: Float[np.ndarray, "... cell"]) -> np.ndarray:
        return np.add.reduceat(cells, self.first_cells, axis=-1)

    def distances(self, one: Beliefs, other: Beliefs) -> Float[np.ndarray, " variable"]:
        """Squared Hellinger distances: 0 for equal marginals, and 1 for disjoint ones."""
        return self.drawn * (1 - self._by_variable(np.sqrt(one.marginals * other.marginals)))

    def _batches(self, count: int) -> list[np.ndarray]:
        size = max(1, _ENTRIES_AT_ONCE // self.num_entries)
        return np.split(np.arange(count), range(size, count, size)) if count else []

    def _iterate(
        self, tables: list[np.ndarray], fields: np.ndarray, totals: np.ndarray, logs: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`logs` are the tables' messages, and `totals` their sums with the `fields`."""
        marginals = np.zeros_like(totals)
        for _ in range(_MOST_ROUNDS):
            logs, old_logs = self._update(tables, totals, logs), logs
            totals, old_marginals = fields + self._gather(logs), marginals
            marginals, _ = self._normalise(totals)
            settled = np.abs(marginals - old_marginals).max(axis=1) < _SETTLED
            settled &= np.abs(logs - old_logs).max(axis=1) < _SETTLED_LOG
            if settled.all():
                break
        return totals, logs, settled

    def _settle(self, fields: np.ndarray, totals: np.ndarray, logs: np.ndarray) -> list[Beliefs]:
        totals, logs, settled = self._iterate(self._tables, fields, totals, logs)
        marginals, log_totals = self._normalise(totals)
        messages = self._messages(totals, logs)
        views = zip(self.by_table(messages), self.by_table(np.exp(logs)), strict=True)
        for stack, table, (inward, outward) in zip(self.logs, self._tables, views, strict=True):
            share = np.log(_summed_out(table, inward)[:, 0]) / len(inward)
            for variables, one, other in zip(stack.scopes.T, inward, outward, strict=True):
                counted_twice = np.log((one * other).sum(axis=1))
                log_totals += _sum_at(variables, share - counted_twice, len(self.sizes))
        return list(map(Beliefs, marginals, messages, log_totals, settled.tolist()))

    def _update(self, tables: list[np.ndarray], totals: np.ndarray, logs: np.ndarray) -> np.ndarray:
        """One round of sum-product messages from every table, as damped logs."""
        new = np.empty_like(logs)
        views = zip(self.by_table(self._messages(totals, logs)), self.by_table(new), strict=True)
        for table, (inward, outward) in zip(tables, views, strict=True):
            for axis, partial in partial_sums(table, inward):
                outward[axis][:] = _summed_out(partial, inward[:axis])
        return _DAMPING * logs + (1 - _DAMPING) * np.log(new)

    def _messages(self, totals: np.ndarray, logs: np.ndarray) -> np.ndarray:
        messages = totals.take(self._cells, axis=1) - logs
        for views in self.by_table(messages):
            for view in views:
                np.exp(view - view.max(axis=1, keepdims=True), out=view)
                view /= view.sum(axis=1, keepdims=True)
        return messages

    def _gather(self, logs: np.ndarray) -> np.ndarray:
        return _sum_at(self._cells, logs, len(self.owners))

    def _normalise(self, logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each variable's distribution, and the log of what it was divided by."""
        peaks = np.maximum.reduceat(logs, self.first_cells, axis=1)
        weights = np.exp(logs - peaks.take(self.owners, axis=1))
        totals = self._by_variable(weights)
        return weights / totals.take(self.owners, axis=1), peaks + np.log(totals)


def partial_sums(
    table: Float[np.ndarray, "#run *shape table"], messages: Sequence[np.ndarray]
) -> Iterator[tuple[int, np.ndarray]]:
    """Each axis from the last on, and the table with later ones summed out against messages."""
    for axis in reversed(range(len(messages))):
        yield axis, table
        if axis:
            table = np.einsum("r...st,rst->r...t", table, messages[axis])


def _summed_out(table: np.ndarray, messages: Sequence[np.ndarray]) -> np.ndarray:
    """The same for the first axes, which leaves the axes (run, rest, table)."""
    for message in messages:
        table = np.einsum("rs...t,rst->r...t", table, message)
    return table.reshape(len(table), -1, table.shape[-1])


def _sum_at(places: np.ndarray, rows: np.ndarray, count: int) -> np.ndarray:
    return np.array([np.bincount(places, row, count) for row in rows])
