"""The samplers as pure functions of arrays, ready for `jit`, `vmap` and `scan`."""

from jaxsample.continuous import kernel as hybrid
from jaxsample.continuous.filter import particles
from jaxsample.networks.gibbs import public as gibbs
from jaxsample.networks.independent import categorical, forward, importance, rejection

__all__ = ["categorical", "forward", "gibbs", "hybrid", "importance", "particles", "rejection"]
