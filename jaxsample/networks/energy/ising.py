"""The sweep of an Ising model: P(s_i = 1) = sigmoid(2 beta (h_i + sum_j J_ij s_j))."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree import static
from jaxtyping import Int32

from jaxsample.core.indexing import take
from jaxsample.models.energy.binary import Ising
from jaxsample.networks.energy import sweeps
from jaxsample.networks.energy.layout import StepGroup, step_groups, sweep_order
from jaxsample.runtime.tiling import Tiling

_BITS = 29  # for the couplings' sum and for the field, so that the two fit an int32


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class IsingSweep:
    unit: Any
    fields: Int32[Array, " slot"]
    groups: list[StepGroup]
    """A term is a neighbour's slot and the coupling to it."""
    metropolis: bool = static()
    """Whether to propose each flip. That moves more often than a redraw, which suits annealing."""

    @classmethod
    def of(cls, xp: Any, model: Ising, tiling: Tiling, lanes: int) -> Self:
        edges, order, degrees = model.edges, sweep_order(model.structure), model.structure.degrees
        most = degrees[edges].max(axis=1, initial=0).astype(np.float32)
        unit, scale = sweeps.choose_unit(xp, [model.couplings * most, model.fields], _BITS)
        couplings = xp.pad(sweeps.in_units(xp, model.couplings, scale), (0, 1))
        neighbours = np.append(order.slots[edges.T[::-1]], np.int32(0))
        edge_of = np.append(np.tile(np.arange(len(edges)), 2), len(edges)).astype(np.int32)
        depth = 8 if degrees.mean() > 4 or degrees.max() <= 8 else 4
        groups = [
            group.with_terms(neighbours[group.terms[0]], couplings[edge_of[group.terms[0]]])
            for group in step_groups(model.structure, tiling, lanes, depth)
        ]
        return cls(unit, sweeps.in_units(xp, model.fields, scale)[order.variables], groups, False)

    def searching(self, penalty: Array) -> Self:
        return dataclasses.replace(self, metropolis=True)

    def __call__(self, bits: Array, values: Array, beta: Array, clamped: Array | None) -> Array:
        gain = sweeps.gain(beta, 2 * self.unit)

        def draw(group: StepGroup, step: Array, values: Array) -> Array:
            def pull(neighbours: Array, couplings: Array) -> Array:
                spins = 2 * take(values, neighbours).astype(np.int32) - 1
                return couplings[:, None] * spins  # a select would often run scalar on a CPU

            old = group.window(step, values) != 0
            field = jnp.zeros_like(old, np.int32) + group.window(step, self.fields)[:, None]
            log2_odds = group.add_terms(step, pull, field).astype(np.float32) * gain
            if self.metropolis:
                return sweeps.metropolis(log2_odds, group.window(step, bits), old)
            return sweeps.heat_bath(log2_odds, group.window(step, bits))

        for group in self.groups:
            values = group.redraw(draw, values, clamped)
        return values
