"""Orders for graphs that are too large to search a variable at a time, found with whole arrays."""

from typing import NamedTuple, Self

import numpy as np
import scipy
from jaxtyping import Bool, Int

from jaxsample.core.bits import host_uniforms
from jaxsample.models.factors import spans_of
from jaxsample.models.graphs import adjacency, components
from jaxsample.networks.elimination.partition import Scopes

_LIGHTEST_SHARE = 0.25
"""Of the variables, the share with the smallest tables that a round chooses among."""
_STALLED = 1 / 64


class Edges(NamedTuple):
    """The pairs of variables that share a table, each once in either direction, sorted."""

    tails: Int[np.ndarray, " edge"]
    heads: Int[np.ndarray, " edge"]

    @classmethod
    def of(cls, scopes: Scopes) -> Self:
        pairs = (scope[:, :, None] << 32 | scope[:, None, :] for scope in scopes)
        return cls.distinct(np.concatenate([np.empty(0, np.int64), *map(np.ravel, pairs)]))

    @classmethod
    def distinct(cls, codes: np.ndarray) -> Self:
        """From `tail << 32 | head`, without repeats or loops."""
        codes.sort()
        tails, heads = codes >> 32, codes & 2**32 - 1
        kept = (np.diff(codes, prepend=-1) != 0) & (tails != heads)
        return cls(tails[kept], heads[kept])


class Contraction(NamedTuple):
    """Some variables in an order, the entries in their tables, and the graph that they leave."""

    order: np.ndarray
    num_entries: float
    rest: np.ndarray
    edges: Edges


def contract(
    edges: Edges,
    variables: np.ndarray,
    sizes: np.ndarray,
    late: Bool[np.ndarray, " variable"],
    *,
    give_up: float,
    most_neighbours: float = np.inf,
) -> Contraction:
    """Eliminate in rounds, each of many variables with small tables, no two of them neighbours.

    On a tree this is rake and compress (Miller and Reif 1985), which takes logarithmically many
    rounds however deep the tree is. It stops when few variables qualify, or at `give_up` entries.
    """
    rest, rounds, total = variables, [variables[:0]], 0.0
    tails, heads = np.searchsorted(rest, edges)  # the graph is renumbered as it shrinks
    while len(rest):
        degrees, own_bits = np.bincount(tails, minlength=len(rest)), _bits(sizes[rest])
        bits = own_bits + np.bincount(tails, own_bits[heads], len(rest))
        chosen = (degrees <= most_neighbours) & (late[rest] == late[rest].all())
        if most_neighbours < np.inf and chosen.mean() < _STALLED:
            break
        most_bits = np.quantile(bits[chosen], _LIGHTEST_SHARE, method="lower")
        if most_bits > _bits(1 + 4 * give_up / chosen.sum()):
            break
        chosen &= bits <= most_bits
        priority = bits + host_uniforms((np.uint32(0), np.uint32(0)), len(rounds), rest.shape)
        rivals = np.flatnonzero(chosen[tails] & chosen[heads] & (tails < heads))
        first, second = tails[rivals], heads[rivals]
        chosen[np.where(priority[first] < priority[second], second, first)] = False

        leaving = chosen[tails]
        owners, neighbours = tails[leaving], heads[leaving]
        entries = sizes[rest].astype(float)
        np.multiply.at(entries, owners, entries[neighbours])
        if total + entries[chosen].sum() > give_up:
            break
        total += entries[chosen].sum()
        rounds.append(rest[chosen])

        # Each pair of a chosen variable's neighbours is joined.
        partners = neighbours[spans_of(np.searchsorted(owners, owners), degrees[owners])]
        stays, number = ~(leaving | chosen[heads]), np.cumsum(~chosen) - 1
        tails = number[np.append(tails[stays], neighbours.repeat(degrees[owners]))]
        heads = number[np.append(heads[stays], partners)]
        rest, (tails, heads) = rest[~chosen], Edges.distinct(tails << 32 | heads)
    return Contraction(np.concatenate(rounds), total, rest, Edges(rest[tails], rest[heads]))


def leaves_first(edges: Edges, variables: np.ndarray) -> np.ndarray:
    """Breadth-first from a far end of each component, reversed.

    That joins no two variables of a tree, and sweeps along a ladder however it is numbered.
    """
    count, (tails, heads) = len(variables), np.searchsorted(variables, edges)
    order, labels = np.arange(count), components(tails, heads, count)
    for _ in range(2):
        starts = order[np.unique(labels[order], return_index=True)[1]]
        # One more vertex, from which a search reaches all the starts.
        ends = np.append(tails, np.full(len(starts), count)), np.append(heads, starts)
        reached, _ = scipy.sparse.csgraph.breadth_first_order(adjacency(*ends, count + 1), count)
        order = reached[:0:-1].astype(np.intp)
    return variables[order]


def _bits(entries: np.ndarray | float) -> np.ndarray:
    """Logarithms as whole sixteenths of a bit, whose sums tie exactly on every machine."""
    return np.rint(16 * np.log2(entries))
