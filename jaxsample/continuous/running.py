"""Draws with continuous nodes, in float64, on the chunk runner."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float64

from jaxsample.continuous.kernel import sample
from jaxsample.continuous.plan import HybridPlan
from jaxsample.runtime.chunks import Chunks
from jaxsample.runtime.devices import AXIS
from jaxsample.runtime.shards import WHOLE, fetch, on_each_device, place, split
from jaxsample.runtime.tiling import current_tiling
from jaxsample.runtime.xla import as_one_kernel

_FEWEST_VALUES = 2**17
"""A chunk is one tile, which for a small model is made long enough to be worth a call."""
_MOST_VALUES = 2**24
"""A value takes eight bytes here, and even the shortest run fetches a whole chunk."""


class HybridRunner:
    """A plan on the current mesh. Each device makes its own stretch of a chunk."""

    def __init__(self, plan: HybridPlan) -> None:
        self._lanes = current_tiling().num_lanes(plan.num_rows)
        while 2 * self._lanes * (plan.num_rows + 1) <= _FEWEST_VALUES:
            self._lanes *= 2
        while self._lanes > 1 and self._lanes * plan.num_rows > _MOST_VALUES:
            self._lanes //= 2
        self._chunks = Chunks(self._lanes)
        with jax.enable_x64():
            self._plan = place(self._chunks.mesh, plan)

    def draw(
        self, key: np.ndarray, count: int, observed: np.ndarray | None
    ) -> tuple[Float64[np.ndarray, "variable draw"], Float64[np.ndarray, " draw"]]:
        """The first `count` draws, and their log weights."""
        mesh = self._chunks.mesh
        outputs = np.empty((self._plan.num_variables, count)), np.empty(count)

        def fill(where: slice) -> None:
            with jax.enable_x64():  # the setting is local to a thread
                inputs = key, self._plan, np.uint32(where.start), observed
                chunk = fetch(mesh, _draw(mesh, *inputs, lanes=self._lanes))
            for output, part in zip(outputs, chunk, strict=True):
                output[..., where] = part[..., : where.stop - where.start]

        self._chunks.fill(fill, outputs)
        return outputs


@on_each_device((WHOLE,) * 4, (split(1), split(0)))
def _draw(
    key: Array, plan: HybridPlan, start: Array, observed: Array | None, *, lanes: int
) -> tuple[Array, Array]:
    def by_variable(first: Array) -> tuple[Array, Array]:
        drawn = sample(key, plan, first + jnp.arange(lanes, dtype=jnp.uint32), observed)
        return drawn.values.T, drawn.log_weights

    # A user's function may sort or scatter, which one native routine cannot.
    kernel = by_variable if plan.is_custom else as_one_kernel(by_variable)
    return kernel(start + lax.axis_index(AXIS).astype(jnp.uint32) * lanes)
