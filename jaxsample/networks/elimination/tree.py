"""The bucket tree, arranged so that independent buckets of one shape are eliminated together.

Parts of one shape are the rows of one array, a *group*. A *step* is a run of rows, none of which
waits for another, that send their messages to the same axes of one group. A wide tree is then a
few steps of many rows, and the cost of Python is paid for each step rather than each variable.
"""

import collections
import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Bool, Int

from jaxsample.models.factors import BLOCK_ENTRIES, Stack, rows_by_pattern, spread
from jaxsample.networks.elimination.partition import BucketPartition

_LARGEST_STACKED = 2**12
"""A larger table is a group by itself: its arithmetic outweighs Python's overhead."""

Rows: TypeAlias = slice | np.ndarray


class Group(NamedTuple):
    scopes: Int[np.ndarray, "row arity"]
    """In the order of elimination, so the variable to eliminate is first."""
    shape: tuple[int, ...]
    num_parts: int
    """How many parts the bucket of each row has: 1 unless it was split."""
    maximised: bool
    large: bool


class Link(NamedTuple):
    """How a message lines up with the tables of the group that receives it."""

    group: int
    shape: tuple[int, ...]
    """Of the rows of messages, with 1 for each axis that they lack."""
    lacking: tuple[int, ...]


Step: TypeAlias = tuple[int, int, slice, Link, Rows]
"""A height, a group, some of its rows, their link, and the rows that receive their messages."""


class BucketTree:
    """The groups and the steps of a partition. Variables are summed out unless `maximised`."""

    def __init__(
        self, parts: BucketPartition, sizes: np.ndarray, maximised: Bool[np.ndarray, " variable"]
    ) -> None:
        self._parts, arities = parts, np.diff(parts.starts)
        self._rank_of = np.full(len(sizes), len(parts.order) - 1)
        self._rank_of[parts.order[:-1]] = np.arange(len(parts.order) - 1)
        owners = np.arange(len(arities)).repeat(arities)
        self._keys = owners * len(parts.order) + parts.ranks

        # Scopes ascend, so a message needs no transposing: a mask of its parent's axes places it.
        is_sent = parts.ranks != parts.buckets[owners]
        masks = np.zeros(len(arities), np.int64)
        axes = self._axes(parts.parents[owners[is_sent]], parts.ranks[is_sent])
        np.add.at(masks, owners[is_sent], 1 << axes)

        self._group_of, kinds = self._classify(sizes, maximised)
        keys = self._group_of, parts.heights, self._group_of[parts.parents], masks
        ordered = np.lexsort((parts.parents, *keys[::-1]))
        firsts = np.searchsorted(self._group_of[ordered], np.arange(len(kinds) + 1))
        self._row_of = np.empty(len(ordered), np.int64)
        self._row_of[ordered] = np.arange(len(ordered)) - firsts[self._group_of[ordered]]
        members = [ordered[start:stop] for start, stop in itertools.pairwise(firsts.tolist())]
        self.groups = [
            kind._replace(scopes=self._scopes(mine, len(kind.shape)))
            for kind, mine in zip(kinds, members, strict=True)
        ]
        self._links = functools.cache(_link)
        self.root = int(self._group_of[-1])
        self._receivers = [self._row_of[parts.parents[mine]] for mine in members]
        self._steps = self._cut(ordered[ordered < len(ordered) - 1], np.stack(keys))

    def steps(self, *, downwards: bool = False, only_into_large: bool = False) -> Iterator[Step]:
        """From the leaves up to the root, or back."""
        steps = self._steps[:: -1 if downwards else 1]
        if only_into_large:
            steps = steps[np.array([group.large for group in self.groups])[steps[:, 2]]]
        for step in steps:
            group, height, above, mask, start, count, receiver = step.tolist()
            rows = slice(start, start + count)
            receivers = (
                slice(receiver, receiver + 1) if count == 1 else self._receivers[group][rows]
            )
            yield height, group, rows, self._links(above, self.groups[above].shape, mask), receivers

    def splits(self) -> dict[int, list[list[tuple[int, int]]]]:
        """At each height, the buckets that were split, as the group and the row of each part."""
        parts, found = self._parts, collections.defaultdict(list)
        split = np.flatnonzero(np.bincount(parts.buckets)[parts.buckets] > 1)
        for _, rows in rows_by_pattern(parts.buckets[split, None]):
            mine = split[rows]
            places = zip(self._group_of[mine].tolist(), self._row_of[mine].tolist(), strict=True)
            found[int(parts.heights[mine[0]])].append(list(places))
        return found

    def levels(self) -> Int[np.ndarray, " variable"]:
        """Greater for an eliminated variable than for the others in its bucket. Otherwise 0."""
        parts, levels = self._parts, np.zeros(len(self._rank_of), np.int64)
        levels[parts.order[parts.buckets[:-1]]] = parts.heights[-1] - parts.heights[:-1]
        return levels

    def place(self, stacks: list[Stack]) -> Iterator[tuple[int, Rows, np.ndarray]]:
        """The given tables, lined up with the group and the rows that take them."""
        ends = np.cumsum([len(stack.ids) for stack in stacks], dtype=np.int64)
        for stack, homes in zip(stacks, np.split(self._parts.homes, ends), strict=False):
            axes = self._axes(homes[:, None], self._rank_of[stack.scopes])
            kinds = np.column_stack([self._group_of[homes], axes])
            for (group, *places), tables in rows_by_pattern(kinds):
                shape, rows = self.groups[group].shape, self._row_of[homes[tables]]
                if len(tables) == 1:  # it may be large, so nothing is copied
                    table = spread(stack.values[tables[0], None], places, len(shape))
                    yield group, slice(rows[0], rows[0] + 1), table
                    continue
                by_row = np.argsort(rows, kind="stable")
                at_once = max(1, BLOCK_ENTRIES // math.prod(shape))
                for start in range(0, len(tables), at_once):
                    mine = by_row[start : start + at_once]
                    yield group, rows[mine], spread(stack.values[tables[mine]], places, len(shape))

    def _axes(self, parts: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        """Where each rank stands in the scope of a part that holds it."""
        keys = parts * len(self._parts.order) + ranks
        return np.searchsorted(self._keys, keys) - self._parts.starts[parts]

    def _scopes(self, members: np.ndarray, arity: int) -> np.ndarray:
        parts = self._parts
        return parts.order[parts.ranks[parts.starts[members, None] + np.arange(arity)]]

    def _classify(self, sizes: np.ndarray, maximised: np.ndarray) -> tuple[np.ndarray, list[Group]]:
        """The group of each part, and the groups without their scopes."""
        parts, groups = self._parts, list[Group]()
        group_of = np.empty(len(parts.buckets), np.int64)
        num_parts = np.bincount(parts.buckets)[parts.buckets]
        is_max = np.append(maximised[parts.order[:-1]], False)[parts.buckets]
        for (arity,), members in rows_by_pattern(np.diff(parts.starts)[:, None]):
            shapes = sizes[self._scopes(members, arity)]
            large = shapes.prod(axis=1) > _LARGEST_STACKED
            alone = np.where(large | (members == len(group_of) - 1), members, -1)
            kinds = np.column_stack([alone, num_parts[members], is_max[members], large, shapes])
            for (_, count, by_max, is_large, *shape), rows in rows_by_pattern(kinds):
                group_of[members[rows]] = len(groups)
                groups.append(Group(rows, tuple(shape), count, bool(by_max), bool(is_large)))
        return group_of, groups

    def _cut(self, ordered: np.ndarray, keys: np.ndarray) -> Int[np.ndarray, "step 7"]:
        """Cut the parts into steps wherever a key changes, or a block of entries is full."""
        keys, rows = keys[:, ordered], self._row_of[ordered]
        entries = np.array([min(math.prod(g.shape), _LARGEST_STACKED) for g in self.groups])
        begins = rows % (BLOCK_ENTRIES // np.maximum(entries[keys[0]], entries[keys[2]])) == 0
        begins[1:] |= (keys[:, 1:] != keys[:, :-1]).any(axis=0)
        firsts = np.flatnonzero(begins)
        counts = np.diff(firsts, append=len(ordered))
        receivers = self._row_of[self._parts.parents[ordered[firsts]]]
        steps = np.column_stack([*keys[:, firsts], rows[firsts], counts, receivers])
        return steps[np.argsort(steps[:, 1], kind="stable")]


def _link(group: int, shape: tuple[int, ...], mask: int) -> Link:
    kept = [size if mask >> axis & 1 else 1 for axis, size in enumerate(shape)]
    lacking = [1 + axis for axis in range(len(shape)) if not mask >> axis & 1]
    return Link(group, (-1, *kept), tuple(lacking))
