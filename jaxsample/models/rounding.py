"""Rows of probabilities that miss 1 only because their entries were rounded."""

import numpy as np
from jaxtyping import Float64

from jaxsample.models.factors import ROW_SUM_TOLERANCE

_FLOAT32_NOISE = 1e-6
"""How far below 0 an entry may be. Tools find the last one by subtracting the others from 1."""

_DIGITS = (2, 3, 4)
"""With one digit, a slip such as 0.2, 0.3, 0.4 would pass for rounding."""

_LARGEST_GAP = 0.1


def unrounded(table: Float64[np.ndarray, "*row state"]) -> Float64[np.ndarray, "*row state"]:
    """The table with each row mended that rounding explains. Any other is left to be refused.

    >>> unrounded(np.array([[0.33, 0.33, 0.33], [0.2, 0.3, 0.4]])).round(3).tolist()
    [[0.333, 0.333, 0.333], [0.2, 0.3, 0.4]]
    """
    if (table < 0).any():
        table = np.where((table < 0) & (table > -_FLOAT32_NOISE), 0.0, table)
    with np.errstate(all="ignore"):
        sums = table.sum(axis=-1, keepdims=True)
        gaps = np.abs(sums - 1)
        if not (off := gaps[..., 0] > ROW_SUM_TOLERANCE).any():
            return table
        allowed = np.zeros_like(gaps)
        allowed[off] = np.minimum(_rounding_error(table[off]), _LARGEST_GAP)
        return np.where(gaps < allowed - _FLOAT32_NOISE, table / sums, table)


def _rounding_error(rows: Float64[np.ndarray, "row state"]) -> Float64[np.ndarray, "row 1"]:
    """Half a unit in each last place, were a row written to so many decimals or leading digits."""
    magnitudes = 10 ** np.ceil(np.log10(np.where(rows > 0, rows, _FLOAT32_NOISE)))
    error = np.zeros((len(rows), 1))
    for scale in (np.ones_like(rows), magnitudes):
        for digits in _DIGITS:
            units = scale / 10**digits
            fits = np.isclose(rows, np.rint(rows / units) * units, rtol=1e-6, atol=0)
            error = np.maximum(error, fits.all(1, keepdims=True) * units.sum(1, keepdims=True) / 2)
    return error
