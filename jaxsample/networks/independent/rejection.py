"""Rejection sampling: draw from a proposal, and keep a draw with probability weight / bound.

For hard evidence and the prior as the proposal, that keeps the draws that agree with the evidence.
The test needs only the evidence's ancestors. The rest of a draw is made once it is accepted, by
drawing the same number again from the whole network.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Bool, Int, Int32, UInt, UInt32

from jaxsample.core.bits import Purpose, derive, random_bits
from jaxsample.core.tracing import numpy_promotion
from jaxsample.networks.independent import forward
from jaxsample.networks.sweep.schedule import Schedule
from jaxsample.networks.sweep.weights import Proposal, importance_cost


class Accepted(NamedTuple):
    values: UInt[Array, "draw variable"]
    num_accepted: Int32[Array, ""]
    """How many rows of `values` are accepted draws. Fewer than all: the budget ran out."""
    num_proposed: UInt32[Array, ""]


@numpy_promotion()
def accepts(key: Any, test: Proposal, draws: Int[ArrayLike, " *draw"]) -> Bool[Array, " *draw"]:
    """Whether each of the numbered draws is accepted."""
    cost = importance_cost(test, forward.sample_slots(key, test.schedule, draws))
    bits = random_bits(derive(key, Purpose.ACCEPT), forward.as_lanes(draws), np.uint32(0))
    return cost.accepts(bits).reshape(jnp.shape(draws))


@numpy_promotion()
def sample(
    key: Any, test: Proposal, plan: Schedule, num_draws: int, max_draws: int, batch: int = 4096
) -> Accepted:
    """The first `num_draws` accepted draws among the first `max_draws`, which is below 2^31."""

    def unfinished(carry: tuple[Array, Array, Array]) -> Array:
        _, found, first = carry
        return (found < num_draws) & (first < max_draws)

    def test_batch(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        numbers, found, first = carry
        draws = first + jnp.arange(batch, dtype=jnp.uint32)
        accepted = accepts(key, test, draws) & (draws < max_draws)
        places = found + jnp.cumsum(accepted, dtype=jnp.int32) - 1
        numbers = numbers.at[places].add(draws * accepted, mode="drop", wrap_negative_indices=False)
        return numbers, places[-1] + 1, first + batch

    start = jnp.zeros(num_draws, jnp.uint32), jnp.int32(0), jnp.uint32(0)
    numbers, found, _ = lax.while_loop(unfinished, test_batch, start)
    proposed = jnp.where(
        found >= num_draws, numbers.max(initial=0) + (num_draws > 0), jnp.uint32(max_draws)
    )
    return Accepted(forward.sample(key, plan, numbers), jnp.minimum(found, num_draws), proposed)
