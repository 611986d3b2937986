"""Starts in an ordered phase, which chains that begin in disorder may never reach."""

from collections.abc import Sequence

import numpy as np
import scipy
from jaxtyping import Int

from jaxsample.models.codes import sum_tables
from jaxsample.models.factors import Stack
from jaxsample.models.graphs import adjacency

UNSET = -1
_MOST_STARTS = 16


def is_potts_like(logs: Sequence[Stack]) -> bool:
    """Whether only pairs are coupled, with the third state that lets order set in abruptly."""
    shapes = [stack.shape for stack in logs if len(stack.shape) > 1]
    return all(len(shape) == 2 for shape in shapes) and any(max(shape) > 2 for shape in shapes)


def ordered_starts(
    logs: Sequence[Stack], sizes: np.ndarray, free: np.ndarray
) -> Int[np.ndarray, "start variable"]:
    """All the `free` variables alike or, if that weighs more, each suited to a neighbour."""
    turns = np.arange(min(sizes[free].max(initial=1), _MOST_STARTS))[:, None]
    starts = turns % sizes
    if is_potts_like(logs):
        roots, follows = _spanning_tree([s for s in logs if len(s.shape) == 2], sizes)
        suited = follows[np.arange(len(sizes)), turns % sizes[roots]]
        if (suited != starts).any():
            tables = [(stack.scopes, stack.values) for stack in logs]
            starts = max(starts, suited, key=lambda rows: sum_tables(np, tables, rows).max())
    return np.where(np.isin(np.arange(len(sizes)), free), starts.astype(np.int32), UNSET)


def _spanning_tree(
    pairs: Sequence[Stack], sizes: np.ndarray
) -> tuple[Int[np.ndarray, " variable"], Int[np.ndarray, "variable state"]]:
    """Each variable's root, and its state for each of the root's, if all suit their parents."""
    ends = np.concatenate([stack.scopes for stack in pairs])
    graph = adjacency(ends[:, 0], ends[:, 1], len(sizes))
    root = int(np.bincount(ends.ravel()).argmax())
    _, parents = scipy.sparse.csgraph.breadth_first_order(graph, root, directed=False)
    parents = np.where(parents < 0, np.arange(len(sizes)), parents)
    states = np.arange(sizes.max(), dtype=np.min_scalar_type(sizes.max()))
    follows = np.tile(states, (len(sizes), 1))
    for _, scopes, logs in pairs:
        for (parent, child), tables in (scopes.T, logs), (scopes.T[::-1], logs.swapaxes(1, 2)):
            used = parents[child] == parent
            follows[child[used], : tables.shape[1]] = tables[used].argmax(axis=2)
    while (parents != parents[parents]).any():  # each pass doubles the generations spanned
        follows, parents = np.take_along_axis(follows, follows[parents], 1), parents[parents]
    return parents, follows
