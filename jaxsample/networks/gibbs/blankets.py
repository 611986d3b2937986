"""Each variable's or block's conditional given its Markov blanket, and a colouring to apply them.

Where a blanket has few states, the conditional is tabulated, and the update is a forward draw.
Elsewhere the kernel sums the costs of the variable's tables, so memory follows their sizes.
"""

import collections
import math
from collections.abc import Iterator, Sequence

import numpy as np

from jaxsample.core.fixed import FRACTION_BITS, to_costs
from jaxsample.models.factors import (
    Stack,
    Table,
    merge_logs,
    merge_stacks,
    peak,
    rows_by_pattern,
    spread,
    stack_tables,
)
from jaxsample.models.graphs import greedy_colours
from jaxsample.networks.sweep.lookups import rank_among_equals
from jaxsample.networks.sweep.schedule import Updates

_SMALLEST_MERGE = 64


class Blankets:
    """For each block, named by its leader: the variables of its blanket, and then its own."""

    def __init__(
        self, scopes: Sequence[np.ndarray], wanted: np.ndarray, leaders: np.ndarray
    ) -> None:
        """Only the blocks of the `wanted` variables are listed."""
        self.leaders, is_wanted = leaders, np.isin(np.arange(len(leaders)), wanted)
        keys = [self._keys(leaders[wanted], wanted)]
        for scope in scopes:
            tables, axes = np.nonzero(is_wanted[scope])
            keys.append(self._keys(leaders[scope[tables, axes]], scope.T.take(tables, 1)).ravel())
        everything = np.sort(np.concatenate(keys))
        self._sorted = everything[np.diff(everything, prepend=-1) > 0]
        self.blocks, rest = np.divmod(self._sorted, 2 * len(leaders))
        self.is_member, self.variables = np.divmod(rest, len(leaders))
        self.lengths = np.bincount(self.blocks, minlength=len(leaders))
        self.starts = np.cumsum(self.lengths) - self.lengths

    def _keys(self, blocks: np.ndarray, variables: np.ndarray) -> np.ndarray:
        return (2 * blocks + (self.leaders[variables] == blocks)) * len(self.leaders) + variables

    def of(self, block: int) -> np.ndarray:
        return self.variables[self.starts[block] :][: self.lengths[block]]

    def axes(self, blocks: np.ndarray, variables: np.ndarray) -> np.ndarray:
        """Where variables stand in their blocks' lists."""
        return np.searchsorted(self._sorted, self._keys(blocks, variables)) - self.starts[blocks]

    def total(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.blocks, values, minlength=len(self.leaders))

    def colours(self) -> np.ndarray:
        """A number for each block, different for blocks that share a table."""
        others = self.leaders[self.variables]
        once = self.blocks < others
        return greedy_colours(self.blocks[once], others[once], len(self.leaders))


def blanket_updates(
    logs: Sequence[Stack], unknown: np.ndarray, sizes: np.ndarray, leaders: np.ndarray, limit: int
) -> Updates:
    """One sweep over `unknown`. No new table has more than `limit` entries."""
    near = Blankets([stack.scopes for stack in logs], unknown, leaders)
    num_members = near.total(near.is_member).astype(np.int64)
    small = near.total(np.log2(sizes[near.variables])) <= math.log2(max(limit, 1)) + 1e-9
    tabulated = (num_members > 0) & (small | (near.lengths == 1))

    levels = np.zeros(len(sizes), np.int64)
    turns = rank_among_equals(leaders[unknown])
    levels[unknown] = near.colours()[leaders[unknown]] * num_members.max() + turns
    conditionals = list(_tabulate(logs, near, np.flatnonzero(tabulated), num_members, sizes))
    terms = _merge_terms(list(_terms(logs, ~tabulated[leaders])), sizes, limit)
    return Updates(levels, conditionals, *as_costs(terms, np.zeros(len(sizes))))


def summed_updates(
    logs: Sequence[Stack],
    variables: np.ndarray,
    sizes: np.ndarray,
    cliques: Sequence[np.ndarray],
    spans: np.ndarray,
) -> Updates:
    """Single sites that a kernel adds costs to: of factors over `cliques`, up to `spans` nats."""
    singles, wanted = np.arange(len(sizes)), np.isin(np.arange(len(sizes)), variables)
    near = Blankets([*(stack.scopes for stack in logs), *cliques], singles, singles)
    return Updates(near.colours(), (), *as_costs(merge_stacks(_terms(logs, wanted)), spans))


def _tabulate(
    logs: Sequence[Stack],
    near: Blankets,
    blocks: np.ndarray,
    num_members: np.ndarray,
    sizes: np.ndarray,
) -> Iterator[Stack]:
    """A block's members are drawn in turn, each given the blanket and the members before it."""
    columns = np.arange(near.lengths[blocks].max(initial=0))
    present = columns < near.lengths[blocks, None]
    variables = near.variables[np.where(present, near.starts[blocks, None] + columns, 0)]
    signatures = np.column_stack([num_members[blocks], np.where(present, sizes[variables], 0)])

    # Blocks of one shape share an array; `home` and `row` find a block's place among them.
    groups = list(rows_by_pattern(signatures))
    joints: list[np.ndarray] = []
    home, row = np.full((2, len(sizes)), -1)
    for (_, *shape), rows in groups:
        home[blocks[rows]], row[blocks[rows]] = len(joints), np.arange(len(rows))
        joints.append(np.zeros((len(rows), *filter(None, shape))))

    for stack in logs:
        owners = near.leaders[stack.scopes]
        for axis, owner in enumerate(owners.T):
            is_first = (owners[:, :axis] != owner[:, None]).all(axis=1)
            tables = np.flatnonzero(is_first & (home[owner] >= 0))
            mine = owner[tables]
            axes = near.axes(mine[:, None], stack.scopes[tables])
            # The rank keeps a block from appearing twice in one indexed addition.
            patterns = np.column_stack([home[mine], rank_among_equals(mine), axes])
            for (number, _, *places), rows in rows_by_pattern(patterns):
                values = spread(stack.values[tables[rows]], places, joints[number].ndim - 1)
                joints[number][row[mine[rows]]] += values

    for ((count, *_), rows), joint in zip(groups, joints, strict=True):
        joint -= peak(joint, axis=tuple(range(-count, 0)))
        weights = np.exp(joint, out=joint)
        for _ in range(count):
            yield Stack(blocks[rows], variables[rows, : weights.ndim - 1], weights)
            weights = weights.sum(axis=-1)


def _terms(logs: Sequence[Stack], summed: np.ndarray) -> Iterator[Stack]:
    """The tables of each variable that is not tabulated, with that variable's axis last."""
    for stack in logs:
        for axis, owner in enumerate(stack.scopes.T):
            if summed[owner].any():
                ids, scopes, values = stack.select(summed[owner])
                scopes = np.column_stack([np.delete(scopes, axis, axis=1), scopes[:, axis]])
                yield Stack(ids, scopes, np.moveaxis(values, 1 + axis, -1))


def _merge_terms(terms: Sequence[Stack], sizes: np.ndarray, limit: int) -> list[Stack]:
    """Add a variable's tables together beforehand, as far as its share of entries allows."""
    counts = np.zeros(len(sizes), np.int64)
    for term in terms:
        np.add.at(counts, term.scopes[:, -1], 1)
    shares = limit // np.maximum(counts, 1)
    roomy, by_owner = shares >= _SMALLEST_MERGE, collections.defaultdict(list)
    for term in terms:
        for table in term.select(roomy[term.scopes[:, -1]]).tables():
            by_owner[table.scope[-1]].append(table)
    merged = []
    for owner, tables in by_owner.items():
        for table in merge_logs(tables, sizes, shares[owner]):
            scope = (*(variable for variable in table.scope if variable != owner), owner)
            merged.append(Table(scope, table.spread(scope)))
    untouched = (term.select(~roomy[term.scopes[:, -1]]) for term in terms)
    return merge_stacks([*untouched, *stack_tables(merged)])


def as_costs(terms: Sequence[Stack], spans: np.ndarray) -> tuple[list[Stack], int]:
    """Costs with as many fraction bits as leave every variable's sum within 31 bits.

    `spans` are the nats that each variable's sum may have beside its terms.
    """
    terms = [term._replace(values=term.values - peak(term.values, axis=-1)) for term in terms]
    spans = spans.copy()
    for term in terms:
        flat = term.flat()
        np.add.at(spans, term.scopes[:, -1], -flat.min(axis=1, where=flat > -np.inf, initial=0))
    bits = min(FRACTION_BITS, int(30 - math.log2(1 + spans.max() / math.log(2))))
    return [term._replace(values=to_costs(term.values, bits)) for term in terms], bits
