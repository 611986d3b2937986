"""Pictures of draws, answers and networks. Each takes `ax=` or makes its own, and returns it."""

from jaxsample.core.imports import import_extra

import_extra("matplotlib", "plot")

from jaxsample.plot.bars import marginals  # noqa: E402
from jaxsample.plot.convergence import errors, running_mean, running_variance  # noqa: E402
from jaxsample.plot.networks import network, structure  # noqa: E402
from jaxsample.plot.traces import autocorrelation, chains, trace  # noqa: E402

__all__ = [
    "autocorrelation",
    "chains",
    "errors",
    "marginals",
    "network",
    "running_mean",
    "running_variance",
    "structure",
    "trace",
]
