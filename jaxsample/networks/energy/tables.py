"""The sweep of a factor graph: P(x_i = k) is in proportion to exp(beta sum_f table_f[k, rest]).

Zeros hold at every temperature. A variable chooses among those of its states that meet the fewest
zeros. In a possible joint state that is the Gibbs draw, and in any other it is a way out.
"""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Any, Self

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
from jaxsample.networks.energy.layout import Block, blocks_of, sweep_order
from jaxsample.runtime.tiling import Tiling

_BITS = 29
_ZERO = np.int32(-(2**31))
"""The entry for a weight of zero."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TableSweep:
    unit: Any
    entries: Int32[Array, " entry"]
    sizes: Int32[Array, " slot"]
    blocks: list[Block]
    """A term is where its table starts, its own variable's stride, and the others' slots and
    strides."""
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

        terms, blocks = _terms(model, order.slots), []
        for block in blocks_of(structure, tiling, lanes, depth=1):
            starts, own, others, strides = (part[block.terms[0]] for part in terms)
            used = int(strides.any(axis=(0, 1, 2)).sum())
            blocks.append(block.with_terms(starts, own, others[..., :used], strides[..., :used]))
        return cls(unit, entries, structure.sizes[order.variables].astype(np.int32), blocks)

    def searching(self, penalty: Array) -> Self:
        return dataclasses.replace(self, penalty=penalty)

    def __call__(self, bits: Array, values: Array, beta: Array, clamped: Array | None) -> Array:
        gain = sweeps.gain(beta, self.unit)

        def draw(block: Block, step: Array, values: Array) -> Array:
            states = np.arange(block.num_states, dtype=np.int32)[:, None, None]
            last = block.window(step, self.sizes)[:, None] - 1
            nothing = jnp.zeros_like(block.window(step, values), np.int32)

            def look_up(start: Array, stride: Array, others: Array, strides: Array) -> Any:
                index = nothing + start[:, None]
                for other, weight in zip(others.T, strides.T, strict=True):
                    index += weight[:, None] * take(values, other).astype(np.int32)
                entries = take(self.entries, index + jnp.minimum(states, last) * stride[:, None])
                return jnp.where(entries == _ZERO, 0, entries), (entries == _ZERO).astype(np.int32)

            absent = nothing + ((states > last).astype(np.int32) << 30)
            sums, zeros = block.add_terms(step, look_up, (jnp.zeros_like(absent), absent))
            return _draw(self._costs(sums, zeros, gain), block.window(step, bits))

        for block in self.blocks:
            values = block.redraw(draw, values, clamped)
        return values

    def _costs(self, sums: Array, zeros: Array, gain: Array) -> Float32[Array, "state ..."]:
        """-log2 of each state's weight, over that of the likeliest."""
        sums, zeros = jnp.where(gain < 0, -sums, sums), zeros - zeros.min(axis=0)
        gaps = jnp.where(zeros == 0, sums, -(2**30)).max(axis=0) - sums
        costs = unfused(gaps.astype(np.float32) * jnp.abs(gain))
        if self.penalty is None:
            return jnp.where(zeros == 0, costs, np.inf)
        costs += unfused(zeros.astype(np.float32) * self.penalty)
        return costs - functools.reduce(jnp.minimum, costs)


def _draw(costs: Float32[Array, "state ..."], bits: Array) -> Array:
    room = np.float32(2**30 >> (len(costs) - 1).bit_length())  # for all of them in an int32
    masses = (halved(costs) * room).astype(np.int32).astype(np.uint32)
    return categorical.pick(bits, masses, len(costs), unroll_to=len(costs))


def _terms(model: FactorGraph, slots: np.ndarray) -> list[np.ndarray]:
    """The parts of each term, and then of one that reads the last entry."""
    most_others = max((scopes.shape[1] for scopes in model.scopes), default=1) - 1
    terms, first = [], 0
    for scopes, tables in zip(model.scopes, model.tables, strict=True):
        count, order = scopes.shape
        size, *strides = np.cumprod([1, *np.shape(tables)[: -order - 1 : -1]])[::-1]
        starts = first + np.arange(count) * size * (np.ndim(tables) > order)
        for axis, stride in enumerate(strides):
            rest = np.zeros((2, count, most_others), np.int32)
            rest[0, :, : order - 1] = slots[np.delete(scopes, axis, axis=1)]
            rest[1, :, : order - 1] = np.delete(strides, axis)
            terms.append((starts, np.full(count, stride), *rest))
        first += np.size(tables)
    terms.append((np.array([first]), np.zeros(1), *np.zeros((2, 1, most_others))))
    return [np.concatenate(part).astype(np.int32) for part in zip(*terms, strict=True)]
