"""The temperatures of an annealing run, from the sizes of a model's interactions."""

import functools
from typing import Any

import numpy as np
from jaxtyping import Float64

from jaxsample.core import portable
from jaxsample.core.errors import ArgumentError
from jaxsample.models.codes import is_traced
from jaxsample.models.energy.base import EnergyModel
from jaxsample.models.factors import peak

_quantile = functools.partial(np.quantile, method="nearest")

_HOT, _COLD, _COLD_BOND = 0.8, 12.0, 3.0
_SOFT, _PENALTIES = 0.9, (2.5, 24.0)
_QUENCH = 0.02
"""The share of the sweeps in which the chains are frozen, to end in a local optimum."""


def default_betas(
    model: EnergyModel, num_sweeps: int, coldest: float
) -> Float64[np.ndarray, " sweep"]:
    """Cool geometrically through the range in which the model freezes, and then quench.

    A variable's neighbours pull on it with a root mean square `pull`. A glass begins to freeze at
    beta = 1 / pull, and little moves once beta is many times that, or once its weak bonds hold.
    """
    batches = [(s, _strengths(t, s)) for s, t in model.log_tables() if s.shape[1] > 1 and len(s)]
    strong = _pulls([(scopes, most) for scopes, (most, _) in batches])
    if not len(strong):
        return np.full(num_sweeps, coldest)
    weak = _pulls([(scopes, usual) for scopes, (_, usual) in batches])
    bonds = np.concatenate([usual[usual > 0] for _, (_, usual) in batches])
    cold = min(_COLD / _quantile(weak, 0.1), _COLD_BOND / _quantile(bonds, 0.1), coldest)
    num_quenched = min(num_sweeps, 2 + int(_QUENCH * num_sweeps))
    cooling = geometric(min(_HOT / _quantile(strong, 0.9), cold), cold, num_sweeps - num_quenched)
    return np.append(cooling, geometric(cold, coldest, num_quenched + 1)[1:])


def penalties(num_sweeps: int, cross_zeros: bool) -> Float64[np.ndarray, " sweep"]:
    """For each zero that a state meets, in bits. Chains may cross zeros, but never at last."""
    num_soft = int(_SOFT * num_sweeps * cross_zeros)
    return np.append(geometric(*_PENALTIES, num_soft), np.full(num_sweeps - num_soft, 2.0**64))


def given_betas(beta: Any, num_sweeps: int) -> Float64[np.ndarray, " sweep"]:
    """A user's schedule: its first and last beta, or one for each sweep."""
    try:
        betas = np.zeros(0) if is_traced(beta) else np.asarray(beta, np.float64)
    except (TypeError, ValueError):
        betas = np.zeros(0)
    if betas.shape == (num_sweeps,) and ((betas >= 0) & (betas < np.inf)).all():
        return betas
    if betas.shape == (2,) and ((betas > 0) & (betas < np.inf)).all():
        return geometric(betas[0], betas[1], num_sweeps)
    raise ArgumentError(
        f"beta must be two positive numbers, the first and the last inverse temperature, or one "
        f"of at least 0 for each of the {num_sweeps:,} sweeps."
    )


def geometric(first: float, last: float, count: int) -> Float64[np.ndarray, " count"]:
    """Like `np.geomspace`, with the same bits on every machine. A single value is `last`."""
    high, low = portable.log(np.array([last, first]))
    return portable.exp(high - (high - low) * (np.arange(count)[::-1] / max(1, count - 1)))


def _strengths(tables: np.ndarray, scopes: np.ndarray) -> np.ndarray:
    """Half of how far each table's finite entries fall below its best, at most and typically.

    The second is the geometric mean of the most and the least. For two spins both are |J|.
    """
    flat = tables.reshape(-1, np.prod(tables.shape[-scopes.shape[1] :])).T.copy()
    falls = (peak(flat, axis=0) - flat) / 2
    most = falls.max(axis=0, where=falls < np.inf, initial=0)
    least = np.minimum(most, falls.min(axis=0, where=falls > 0, initial=np.inf))
    return np.broadcast_to([most, np.sqrt(most * least)], (2, len(scopes)))


def _pulls(batches: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """The root of the sum of each variable's squared strengths, where that is not 0."""
    members = [np.zeros(0, np.int64), *(scopes.ravel() for scopes, _ in batches)]
    squares = [np.zeros(0), *(x.repeat(scopes.shape[1]) ** 2 for scopes, x in batches)]
    totals = np.bincount(np.concatenate(members), np.concatenate(squares))
    return np.sqrt(totals[totals > 0])
