"""Which tables meet in which bucket, for a given order. Only scopes are read, and no values."""

import collections
import math
from array import array
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

Scopes = Sequence[Int[np.ndarray, "table arity"]]
"""The scopes of some stacks of tables."""


class BucketPartition(NamedTuple):
    """Buckets and mini-buckets, or *parts*, in the order of elimination.

    A variable is known here by its *rank* in that order. The last part is the root, which gathers
    what is left: constants, or tables over the one variable that the order may leave out.
    """

    order: Int[np.ndarray, " rank"]
    """The variable of each rank. The root's rank has the one left out, or -1."""
    ranks: Int[np.ndarray, " axis"]
    """The scopes of the parts, end to end. Each ascends, so the variable to eliminate is first."""
    starts: Int[np.ndarray, " part+1"]
    homes: Int[np.ndarray, " table"]
    """The part that takes each given table."""
    parents: Int[np.ndarray, " part"]
    """The part that takes each part's message. The root is its own parent."""
    heights: Int[np.ndarray, " part"]
    """The longest path of messages into a part's bucket."""
    buckets: Int[np.ndarray, " part"]
    """The rank of each part."""
    num_entries: float
    """In all the parts' tables. Infinite if the work was given up, and then the rest is empty."""
    num_split: float
    """Of those entries, the ones in buckets of several parts."""

    @property
    def exact(self) -> bool:
        return len(self.parents) == len(self.order)


def partition(
    scopes: Scopes,
    order: np.ndarray,
    sizes: np.ndarray,
    *,
    limit: float = math.inf,
    give_up: float = math.inf,
) -> BucketPartition:
    """The parts, if a bucket of over `limit` entries is split. Past `give_up` in all, it stops."""
    root = len(order)
    rank_of = np.full(len(sizes), root)
    rank_of[order] = np.arange(root)
    given = _joined(scope.ravel() for scope in scopes)
    order = np.append(order, given[rank_of[given] == root].max(initial=-1))
    size_of = sizes[order].astype(float).data.__getitem__

    # The tables are sorted by bucket, so that most buckets read all of theirs in one slice. The
    # loop runs once for each variable, so it reads buffers, which are quicker than arrays.
    homes = _joined(rank_of[scope].min(axis=1, initial=root) for scope in scopes)
    arities = _joined(np.full(len(scope), scope.shape[1]) for scope in scopes)
    tables = np.argsort(homes, kind="stable")
    table_ranks = rank_of[given][np.argsort(homes.repeat(arities), kind="stable")].data
    table_starts = np.append(0, np.cumsum(arities[tables]))
    first_table = np.searchsorted(homes[tables], np.arange(root + 2))
    bucket_starts = table_starts[first_table].data

    ranks, starts, buckets, receivers = array("q"), array("q", [0]), array("q"), array("q")
    waiting: dict[int, list[int]] = collections.defaultdict(list)
    message_choices: dict[int, int] = {}
    heights, table_choices = [0] * (root + 1), np.zeros(len(homes), np.int64)
    total = split = 0.0

    def entries(scope: Iterable[int]) -> float:
        return math.prod(map(size_of, scope))

    for rank in range(root):
        joint = {rank, *table_ranks[bucket_starts[rank] : bucket_starts[rank + 1]]}
        for sender in (senders := waiting.pop(rank, ())):
            joint.update(ranks[starts[sender] + 1 : starts[sender + 1]])
        parts = [joint]
        if limit < math.inf and entries(joint) > limit and len(joint) > 1:
            own = range(first_table[rank], first_table[rank + 1])
            members = [set(table_ranks[table_starts[t] : table_starts[t + 1]]) for t in own]
            members += [set(ranks[starts[s] + 1 : starts[s + 1]]) for s in senders]
            parts, choices = _split(members, entries, limit)
            split += sum(map(entries, parts)) * (len(parts) > 1)
            table_choices[tables[own]] = choices[: len(own)]
            message_choices.update(zip(senders, choices[len(own) :], strict=True))
        for part in parts:
            scope = sorted(part)
            receiver = scope[1] if len(scope) > 1 else root
            waiting[receiver].append(len(buckets))
            if heights[receiver] <= heights[rank]:
                heights[receiver] = heights[rank] + 1
            ranks.extend(scope)
            starts.append(len(ranks))
            buckets.append(rank)
            receivers.append(receiver)
            total += math.prod(map(size_of, scope))
        if total > give_up:
            return BucketPartition._make([*[order[:0]] * 7, math.inf, 0])

    ranks.extend([root] * bool(order[root] >= 0))
    starts.append(len(ranks))
    rank_of_part = np.append(buckets, root)
    first_part = np.searchsorted(rank_of_part, np.arange(root + 1))
    parents = first_part[np.append(receivers, root)]
    parents[list(message_choices)] += np.fromiter(message_choices.values(), np.int64)
    return BucketPartition(
        order=order,
        ranks=np.asarray(ranks),
        starts=np.asarray(starts),
        homes=first_part[homes] + table_choices,
        parents=parents,
        heights=np.array(heights)[rank_of_part],
        buckets=rank_of_part,
        num_entries=total,
        num_split=split,
    )


def _split(
    members: list[set[int]], entries: Callable[[set[int]], float], limit: float
) -> tuple[list[set[int]], list[int]]:
    """The scopes of a bucket's mini-buckets, and which takes each member: first fit, by size."""
    parts: list[set[int]] = []
    choices, rooms = [0] * len(members), list[float]()
    for number, member in sorted(enumerate(members), key=lambda item: -entries(item[1])):
        fits = (entries(member - part) <= room for part, room in zip(parts, rooms, strict=True))
        choices[number] = choice = next((k for k, fit in enumerate(fits) if fit), len(parts))
        if choice == len(parts):
            parts.append(set())
            rooms.append(0)
        parts[choice] |= member
        rooms[choice] = max(1, limit / entries(parts[choice]))
    return parts, choices


def _joined(arrays: Iterable[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.empty(0, np.int64), *arrays])
