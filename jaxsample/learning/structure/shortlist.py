"""The sets of parents that chains of graphs may take, in the groups that `graphs.py` draws from."""

from typing import Any

import numpy as np
from jaxtyping import Int, UInt32

from jaxsample.core import portable
from jaxsample.learning.structure.families import ParentSets, Ranking
from jaxsample.learning.structure.graphs import MANTISSA_BITS, MOST_GROUPS, WORD, GraphPlan
from jaxsample.learning.structure.scores import BIT, NAT
from jaxsample.learning.structure.search import NUM_CHAINS, Search

_COVERED, _FEWEST_LIKELY = 0.999, 32
_TRAILING = range(2 * BIT, 24 * BIT)
"""By how much a set may trail the head of its group. A heavier one would be rejected too often
where it makes a cycle, and a lighter one is never drawn."""
_NUM_CHOICES = 2**7
_LEAST_ROWS = 2**16


class Shortlist:
    """All the variables' sets, numbered in one sequence. A graph is such a number for each."""

    def __init__(self, search: Search) -> None:
        count, listed, num_listed = len(search.families), [], 0
        for child, (sets, ranking) in enumerate(
            zip(search.families.sets, search.rankings, strict=True)
        ):
            masks = _masks(sets, count)
            heads = _heads(sets, masks, ranking)
            rows = np.argsort(heads, kind="stable")[np.count_nonzero(heads < 0) :]
            numbers = np.empty(len(heads), np.int32)
            numbers[rows] = num_listed + np.arange(len(rows))
            starts = numbers[None, ranking.best[:NUM_CHAINS]]
            own = np.full(len(rows), child), rows, heads[rows] == rows, masks[rows]
            listed.append((*sets.take(rows), *own, starts))
            num_listed += len(rows)
        *fields, children, self.rows, is_head, masks, self.starts = map(
            np.concatenate, zip(*listed, strict=True)
        )
        self.sets = ParentSets(*fields)
        self._firsts, self._groups = np.flatnonzero(is_head), np.cumsum(is_head) - 1
        self._children, self._masks = children[is_head], masks
        self._order = np.argsort(search.times[:, 0])
        self.arcs = search.families.arcs(search.rankings)

    @property
    def num_groups(self) -> int:
        return len(self._firsts)

    def plan(self, sharpness: float = 1, focus: np.ndarray | None = None) -> GraphPlan:
        """For graphs in proportion to their posterior probability to the power of `sharpness`.

        Half of the moves go to the arcs in proportion to `focus`, by default the reversible ones.
        """
        firsts, groups, scores = self._firsts, self._groups, self.sets.scores
        lasts = np.append(firsts[1:], len(scores)) - 1
        first_groups = np.searchsorted(self._children, np.arange(len(self._order) + 1))
        weights = portable.exp(sharpness / NAT * (scores - scores[firsts][groups]))
        ends = np.cumsum(np.rint(weights * 2**30).astype(np.int64))
        ends -= np.append(0, ends[lasts])[groups]
        costs = -sharpness * scores[firsts] - NAT * portable.log(ends[lasts] / 2**30)
        costs -= np.minimum.reduceat(costs, first_groups[:-1])[self._children]
        exponents, fractions = np.divmod(np.minimum(costs, 2**28 * BIT), BIT)
        mantissas = np.rint(portable.exp(-fractions / NAT) * 2**MANTISSA_BITS)
        ends = np.rint(ends / ends[lasts][groups] * mantissas[groups])
        by_weight = np.lexsort([costs, self._children])

        fields: Any = (
            first_groups.astype(np.int32),
            _padded(self._masks[firsts[by_weight]], np.uint32),
            _padded(exponents[by_weight], np.int32),
            _padded(mantissas[by_weight], np.uint32),
            _padded(np.stack([firsts, lasts], axis=1)[by_weight], np.int32),
            _padded(self._masks, np.uint32),
            _padded(ends, np.int32),
            _pairs(self.arcs, self.arcs * self.arcs.T if focus is None else focus),
            self._order.astype(np.int32),
        )
        return GraphPlan(*fields)


def _padded(rows: np.ndarray, dtype: Any) -> Any:
    """To one of few lengths, since each compiles anew."""
    length = _LEAST_ROWS << 3 * -(-(len(rows) // _LEAST_ROWS).bit_length() // 3)
    table = np.zeros((length, *rows.shape[1:]), dtype)
    table[: len(rows)] = rows
    return table


def _masks(sets: ParentSets, count: int) -> UInt32[np.ndarray, "set word"]:
    variables = np.arange(count)
    bits = np.zeros((count + 1, -(-count // WORD)), np.uint32)
    bits[variables, variables // WORD] = 1 << variables % WORD
    return np.bitwise_or.reduce(bits[sets.parents.T])


def _heads(sets: ParentSets, masks: np.ndarray, ranking: Ranking) -> Int[np.ndarray, " set"]:
    """For each set, the best head that it holds and trails. Else itself if it is likely, or -1."""
    length = np.clip(len(ranking.likeliest(_COVERED)), _FEWEST_LIKELY, MOST_GROUPS - NUM_CHAINS)
    likely = np.union1d(ranking.likeliest(np.inf)[:length], ranking.best[:NUM_CHAINS])
    heads, sizes = np.full(len(masks), -1), np.bitwise_count(masks).sum(axis=1)
    heads[likely] = likely
    for size in range(sizes[likely].min() + 1, sizes.max() + 1):
        rows = np.flatnonzero(sizes == size)
        smaller = likely[(heads[likely] == likely) & (sizes[likely] < size)]
        holds = np.ones((len(rows), len(smaller)), bool)
        for words in masks.T:
            holds &= (words[smaller] & ~words[rows, None]) == 0
        best = smaller[holds.argmax(axis=1)]
        gaps = np.where(holds.any(axis=1), sets.scores[best] - sets.scores[rows], 0)
        trails = (_TRAILING.start <= gaps) & (gaps < _TRAILING.stop)
        heads[rows[trails]] = best[trails]
    return heads


def _pairs(arcs: np.ndarray, focus: np.ndarray) -> Int[np.ndarray, "move choice 2"]:
    """Each variable with its likely neighbours, and then pairs by `focus`."""

    def spread(weights: np.ndarray, count: int) -> np.ndarray:
        ends = np.cumsum(weights)
        return np.searchsorted(ends, (np.arange(count) + 0.5) / count * ends[-1])

    count, others = len(arcs), ~np.eye(len(arcs), dtype=bool)
    affinities = (np.sqrt(arcs + arcs.T) + 0.1 / count) * others
    usual = [u * count + spread(row, _NUM_CHOICES) for u, row in enumerate(affinities)]
    focused = spread((focus + 1e-12) * others, count * _NUM_CHOICES).reshape(-1, count).T
    return np.stack(np.divmod(np.hstack([usual, focused]), count), axis=-1).astype(np.int32)
