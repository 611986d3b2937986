"""Importance sampling: draw x from a proposal q, and weigh it by P(x, e) / q(x).

With the prior as the proposal this is likelihood weighting.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float32, Int, UInt

from jaxsample.core.fixed import FRACTION_BITS, Cost
from jaxsample.core.tracing import numpy_promotion
from jaxsample.networks.independent import forward
from jaxsample.networks.sweep.weights import Proposal, importance_cost


class Weighted(NamedTuple):
    values: UInt[Array, "*draw variable"]
    cost: Cost
    """-log2 of each weight over the bound on all weights, exactly, in fixed point."""

    @property
    def log_weights(self) -> Float32[Array, " *draw"]:
        """Natural logs of the weights over their bound, to rounding."""
        bits = self.cost.whole + self.cost.fraction * jnp.float32(2.0**-FRACTION_BITS)
        return jnp.where(self.cost.possible, -jnp.log(jnp.float32(2)) * bits, -jnp.inf)


@numpy_promotion()
def sample(key: Any, plan: Proposal, draws: Int[ArrayLike, " *draw"]) -> Weighted:
    """The weighted draws with the given numbers, such as `jnp.arange(n)`."""
    values, shape = forward.sample_slots(key, plan.schedule, draws), jnp.shape(draws)
    cost = Cost(*(part.reshape(shape) for part in importance_cost(plan, values)))
    return Weighted(forward.as_draws(plan.schedule, values, shape), cost)
