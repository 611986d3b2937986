"""The temperatures of an annealing run, from the sizes of a model's interactions."""

from typing import Any

import numpy as np
from jaxtyping import Float64

from jaxsample.core import portable
from jaxsample.core.errors import ArgumentError
from jaxsample.models.codes import is_traced
from jaxsample.models.energy.base import EnergyModel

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
    squares, bonds = np.zeros(len(model)), [np.zeros(0)]
    for scopes, tables in model.log_tables():
        if scopes.shape[1] > 1 and len(scopes):
            bonds.append(np.broadcast_to(_strengths(tables, scopes.shape[1]), len(scopes)))
            squares += np.bincount(
                scopes.ravel(), bonds[-1].repeat(scopes.shape[1]) ** 2, len(model)
            )
    pulls, strengths = (x[x > 0] for x in (np.sqrt(squares), np.concatenate(bonds)))
    if not len(pulls):
        return np.full(num_sweeps, coldest)
    weak, strong = np.quantile(pulls, [0.1, 0.9], method="nearest")
    cold = min(_COLD / weak, _COLD_BOND / np.quantile(strengths, 0.1, method="nearest"), coldest)
    num_quenched = min(num_sweeps, 2 + int(_QUENCH * num_sweeps))
    cooling = geometric(min(_HOT / strong, cold), cold, num_sweeps - num_quenched)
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


def _strengths(tables: np.ndarray, order: int) -> np.ndarray:
    """Half the range of each table's finite entries: |J| for two spins."""
    flat = tables.reshape(-1, np.prod(tables.shape[-order:])).T.copy()
    lowest = flat.min(axis=0, where=flat > -np.inf, initial=np.inf)
    return np.maximum(flat.max(axis=0) - lowest, 0) / 2
