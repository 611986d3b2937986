"""The priors of each sweep: the warm-up of beta, and learning alpha and beta from the counts.

Both feed the draws, and both use functions whose last bits differ between machines. So they work
in float64 on the CPU, and round their results to a grid far coarser than those differences.
A device would need digamma in portable float32, and a longer compilation than all the stops take.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxsample.lda.sampler.collapsed import PRIOR_RANGE
from jaxsample.lda.training.likelihood import Census, DirichletMultinomial
from jaxsample.runtime.devices import cpu_device

_LARGEST_FIRST_BETA, _LARGEST_WARM_ALPHA = 2.0, 0.1
_GRID_BITS = 8  # neighbouring values differ by 0.4% to 0.8%
_LEARNED_RANGE = (1e-6, 1e3)  # a dead topic's alpha would otherwise sink to 0
_ASCENT_STEPS = 30


def warm_beta(beta: float, sweeps: np.ndarray, warm_up: int, mean_count: float) -> np.ndarray:
    """Beta at some sweeps, given the mean count of a word in a topic.

    Under the heaviest prior at which topics still form, words change topics freely, and the topics
    are better than those that freeze early under a small beta. So the warm-up lingers there: beta
    only halves, and then drops to its target. The rule was fitted on four public corpora.

    Only n_wk + beta is warmed. With V beta as heavy in the denominator, a small topic would be
    nearly all prior, fit no word, and die. As it is, small topics grow and split the large ones.
    """
    first = min(0.3 * mean_count ** (2 / 3), _LARGEST_FIRST_BETA)
    warm = _to_grid(first * 0.5 ** (sweeps / max(warm_up, 1)))
    return np.where(sweeps < warm_up, np.maximum(warm, beta), beta)


def warm_alpha(alpha: np.ndarray) -> np.ndarray:
    """What stands in for an alpha that is yet to be learned. Under a heavy one no topics form."""
    return np.minimum(alpha, _LARGEST_WARM_ALPHA)


def learn_priors(census: Census, alpha: np.ndarray, beta: float) -> tuple[np.ndarray, float]:
    """Move the priors towards the maximum of the collapsed likelihood."""
    priors = _ascend(census, np.append(alpha, beta))
    return priors[:-1], float(priors[-1])


def _ascend(census: Census, priors: np.ndarray) -> np.ndarray:
    """Gradient ascent with momentum on the logarithms of the alphas and of beta, which is last.

    Each gradient is scaled as in Minka's fixed-point iteration, so a step of 1 is safe at any size
    of corpus. With no line search and a fixed number of steps, the result is a smooth function of
    the counts, and rounding errors die away instead of choosing a branch.
    """
    low, high = np.log(np.clip(_LEARNED_RANGE, *PRIOR_RANGE))
    logs, (memory, update) = np.log(priors).clip(low, high), optimiser(len(priors) - 1)
    with jax.enable_x64(True), jax.default_device(cpu_device()):
        for _ in range(_ASCENT_STEPS):
            slopes = map(DirichletMultinomial.slopes, census, np.split(np.exp(logs), [-1]))
            gradient = np.concatenate([(lost - gained) / lost for gained, lost in slopes])
            change, memory = jax.device_get(update(gradient, memory))
            logs = (logs + change).clip(low, high)
    return _to_grid(np.exp(logs))


@functools.lru_cache(maxsize=8)
def optimiser(num_topics: int) -> tuple[Any, Callable]:
    """Its first state and its update, with all that learning needs imported and compiled."""
    import optax
    import scipy.special  # noqa: F401

    rule = optax.chain(optax.clip(1.0), optax.sgd(learning_rate=1.0, momentum=0.6))
    logs, update = np.zeros(num_topics + 1), jax.jit(rule.update)
    with jax.enable_x64(True), jax.default_device(cpu_device()):
        memory = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), jax.eval_shape(rule.init, logs))
        update(logs, memory)
    return memory, update


def _to_grid(value: Any) -> np.ndarray:
    fraction, exponent = np.frexp(value)
    return np.ldexp(np.round(fraction * 2**_GRID_BITS), exponent - _GRID_BITS)
