"""What elimination leaves, and the passes back down it: marginals, draws, the likeliest state."""

import collections
import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxsample.models.factors import Stack, blocks
from jaxsample.networks.elimination.tree import BucketTree, Group

Chooser = Callable[
    [Int[np.ndarray, " variable"], Float[np.ndarray, "variable lane state"]],
    Int[np.ndarray, "variable lane"],
]
"""Picks a state for some variables, from the row of its table that each lane's states select."""


class Factorisation(NamedTuple):
    tree: BucketTree
    tables: list[Float[np.ndarray, "row state ..."]]
    """For each group, its conditionals q_r; as logs if its buckets were split or maximised."""
    log_bound: np.ndarray
    """log U, for each state of the variable that was not eliminated, if there is one."""

    def stacks(self) -> Iterator[tuple[Group, Stack]]:
        """Views of the conditionals, a block at a time, with each one's variable moved last."""
        for number, (group, table) in enumerate(zip(self.tree.groups, self.tables, strict=True)):
            for block in blocks(table) if number != self.tree.root else ():
                scopes = np.roll(group.scopes[block], -1, axis=1)
                yield group, Stack(scopes[:, -1], scopes, np.moveaxis(table[block], 1, -1))

    def marginals(
        self, targets: np.ndarray, sizes: np.ndarray, fixed: np.ndarray
    ) -> Float[np.ndarray, "state *case"]:
        """The probability of each state of each target in turn. This uses up the tables.

        The elimination must be exact, and a target that it left out must be `fixed`.
        """
        calibrate(self.tree, self.tables)
        counts, cases = sizes[targets], self.log_bound.shape
        starts = np.full(len(sizes), -1)
        starts[targets] = np.cumsum(counts) - counts
        found = np.zeros((counts.sum(), *cases))
        found[(starts + fixed)[(starts >= 0) & (fixed >= 0)]] = 1
        for number, (group, joints) in enumerate(zip(self.tree.groups, self.tables, strict=True)):
            if number != self.tree.root and (wanted := starts[group.scopes[:, 0]] >= 0).any():
                size, first = group.shape[0], starts[group.scopes[wanted, 0]]
                summed = np.einsum("rso...->rs...", joints.reshape(len(joints), size, -1, *cases))
                found[first[:, None] + np.arange(size)] = summed[wanted]
        return found

    def joint(self, variables: list[int]) -> np.ndarray:
        """The distribution of some variables that share a table. This uses up the tables."""
        calibrate(self.tree, self.tables)
        group, row = next(
            (number, row)
            for number, group in enumerate(self.tree.groups)
            for row in np.flatnonzero(
                np.isin(group.scopes, variables).sum(axis=1) == len(variables)
            )
        )
        scope = self.tree.groups[group].scopes[row].tolist()
        return np.einsum(self.tables[group][row], range(len(scope)), [*map(scope.index, variables)])

    def descend(self, states: Int[np.ndarray, "variable lane"], choose: Chooser) -> None:
        """Fill in the eliminated variables, last first, each given those that are already known.

        Where variables were maximised, only those are chosen.
        """
        groups, splits = self.tree.groups, self.tree.splits()
        only_maximised = any(group.maximised for group in groups)

        def given(group: int, rows: slice) -> np.ndarray:
            others = states[groups[group].scopes[rows, 1:].T]
            tables = self.tables[group][rows].transpose(0, *range(2, len(others) + 2), 1)
            return tables[np.arange(len(tables))[:, None], *others]

        for height, group, rows, _, _ in self.tree.steps(downwards=True):
            for places in splits.pop(height, ()):
                variable = groups[places[0][0]].scopes[places[0][1], :1]
                logs = sum(given(number, slice(row, row + 1)) for number, row in places)
                states[variable] = choose(variable, np.asarray(logs))
            if groups[group].num_parts == 1 and groups[group].maximised == only_maximised:
                variables = groups[group].scopes[rows, 0]
                states[variables] = choose(variables, given(group, rows))


def likeliest_state(_: np.ndarray, logs: np.ndarray) -> np.ndarray:
    """The `Chooser` that reads off a maximum."""
    return logs.argmax(axis=-1)


def calibrate(tree: BucketTree, tables: list[np.ndarray]) -> None:
    """Multiply each conditional by the marginal of what it is given, which makes it a joint."""
    tables[tree.root].fill(1)
    children = collections.defaultdict(list)
    for _, group, rows, link, _ in tree.steps(only_into_large=True):
        children[link.group].append((link.lacking, group, rows))
    for _, group, rows, link, receivers in tree.steps(downwards=True):
        if not tree.groups[link.group].large:
            above = np.add.reduce(tables[link.group][receivers], link.lacking)
            _multiply(tables[group][rows], above)
        elif link.group in children:  # all at once, so that they share partial sums
            known: dict[tuple[int, ...], np.ndarray] = {(): tables[link.group]}
            for lacking, child, own in sorted(children.pop(link.group), key=lambda c: len(c[0])):
                _multiply(tables[child][own], _sum_over(lacking, known))


def _multiply(conditionals: np.ndarray, marginals: np.ndarray) -> None:
    conditionals *= marginals.reshape(-1, 1, *conditionals.shape[2:])


def _sum_over(axes: tuple[int, ...], known: dict[tuple[int, ...], np.ndarray]) -> np.ndarray:
    """A sum over some axes of a table, from the smallest of its known sums, which it then joins."""
    done = min((done for done in known if set(done) <= set(axes)), key=lambda d: known[d].size)
    values = known[done]
    # One axis at a time from the front: NumPy is slow to reduce many short axes at once.
    for axis in sorted(set(axes) - set(done)):
        values = np.expand_dims(functools.reduce(np.add, np.moveaxis(values, axis, 0)), axis)
    known[axes] = values
    return values
