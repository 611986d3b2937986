"""Tables laid end to end, with the arrays that say which entry a draw selects."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import jax
import numpy as np
from jax.tree import static
from jax.typing import ArrayLike
from jaxtyping import Int32, UInt32

from jaxsample.core.errors import TooLargeError
from jaxsample.core.fixed import to_costs
from jaxsample.models.factors import Stack
from jaxsample.runtime.tiling import Tiling

_FEWEST_SHARED = 256
_DEEPEST_LOG, _MOST_SHARES = 1400, 64


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Lookups:
    """Rows of `width` tables each. A draw selects entry `offset + sum(stride * value[source])`.

    Row `r` owns `arity[r]` rows of `sources` and `strides`, from `first[r]` on. Gaps have stride
    0 and offset 0, where `entries` starts with zeros.
    """

    entries: UInt32[ArrayLike, " entry"]
    offsets: Int32[ArrayLike, "row width"]
    first: Int32[ArrayLike, " row"]
    arity: Int32[ArrayLike, " row"]
    sources: Int32[ArrayLike, "source width"]
    strides: Int32[ArrayLike, "source width"]
    most_sources: int = static()
    unroll: bool = static()


def require_addressable(num_entries: int) -> None:
    if num_entries >= 2**31:
        raise TooLargeError(f"The tables have {num_entries:,} entries; the limit is 2^31.")


def pack_lookups(
    stacks: Sequence[Stack],
    cells: Sequence[np.ndarray],
    slots: np.ndarray,
    *,
    shape: tuple[int, int],
    free_axes: int,
    tiling: Tiling,
) -> Lookups:
    """Put each table at its cell, `row * width + column`, in a grid of the given shape.

    `slots` says where each variable's value is kept. The last `free_axes` axes of every table are
    left for the kernel to index.
    """
    num_rows, width = shape
    arity = np.zeros(num_rows, np.int32)
    for stack, mine in zip(stacks, cells, strict=True):
        np.maximum.at(arity, mine // width, len(stack.shape) - free_axes)
    first = np.cumsum(arity, dtype=np.int32) - arity

    start = max((stack.shape[-1] for stack in stacks), default=1)
    num_entries = start + sum(stack.values.size for stack in stacks)
    require_addressable(num_entries)
    entries = np.zeros(num_entries, np.uint32)
    offsets = np.zeros(shape, np.int32)
    sources, strides = np.zeros((2, max(1, arity.sum()), width), np.int32)
    for stack, mine in zip(stacks, cells, strict=True):
        row, column = np.divmod(mine, width)
        distinct, places = _distinct_tables(stack.flat(), np.argsort(mine))
        offsets[row, column] = start + distinct.shape[1] * places
        entries[start : start + distinct.size] = distinct.ravel()
        start += distinct.size
        for axis in range(len(stack.shape) - free_axes):
            sources[first[row] + axis, column] = slots[stack.scopes[:, axis]]
            strides[first[row] + axis, column] = math.prod(stack.shape[axis + 1 :])
    most_sources = int(arity.max(initial=0))
    return Lookups(entries, offsets, first, arity, sources, strides, most_sources, tiling.unroll)


def pack_weights(
    logs: Sequence[Stack], slots: np.ndarray, *, lanes: int, tiling: Tiling
) -> Lookups | None:
    """The costs of tables of logs that are at most 0, for `weights.total_cost`."""
    if not logs:
        return None
    logs = sorted((part for s in logs for part in _in_range(s)), key=lambda s: len(s.shape))
    counts = np.array([len(stack.ids) for stack in logs])
    width = tiling.width(lanes, counts.sum(keepdims=True))
    return pack_lookups(
        [stack._replace(values=to_costs(stack.values)) for stack in logs],
        np.split(np.arange(counts.sum()), np.cumsum(counts)[:-1]),
        slots,
        shape=(-(-counts.sum() // width), width),
        free_axes=0,
        tiling=tiling,
    )


def _in_range(logs: Stack) -> list[Stack]:
    """The same sum, with each table that is too deep for an entry cut into equal shares."""
    flat = logs.flat()
    depths = -flat.min(axis=1, initial=0, where=flat > -np.inf)
    shares = np.clip(np.ceil(depths / _DEEPEST_LOG), 1, _MOST_SHARES).astype(np.int64)
    if shares.max() == 1:
        return [logs]
    values = logs.values / shares.reshape(-1, *[1] * len(logs.shape))
    return [logs._replace(values=values).select(np.repeat(np.arange(len(shares)), shares))]


def _distinct_tables(tables: np.ndarray, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The tables in order of use, equal neighbours once, and the place of each among them.

    A lattice then reads its few tables from the nearest cache, and any model reads them in turn.
    """
    if len(tables) < _FEWEST_SHARED:
        return tables, np.arange(len(tables))
    ordered = np.ascontiguousarray(tables[order])
    rows = ordered.view(f"V{ordered[0].nbytes}").ravel()
    run_starts = np.append(True, rows[1:] != rows[:-1])
    places = np.empty(len(tables), np.int64)
    places[order] = np.cumsum(run_starts) - 1
    return ordered[run_starts], places


def rank_among_equals(keys: np.ndarray) -> np.ndarray:
    """How many earlier elements have the same key."""
    order = np.argsort(keys, kind="stable")
    ranks = np.empty(len(keys), np.int64)
    ranks[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return ranks
