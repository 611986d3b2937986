"""Run a plan with continuous nodes in float64, a chunk of fixed shape at a time."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float64

from jaxsample.continuous import kernel as hybrid
from jaxsample.continuous.plan import HybridPlan
from jaxsample.runtime.devices import AXIS, flat_mesh
from jaxsample.runtime.hosts import Hosts
from jaxsample.runtime.shards import WHOLE, fetch, on_each_device, place, split
from jaxsample.runtime.tiling import current_tiling
from jaxsample.runtime.workers import progress_bar, spans
from jaxsample.runtime.xla import as_one_kernel

_FEWEST_VALUES = 2**17
"""A chunk is one tile, which for a small model is made long enough to be worth a call."""
_MOST_VALUES = 2**24
"""A value takes eight bytes here, and even the shortest run fetches a whole chunk."""


class HybridBatches:
    """A plan on the current mesh. Each device makes its own stretch of a chunk."""

    def __init__(self, plan: HybridPlan) -> None:
        self._hosts = Hosts(flat_mesh())
        self._mesh, self._lanes = self._hosts.mesh, current_tiling().num_lanes(plan.num_rows)
        while 2 * self._lanes * (plan.num_rows + 1) <= _FEWEST_VALUES:
            self._lanes *= 2
        while self._lanes > 1 and self._lanes * plan.num_rows > _MOST_VALUES:
            self._lanes //= 2
        with jax.enable_x64():
            self._plan = place(self._mesh, plan)

    def draw(
        self, key: np.ndarray, count: int, observed: np.ndarray | None
    ) -> tuple[Float64[np.ndarray, "variable draw"], Float64[np.ndarray, " draw"]]:
        """The first `count` draws, and their log weights."""
        values, logs = np.empty((self._plan.num_variables, count)), np.empty(count)

        def views(span: range) -> list[np.ndarray]:
            return [whole[..., span.start : span.stop] for whole in (values, logs)]

        def fill(span: range) -> None:
            with jax.enable_x64():  # the setting is local to a thread
                inputs = key, self._plan, np.uint32(span.start), observed
                chunk = fetch(self._mesh, _draw(self._mesh, *inputs, lanes=self._lanes))
            for view, part in zip(views(span), chunk, strict=True):
                view[...] = part[..., : len(span)]

        chunks = spans(0, count, self._mesh.size * self._lanes)
        with progress_bar("Drawing", count, "draws") as bar:
            for span in self._hosts.fill(fill, views, chunks):
                bar.update(len(span))
        return values, logs


@on_each_device((WHOLE,) * 4, (split(1), split(0)))
def _draw(
    key: Array, plan: HybridPlan, start: Array, observed: Array | None, *, lanes: int
) -> tuple[Array, Array]:
    def by_variable(first: Array) -> tuple[Array, Array]:
        drawn = hybrid.sample(key, plan, first + jnp.arange(lanes, dtype=jnp.uint32), observed)
        return drawn.values.T, drawn.log_weights

    # A user's function may sort or scatter, which one native routine cannot.
    kernel = by_variable if plan.is_custom else as_one_kernel(by_variable)
    return kernel(start + lax.axis_index(AXIS).astype(jnp.uint32) * lanes)
