"""The sweep of a factor graph: P(x_i = k) is in proportion to exp(beta sum_f table_f[k, rest]).

Zeros hold at every temperature. A variable chooses among those of its states that meet the fewest
zeros. In a possible joint state that is the Gibbs draw, and in any other it is a way out.
"""

import dataclasses
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float32, Int32

from jaxsample.core import categorical
from jaxsample.core.floats import halved, unfused
from jaxsample.core.indexing import take
from jaxsample.models.energy.factor_graph import FactorGraph
from jaxsample.networks.energy import sweeps
from jaxsample.networks.energy.layout import StepGroup, step_groups, sweep_order
from jaxsample.runtime.tiling import Tiling

_BITS = 29
_MOST_ROWS = 8
"""A CPU gathers lane by lane, so it is quicker to select among this many rows."""
_ZERO = np.int32(-(2**31))
"""The entry for a weight of zero."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TableSweep:
    unit: Any
    entries: Int32[Array, " entry"]
    sizes: Int32[Array, " slot"]
    groups: list[StepGroup]
    """A term is the other variables' slots and strides, and then where its table starts and its own
    variable's stride or, for a small table on a CPU, its rows' offsets and the rows."""
    penalty: Array | None = None

    @classmethod
    def of(cls, xp: Any, model: FactorGraph, tiling: Tiling, lanes: int) -> Self:
        structure, order = model.structure, sweep_order(model.structure)
        bounds = [np.zeros(1, np.float32)]
        for scopes, tables in zip(model.scopes, model.tables, strict=True):
            most = structure.degrees[scopes].max(axis=1).astype(np.float32)
            most = most[:, None] if np.ndim(tables) > scopes.shape[1] else most.max(keepdims=True)
            bounds.append(xp.where(tables == -np.inf, 0, tables).reshape(len(most), -1) * most)
        unit, scale = sweeps.choose_unit(xp, bounds, _BITS)
        logs = xp.concatenate([*map(xp.ravel, model.tables), bounds[0]])
        entries = xp.where(logs == -np.inf, _ZERO, sweeps.in_units(xp, logs, scale))

        terms, groups = _terms(model, order.slots), []
        for group in step_groups(structure, tiling, lanes, depth=1):
            own = _Terms(*(part[group.terms[0]] for part in terms))
            used = int(own.strides.any(axis=(0, 1, 2)).sum())
            others = own.others[..., :used], own.strides[..., :used]
            num_rows = int(own.num_rows.max())
            if tiling.unroll or num_rows > _MOST_ROWS or 4 * num_rows > lanes:
                groups.append(group.with_terms(*others, own.start, own.stride))
            else:
                offsets, index = _rows(own, num_rows, group.num_states)
                rows = entries[np.minimum(index, len(entries) - 1)]
                groups.append(group.with_terms(*others, offsets, rows))
        return cls(unit, entries, structure.sizes[order.variables].astype(np.int32), groups)

    def searching(self, penalty: Array) -> Self:
        return dataclasses.replace(self, penalty=penalty)

    def __call__(self, bits: Array, values: Array, beta: Array, clamped: Array | None) -> Array:
        gain = sweeps.gain(beta, self.unit)

        def draw(group: StepGroup, step: Array, values: Array) -> Array:
            states = np.arange(group.num_states, dtype=np.int32)[:, None, None]
            last = group.window(step, self.sizes)[:, None] - 1
            nothing = jnp.zeros_like(group.window(step, values), np.int32)

            def look_up(others: Array, strides: Array, *table: Array) -> Any:
                offset = nothing
                for other, stride in zip(others.T, strides.T, strict=True):
                    offset += stride[:, None] * take(values, other).astype(np.int32)
                if table[0].ndim == 1:
                    start, stride = (part[:, None] for part in table)
                    entries = take(
                        self.entries, start + offset + jnp.minimum(states, last) * stride
                    )
                else:
                    entries = _selected(offset, *table)
                return jnp.where(entries == _ZERO, 0, entries), (entries == _ZERO).astype(np.int32)

            absent = nothing + ((states > last).astype(np.int32) << 30)
            sums, zeros = group.add_terms(step, look_up, (jnp.zeros_like(absent), absent))
            return _draw(self._costs(sums, zeros, gain), group.window(step, bits))

        for group in self.groups:
            values = group.redraw(draw, values, clamped)
        return values

    def _costs(self, sums: Array, zeros: Array, gain: Array) -> Float32[Array, "state ..."]:
        """-log2 of each state's weight, over that of the likeliest."""
        sums, zeros = jnp.where(gain < 0, -sums, sums), zeros - _least(zeros)
        gaps = -_least(jnp.where(zeros == 0, -sums, 2**30)) - sums
        costs = unfused(gaps.astype(np.float32) * jnp.abs(gain))
        if self.penalty is None:
            return jnp.where(zeros == 0, costs, np.inf)
        costs += unfused(zeros.astype(np.float32) * self.penalty)
        return costs - _least(costs)


def _least(rows: Array) -> Array:
    """`rows.min(axis=0)` by halves, which fuses with what is around it."""
    while len(rows) > 1:
        rows = jnp.minimum(rows[: (len(rows) + 1) // 2], rows[len(rows) // 2 :])
    return rows[0]


def _draw(costs: Float32[Array, "state ..."], bits: Array) -> Array:
    room = np.float32(2**30 >> (len(costs) - 1).bit_length())  # for all of them in an int32
    masses = (halved(costs) * room).astype(np.int32).astype(np.uint32)
    return categorical.pick(bits, masses, len(costs), unroll_to=len(costs))


def _selected(offset: Array, offsets: Array, rows: Array) -> Int32[Array, "state width lane"]:
    entries = rows[:, 0].T[..., None]
    for row in range(1, rows.shape[1]):
        entries = jnp.where(offset == offsets[:, row, None], rows[:, row].T[..., None], entries)
    return entries


class _Terms(NamedTuple):
    """A table as one of its variables reads it. A row has an entry for each of its states."""

    start: np.ndarray
    stride: np.ndarray
    size: np.ndarray
    num_rows: np.ndarray
    others: np.ndarray
    strides: np.ndarray


def _terms(model: FactorGraph, slots: np.ndarray) -> _Terms:
    """All the terms, and then one that reads the last entry."""
    most_others = max((scopes.shape[1] for scopes in model.scopes), default=1) - 1
    terms, first = [], 0
    for scopes, tables in zip(model.scopes, model.tables, strict=True):
        (count, order), shape = scopes.shape, np.shape(tables)[-scopes.shape[1] :]
        total, *strides = np.cumprod([1, *shape[::-1]])[::-1]
        starts = first + np.arange(count) * total * (np.ndim(tables) > order)
        for axis, (stride, size) in enumerate(zip(strides, shape, strict=True)):
            rest = np.zeros((2, count, most_others), np.int32)
            rest[0, :, : order - 1] = slots[np.delete(scopes, axis, axis=1)]
            rest[1, :, : order - 1] = np.delete(strides, axis)
            terms.append((starts, *np.tile([[stride], [size], [total // size]], count), *rest))
        first += np.size(tables)
    terms.append((*np.array([[first], [0], [1], [1]]), *np.zeros((2, 1, most_others))))
    return _Terms(*(np.concatenate(part).astype(np.int32) for part in zip(*terms, strict=True)))


def _rows(terms: _Terms, num_rows: int, num_states: int) -> tuple[np.ndarray, np.ndarray]:
    """The offset of each row within its table, and the place of each of its entries."""
    start, stride, size = (part[..., None] for part in terms[:3])
    before, after = np.divmod(np.arange(num_rows, dtype=np.int32), np.maximum(stride, 1))
    offsets = before * np.maximum(stride, 1) * size + after
    steps = np.minimum(np.arange(num_states, dtype=np.int32), size - 1) * stride
    return offsets, (start + offsets)[..., None] + steps[..., None, :]
