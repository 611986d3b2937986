"""Tables over variables, stacked by shape so that a million of them are a few arrays."""

import collections
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float64, Int, Shaped

from jaxsample.core.errors import ModelError
from jaxsample.models.codes import refuse_tracers

ROW_SUM_TOLERANCE = 2e-3
"""How far from 1 a row of probabilities may sum, to allow for rounded decimals."""
BLOCK_ENTRIES = 2**17
"""Work on so many entries at a time stays in the cache, and needs no large temporaries."""
_FLOAT32_NOISE = 1e-6
"""How far below 0 an entry may be. Tools find the last one by subtracting the others from 1."""

_DIGITS = (2, 3, 4)
"""With one digit, a slip such as 0.2, 0.3, 0.4 would pass for rounding."""

_LARGEST_GAP = 0.1


class Table(NamedTuple):
    """One table, with an axis for each variable of its scope."""

    scope: tuple[int, ...]
    values: np.ndarray

    def spread(self, scope: Sequence[int]) -> np.ndarray:
        """The values, arranged to broadcast against a table over a wider `scope`."""
        return spread(self.values, [scope.index(v) for v in self.scope], len(scope))


class Stack(NamedTuple):
    """Tables of one shape. `ids` numbers them within their model."""

    ids: Int[np.ndarray, " table"]
    scopes: Int[np.ndarray, "table arity"]
    values: Shaped[np.ndarray, "table *shape"]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape[1:]

    def select(self, rows: np.ndarray) -> "Stack":
        if rows.dtype == bool and rows.all():
            return self
        return Stack(self.ids[rows], self.scopes[rows], self.values[rows])

    def log(self) -> "Stack":
        return self._replace(values=log(self.values))

    def peaks(self) -> np.ndarray:
        """The `peak` of each table of logs."""
        return peak(self.values, tuple(range(1, self.values.ndim)))

    def relative(self) -> "Stack":
        """Tables of logs, with 0 as the greatest of each."""
        return self._replace(values=self.values - self.peaks())

    def table(self, row: int) -> Table:
        return Table(tuple(self.scopes[row].tolist()), self.values[row])

    def tables(self) -> Iterator[Table]:
        return map(self.table, range(len(self.ids)))

    def flat(self) -> Shaped[np.ndarray, "table entry"]:
        return self.values.reshape(len(self.ids), -1)


def stack_tables(tables: Iterable[Table]) -> list[Stack]:
    """Group tables by shape, numbering them in the order given."""
    by_shape = collections.defaultdict(list)
    for number, (scope, values) in enumerate(tables):
        by_shape[values.shape].append((number, scope, values))
    columns = (zip(*members, strict=True) for members in by_shape.values())
    return [
        Stack(np.array(ids), np.array(scopes, np.int64), np.array(values))
        for ids, scopes, values in columns
    ]


def merge_stacks(stacks: Iterable[Stack]) -> list[Stack]:
    """One stack for each shape, and no empty one."""
    by_shape = collections.defaultdict(list)
    for stack in stacks:
        if len(stack.ids):
            by_shape[stack.shape].append(stack)
    return [
        same[0] if len(same) == 1 else Stack(*map(np.concatenate, zip(*same, strict=True)))
        for same in by_shape.values()
    ]


def select_tables(stacks: Iterable[Stack], chosen: np.ndarray) -> list[Stack]:
    """The tables whose ids a mask chooses."""
    return merge_stacks(stack.select(chosen[stack.ids]) for stack in stacks)


def merge_logs(logs: Iterable[Table], sizes: np.ndarray, limit: int) -> list[Table]:
    """The same sum in fewer tables, none of the new ones with more than `limit` entries."""
    merged: list[Table] = []
    for table in sorted(logs, key=lambda table: sorted(table.scope)):
        joint = tuple(sorted({*table.scope, *merged[-1].scope})) if merged else ()
        if merged and math.prod(sizes[list(joint)].tolist()) <= limit:
            table = Table(joint, merged.pop().spread(joint) + table.spread(joint))
        merged.append(table)
    return merged


def log(values: np.ndarray) -> np.ndarray:
    """The natural log, which for 0 is -inf and no cause for a warning."""
    with np.errstate(divide="ignore"):
        return np.log(values)


def peak(logs: np.ndarray, axis: int | tuple[int, ...] | None = None) -> np.ndarray:
    """The maximum, with its axes kept, or 0 where that is -inf: always safe to subtract."""
    highest = logs.max(axis=axis, keepdims=True)
    highest[highest == -np.inf] = 0
    return highest


def spread(values: np.ndarray, axes: Sequence[int], num_axes: int) -> np.ndarray:
    """Send the last `len(axes)` axes of `values` to `axes` of `num_axes`; the rest get size 1."""
    batch = values.ndim - len(axes)
    shape = [*values.shape[:batch], *[1] * num_axes]
    for axis, size in zip(axes, values.shape[batch:], strict=True):
        shape[batch + axis] = size
    order = sorted(range(batch, values.ndim), key=lambda axis: axes[axis - batch])
    return values.transpose(*range(batch), *order).reshape(shape)


def blocks(tables: np.ndarray) -> Iterator[slice]:
    """Slices of the first axis, each with about `BLOCK_ENTRIES` entries or a single table."""
    step = max(1, BLOCK_ENTRIES // math.prod(tables.shape[1:]))
    return (slice(start, start + step) for start in range(0, len(tables), step))


def spans_of(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The ranges with the given starts and lengths, end to end."""
    return np.arange(lengths.sum()) + (starts + lengths - np.cumsum(lengths)).repeat(lengths)


def rows_by_pattern(patterns: np.ndarray) -> Iterator[tuple[list[Any], np.ndarray]]:
    """Each distinct row of a matrix, with the numbers of the rows that equal it."""
    if not len(patterns):
        return
    if len(patterns) == 1 or (patterns == patterns[0]).all():
        yield patterns[0].tolist(), np.arange(len(patterns))
        return
    order = np.lexsort(patterns.T)
    ordered = patterns[order]
    (changes,) = (ordered[1:] != ordered[:-1]).any(axis=1).nonzero()
    for start, stop in itertools.pairwise([0, *(changes + 1).tolist(), len(order)]):
        yield ordered[start].tolist(), order[start:stop]


def as_floats(values: Any, what: str) -> np.ndarray:
    try:
        return np.asarray(values, dtype=np.float64)
    except (OverflowError, TypeError, ValueError):
        refuse_tracers(what, values)
        raise ModelError(f"{what} must be a rectangular array of numbers.") from None


def as_indices(values: Any, what: str) -> np.ndarray:
    try:
        indices = np.asarray(values)
        if indices.dtype.kind in "iu" or indices.size == 0:
            return indices.astype(np.int64)
    except (TypeError, ValueError):
        refuse_tracers(what, values)
    raise ModelError(f"{what} must be a rectangular array of integers.")


def sums_to_one(table: Float64[np.ndarray, "*row state"]) -> bool:
    with np.errstate(all="ignore"):
        return bool((np.abs(table.sum(axis=-1) - 1) <= ROW_SUM_TOLERANCE).all())


def unrounded(table: Float64[np.ndarray, "*row state"]) -> Float64[np.ndarray, "*row state"]:
    """The table with each row mended that rounding explains. Any other is left to be refused.

    >>> unrounded(np.array([[0.33, 0.33, 0.33], [0.2, 0.3, 0.4]])).round(3).tolist()
    [[0.333, 0.333, 0.333], [0.2, 0.3, 0.4]]
    """
    if (table < 0).any():
        table = np.where((table < 0) & (table > -_FLOAT32_NOISE), 0.0, table)
    with np.errstate(all="ignore"):
        sums = table.sum(axis=-1, keepdims=True)
        gaps = np.abs(sums - 1)
        if not (off := gaps[..., 0] > ROW_SUM_TOLERANCE).any():
            return table
        allowed = np.zeros_like(gaps)
        allowed[off] = np.minimum(_rounding_error(table[off]), _LARGEST_GAP)
        return np.where(gaps < allowed - _FLOAT32_NOISE, table / sums, table)


def _rounding_error(rows: Float64[np.ndarray, "row state"]) -> Float64[np.ndarray, "row 1"]:
    """Half a unit in each last place, were a row written to so many decimals or leading digits."""
    magnitudes = 10 ** np.ceil(np.log10(np.where(rows > 0, rows, _FLOAT32_NOISE)))
    error = np.zeros((len(rows), 1))
    for scale in (np.ones_like(rows), magnitudes):
        for digits in _DIGITS:
            units = scale / 10**digits
            fits = np.isclose(rows, np.rint(rows / units) * units, rtol=1e-6, atol=0)
            error = np.maximum(error, fits.all(1, keepdims=True) * units.sum(1, keepdims=True) / 2)
    return error
