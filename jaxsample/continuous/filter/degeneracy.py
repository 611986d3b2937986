"""Signs that particles have lost a continuous state, although their weights look even.

When the observations pull a slow state further than its particles spread, each resampling picks the
same few from the edge of the cloud. The cloud lags behind, narrow and sure of itself. Two things
show it: much of its spread lies between blocks of relatives, and it keeps moving the same way.

The limits were set against the Kalman filter, on shifts, drifts, outliers and fixed parameters.
"""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float64

_KINSHIP_BY_CHANCE, _KINSHIP_BY_WEIGHT, _KINSHIP_KEPT = 0.03, 60, 0.85
_MOST_KINSHIP, _MOST_PULL = 0.5, 5.0
_RARE_PULL, _MOST_OF_BOTH = 3.6, 0.03
_EDGE = 2.7
"""Beyond this pull, few particles lie on the far side of the mean."""


class Degeneracy(NamedTuple):
    """As of the last resampling, for each continuous variable that the next step reads."""

    kinship: Float64[Array, "*step variable"]
    """The share of its variance that lies between blocks, above chance. A high one fades slowly."""
    pull: Float64[Array, "*step variable"]
    """How far the weights have moved its mean within its memory, in standard deviations. Where
    the model fits, this is standard normal."""
    bias: Float64[Array, " *step"]
    """How far off any filtered mean may be, in its standard deviations."""
    log_likelihood_variance: Float64[Array, " *step"]
    """What such biases have added so far."""

    @classmethod
    def none(cls, num_variables: int) -> Self:
        return cls(jnp.zeros(num_variables), jnp.zeros(num_variables), jnp.zeros(()), jnp.zeros(()))

    @property
    def is_lost(self) -> Bool[Array, "*step variable"]:
        """Whether the bias is past what the errors can allow for."""
        kinship, pull = self.kinship, abs(self.pull)
        both = (pull > _RARE_PULL) & (kinship * (pull - 3) > _MOST_OF_BOTH)
        return (kinship > _MOST_KINSHIP) | (pull > _MOST_PULL) | both

    def updated(
        self,
        shift: Float64[Array, " variable"],
        variances: tuple[Float64[Array, " variable"], Float64[Array, " variable"]],
        between: Float64[Array, " variable"],
        ess: Float64[Array, ""],
        count: int,
    ) -> "Degeneracy":
        """The weights `shift` the mean, and change the variance from the first of `variances` to
        the second, of which the part `between` lies between blocks."""
        before, after = (jnp.maximum(variance, np.finfo(float).tiny) for variance in variances)
        varies = (variances[0] > 0) & (variances[1] > 0)
        excess = jnp.where(varies, between / after, 0) - _KINSHIP_BY_WEIGHT / ess
        kinship = jnp.maximum(_KINSHIP_KEPT * self.kinship, excess - _KINSHIP_BY_CHANCE)
        # A heavy tail reaches many standard deviations with particles to spare.
        reach = jnp.sqrt(2 * jnp.log(jnp.maximum(count / ess, 1))) + 0.3
        moved = jnp.clip(shift / jnp.sqrt(before), -reach, reach)
        pull = jnp.where(varies, jnp.sqrt(jnp.minimum(after / before, 1)) * self.pull + moved, 0)

        worst, earlier = kinship.max(initial=0), self.kinship.max(initial=0)
        at_edge = jnp.where((abs(pull) > _EDGE).any(), jnp.minimum(20 / ess, 1.5), 0)
        added = 36 * jnp.maximum(worst**2 - earlier**2, 0)
        # The further a cloud of relatives is pulled, the further it lags.
        lag = 4 * kinship * jnp.hypot(1, jnp.maximum(abs(pull) - 1, 0))
        bias = jnp.maximum(lag.max(initial=0), at_edge)
        return Degeneracy(kinship, pull, bias, self.log_likelihood_variance + added)
