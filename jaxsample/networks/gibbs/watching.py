"""Watch running chains without storing their draws: an observable's mean, or a start's effect."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxsample.core.bits import Purpose, derive_on_host
from jaxsample.core.errors import ArgumentError, BudgetError
from jaxsample.core.tracing import explaining_tracers, require_repeatable
from jaxsample.networks.gibbs.kernel import GibbsInfo
from jaxsample.networks.gibbs.running import GibbsChains
from jaxsample.networks.request import Request
from jaxsample.results.mixing import Mixing, SweepTraits
from jaxsample.runtime.thinning import Thinning
from jaxsample.runtime.workers import spans

_LONGEST_SUM = 2**10
"""Sweeps that the device adds up in float32, before the host takes over in float64."""
_SHORTEST_TALLY = 16


def require_observable(observable: Any, num_variables: int) -> None:
    if not callable(observable):
        raise ArgumentError(f"observable must be a function of a draw's codes, not {observable!r}.")
    codes = np.zeros(num_variables, np.int32)
    with explaining_tracers():
        require_repeatable("The observable", observable, codes)
    found = jax.eval_shape(observable, codes)
    parts = found if isinstance(found, tuple | list) else [found]
    if len({getattr(part, "shape", None) for part in parts}) != 1 or not hasattr(parts[0], "shape"):
        raise ArgumentError("The observable must return a number or one array. Join several.")


def half_means(
    chains: GibbsChains, observable: Callable[[Array], Any], num_variables: int, thinning: Thinning
) -> np.ndarray:
    """The mean over each half of the sweeps after the burn-in, with the chains last."""
    count = Partial(_observed, Partial(observable), np.arange(num_variables, dtype=np.int32))
    sweeps, means = range(thinning.burn_in, thinning.num_steps), []
    for half in sweeps[: len(sweeps) // 2], sweeps[len(sweeps) // 2 :]:
        pieces = spans(half.start, half.stop, _LONGEST_SUM)
        runs = (chains.run(Thinning(1, piece.start, len(piece)), count=count) for piece in pieces)
        means.append(sum(run.totals / len(half) for run in runs))
    return np.array(means)


def _observed(observable: Any, variables: Array, info: GibbsInfo) -> Array:
    rows = info.values[:, : len(variables)].astype(np.int32)
    return jax.vmap(lambda codes: jnp.asarray(observable(codes)), out_axes=-1)(rows)


def doubt_about_start(
    key: np.ndarray, chains: GibbsChains, request: Request, traits: SweepTraits
) -> str | None:
    """Why chains that a user started cannot be trusted, if so.

    Chains from one place agree even when they are stuck there, so they are judged together with as
    many others that have run as long from dispersed starts.
    """
    net, length = request.net, max(_SHORTEST_TALLY, chains.num_steps // 8)
    watched = np.arange(len(net))
    try:
        others = GibbsChains(derive_on_host(key, Purpose.REPLICATE), chains.layout)
    except BudgetError:
        return "No other start was found, so nothing shows whether the chains depend on theirs."

    def halves(group: GibbsChains) -> np.ndarray:
        return np.stack([group.tally(length, watched, traits.partners) for _ in range(2)], axis=1)

    others.tally(chains.num_steps, watched, traits.partners)
    counts, *differences = np.concatenate([halves(chains), halves(others)], axis=-1)
    observed = np.isin(watched, list(request.evidence.observed))
    mixing = Mixing(counts, length, net.domain.sizes, observed, *differences)
    verdict = mixing.verdict(net.variables, traits)
    return None if verdict else f"The draws may depend on their start. With others added: {verdict}"
