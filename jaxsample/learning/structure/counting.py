"""Contingency tables of sets of variables against every other variable, counted on the device.

A case is a row of indicators, one for each state of each variable. Adding that row to the cell that
the case falls in counts a set against all the variables at once, in a few vector additions.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Int, Int32, UInt8

from jaxsample.core.indexing import at, repeat, take
from jaxsample.runtime.xla import compiled

Members: TypeAlias = tuple[int, ...]
"""A set of variables, in increasing order."""

MOST_MEMBERS, MOST_CELLS = 8, 2**12
"""Of a set that can be counted against the others."""

_SETS_PER_BATCH = 2**7
_INDICATORS_PER_BLOCK = 2**17  # a block of cases stays in cache for a whole batch
_VECTOR = 16


class Cases(NamedTuple):
    """Complete cases in blocks. Those that pad the last block have no weight."""

    codes: UInt8[np.ndarray, "block variable case"]
    weights: Int32[np.ndarray, "block case"]
    owners: Int32[np.ndarray, " indicator"]
    states: Int32[np.ndarray, " indicator"]

    @classmethod
    def of(cls, codes: np.ndarray, weights: np.ndarray, sizes: np.ndarray) -> Self:
        owners = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
        states = np.concatenate([np.arange(size, dtype=np.int32) for size in sizes])
        owners, states = (np.pad(x, (0, -len(x) % _VECTOR)) for x in (owners, states))
        length = max(_VECTOR, min(_INDICATORS_PER_BLOCK // len(owners), 2**10) // _VECTOR * _VECTOR)
        padding = 0, -len(weights) % length
        blocks = np.pad(codes, ((0, 0), padding)).reshape(len(sizes), -1, length).swapaxes(0, 1)
        weights = np.pad(weights.astype(np.int32), padding).reshape(-1, length)
        return cls(np.ascontiguousarray(blocks, np.uint8), weights, owners, states)


class Batch(NamedTuple):
    """Sets whose cells lie one after another. Members that pad a set have a stride of 0."""

    members: Int32[np.ndarray, "set member"]
    strides: Int32[np.ndarray, "set member"]
    starts: Int32[np.ndarray, " set"]
    num_sets: Int32[np.ndarray, ""]


def batches(sets: Sequence[Members], sizes: Int[np.ndarray, " variable"]) -> Iterator[Batch]:
    """The sets in order, as many at a time as have `MOST_CELLS` between them."""
    members = np.array([(*each, *[-1] * (MOST_MEMBERS - len(each))) for each in sets], np.int32)
    radices = np.where(members < 0, 1, sizes[members])
    spans = np.cumprod(radices, axis=1)
    strides, ends = spans // radices * (members >= 0), np.cumsum(spans[:, -1])
    starts, first = ends - spans[:, -1], 0
    while first < len(sets):
        fitting = np.searchsorted(ends, starts[first] + MOST_CELLS, side="right")
        rows = np.arange(first, min(fitting, first + _SETS_PER_BATCH))
        padded = np.resize(rows, _SETS_PER_BATCH)
        fields = members[padded].clip(0), strides[padded], starts[padded] - starts[first], len(rows)
        yield Batch(*(np.asarray(field, np.int32) for field in fields))
        first += len(rows)


def tabulate(cases: Cases, batch: Batch) -> Int32[Array, "cell indicator"]:
    """The weight of the cases in each cell of each set that have each state of each variable."""

    def add_block(block: Array, counts: Array) -> Array:
        codes = at(cases.codes, block).astype(jnp.int32)
        has_state = cases.states == take(codes, jnp.asarray(cases.owners)).T
        rows = lax.optimization_barrier(has_state * at(cases.weights, block)[:, None])

        def add_set(number: Array, counts: Array) -> Array:
            digits = take(codes, at(batch.members, number)) * at(batch.strides, number)[:, None]
            cells = at(batch.starts, number) + digits.sum(axis=0, dtype=jnp.int32)
            return counts.at[cells].add(rows, mode="promise_in_bounds", wrap_negative_indices=False)

        return repeat(batch.num_sets, add_set, counts)

    return repeat(len(cases.codes), add_block, jnp.zeros((MOST_CELLS, len(cases.owners)), "int32"))


count = compiled(tabulate)
