"""Contingency tables of sets of variables against every other variable, counted on the device.

A case is a row of indicators, one for each state of each variable. Adding that row to the cell that
the case falls in counts a set against all the variables at once, in a few vector additions.
The tables of its subsets are then sums of its own.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float64, Int, Int32, Int64, UInt8

from jaxsample.core.indexing import at, repeat, take
from jaxsample.runtime.workers import in_order
from jaxsample.runtime.xla import compiled

Members: TypeAlias = tuple[int, ...]
"""A set of variables, in increasing order."""

MOST_MEMBERS, MOST_CELLS = 8, 2**12
"""Of a set that can be counted against the others."""

_SETS_PER_BATCH = 2**7
_INDICATORS_PER_BLOCK = 2**17  # a block of cases stays in cache for a whole batch
_VECTOR = 16
_HALF_WORD = 16


class CaseBlocks(NamedTuple):
    """Complete cases in blocks. Those that pad the last block have no weight."""

    codes: UInt8[np.ndarray, "block variable case"]
    weights: Int32[np.ndarray, "block case"]
    owners: Int32[np.ndarray, "part word"]
    """Of the indicators. Light cases are counted in half words, which is twice as fast."""
    states: Int32[np.ndarray, "part word"]

    @classmethod
    def of(cls, codes: np.ndarray, weights: np.ndarray, sizes: np.ndarray) -> Self:
        owners = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
        states = np.concatenate([np.arange(size, dtype=np.int32) for size in sizes])
        owners, states = (np.pad(x, (0, -len(x) % _VECTOR)) for x in (owners, states))
        length = max(_VECTOR, min(_INDICATORS_PER_BLOCK // len(owners), 2**10) // _VECTOR * _VECTOR)
        num_parts = 2 if weights.max() == 1 or weights.sum() < 2**_HALF_WORD else 1
        indicators = (x.reshape(-1, num_parts).T.copy() for x in (owners, states))
        padding = 0, -len(weights) % length
        blocks = np.pad(codes, ((0, 0), padding)).reshape(len(sizes), -1, length).swapaxes(0, 1)
        weights = np.pad(weights.astype(np.int32), padding).reshape(-1, length)
        return cls(np.ascontiguousarray(blocks, np.uint8), weights, *indicators)


class SetBatch(NamedTuple):
    """Sets whose cells lie one after another. Members that pad a set have a stride of 0."""

    members: Int32[np.ndarray, "set member"]
    strides: Int32[np.ndarray, "set member"]
    starts: Int32[np.ndarray, " set+1"]
    num_sets: Int32[np.ndarray, ""]


class ContingencyTables(NamedTuple):
    """Of some sets: the cells that hold any case."""

    sets: list[Members]
    counts: Int[np.ndarray, "cell indicator"]
    set_of_cell: Int[np.ndarray, " cell"]


class CaseCounter:
    """Counts cases in multiples of `unit`, which is 1 unless some weight is a fraction."""

    def __init__(
        self, codes: np.ndarray, weights: Float64[np.ndarray, " case"], sizes: np.ndarray
    ) -> None:
        # Fractions are counted in the finest unit in which the total fits an int32.
        exponent = math.frexp(math.fsum(weights))[1] - 30 if (weights % 1).any() else 0
        self.unit, units = 2.0**exponent, np.rint(np.ldexp(weights, -exponent)).astype(np.int64)
        self.sizes, self.total, self.num_cases = sizes, units.sum(), len(units)
        cases = CaseBlocks.of(codes, units, sizes)
        num_blocks, length = cases.weights.shape
        is_whole = len(cases.owners) == 1 or self.total < 2**_HALF_WORD
        step = num_blocks if is_whole else (2**_HALF_WORD - 1) // length
        self._spans = list(itertools.pairwise(np.r_[:num_blocks:step, num_blocks].astype("i4")))
        self._cases = jax.device_put(cases)

    def num_cells(self, members: Members) -> int:
        return math.prod(self.sizes[list(members)].tolist())

    def can_count(self, members: Members) -> bool:
        return len(members) <= MOST_MEMBERS and self.num_cells(members) <= MOST_CELLS

    def sums(
        self,
        sets: Iterable[Members],
        terms: Callable[[ContingencyTables], Int64[np.ndarray, "..."]],
    ) -> dict[Members, Int64[np.ndarray, "... variable"]]:
        """For each set S that is not too large and each u, a sum over the table of S + u."""
        wanted = dict.fromkeys(sorted(filter(self.can_count, sets), key=len, reverse=True))
        sources: dict[Members, Members] = {}
        derived: dict[Members, list[Members]] = {}
        for members in wanted:
            derived.setdefault(source := sources.get(members, members), []).append(members)
            sources.update(dict.fromkeys(less_one(members), source))

        def of_batch(batch: SetBatch) -> Iterable[tuple[Members, np.ndarray]]:
            tables = self._tables(batch, derived)
            firsts = np.searchsorted(tables.set_of_cell, np.arange(len(tables.sets)))
            by_set = np.add.reduceat(terms(tables), firsts)
            offsets = np.cumsum(self.sizes) - self.sizes
            return zip(tables.sets, np.add.reduceat(by_set, offsets, axis=-1), strict=True)

        return dict(itertools.chain(*in_order(of_batch, batches(list(derived), self.sizes))))

    def _tables(self, batch: SetBatch, derived: dict[Members, list[Members]]) -> ContingencyTables:
        size, dtype = int(batch.num_sets), "<u2" if len(self._cases.owners) == 2 else "<i4"
        counts = np.zeros((batch.starts[size], self.sizes.sum()), np.int32)
        for span in self._spans:
            part = np.asarray(_tabulate(self._cases, batch, *span)).view(dtype)
            counts += part[: len(counts), : counts.shape[1]]
        sets, tables = [], []
        for number, row in enumerate(np.where(batch.strides > 0, batch.members, -1)[:size]):
            source = tuple(row[row >= 0].tolist())
            table = counts[batch.starts[number] : batch.starts[number + 1]]
            table = table.reshape(*self.sizes[list(source[::-1])], -1)
            for members in derived[source]:
                axes = tuple(axis for axis, v in enumerate(source[::-1]) if v not in members)
                tables.append((table.sum(axes) if axes else table).reshape(-1, table.shape[-1]))
                sets.append(members)
        counts = np.concatenate(tables)
        cells = np.flatnonzero(counts[:, : self.sizes[0]].any(axis=1))
        set_of_cell = np.arange(len(sets)).repeat([len(table) for table in tables])
        return ContingencyTables(sets, counts[cells], set_of_cell[cells])


def less_one(members: Members) -> Iterator[Members]:
    return (members[:place] + members[place + 1 :] for place in range(len(members)))


def batches(sets: Sequence[Members], sizes: Int[np.ndarray, " variable"]) -> Iterator[SetBatch]:
    """The sets in order, as many at a time as have `MOST_CELLS` between them."""
    padded_sets = [(*each, *[-1] * (MOST_MEMBERS - len(each))) for each in sets]
    members = np.array(padded_sets, np.int32).reshape(-1, MOST_MEMBERS)
    radices = np.where(members < 0, 1, sizes[members])
    spans = np.cumprod(radices, axis=1)
    strides, ends = spans // radices * (members >= 0), np.cumsum(spans[:, -1])
    starts, first = ends - spans[:, -1], 0
    while first < len(sets):
        fitting = np.searchsorted(ends, starts[first] + MOST_CELLS, side="right")
        rows = np.arange(first, min(fitting, first + _SETS_PER_BATCH))
        padded = np.resize(rows, _SETS_PER_BATCH)
        offsets = np.append(0, ends[padded] - starts[first])
        fields = members[padded].clip(0), strides[padded], offsets, len(rows)
        yield SetBatch(*(np.asarray(field, np.int32) for field in fields))
        first += len(rows)


def tabulate(
    cases: CaseBlocks, batch: SetBatch, first: Array, stop: Array
) -> Int32[Array, "cell word"]:
    """The weight of some blocks' cases in each cell of each set that have each indicator."""

    def add_block(block: Array, counts: Array) -> Array:
        codes = at(cases.codes, block).astype(jnp.int32)
        parts = zip(cases.owners, cases.states, strict=True)
        rows = sum(
            (states == take(codes, jnp.asarray(owners)).T).astype(jnp.int32) << _HALF_WORD * part
            for part, (owners, states) in enumerate(parts)
        )
        rows = lax.optimization_barrier(rows * at(cases.weights, block)[:, None])

        def add_set(number: Array, counts: Array) -> Array:
            digits = take(codes, at(batch.members, number)) * at(batch.strides, number)[:, None]
            cells = at(batch.starts, number) + digits.sum(axis=0, dtype=jnp.int32)
            return counts.at[cells].add(rows, mode="promise_in_bounds", wrap_negative_indices=False)

        return repeat(batch.num_sets, add_set, counts)

    return lax.fori_loop(
        first, stop, add_block, jnp.zeros((MOST_CELLS, cases.owners.shape[1]), "i4")
    )


_tabulate = compiled(tabulate)
