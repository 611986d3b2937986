"""Float functions on the host that give the same bits under any NumPy and any instruction set.

IEEE 754 fixes the result of + - * / and sqrt, but not of `np.log` or `np.exp`, which differ
between C libraries and SIMD kernels, nor the order in which `np.sum` adds.
"""

import decimal
import functools
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from jaxtyping import Float64

Floats: TypeAlias = Float64[np.ndarray, "..."]

BLOCK = 2**15
"""So many values, and their temporaries, stay in cache."""

_MANTISSA_BITS, _BIAS = 52, 1023
_LN2 = 0.6931471805599453
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10  # k times the first is exact
_ROOT_OF_HALF = np.sqrt(np.float64(0.5)).view(np.int64)


def _in_blocks(function: Callable[[Floats], Floats]) -> Callable[[Floats], Floats]:
    @functools.wraps(function)
    def elementwise(x: Floats) -> Floats:
        flat = np.ravel(np.asarray(x, np.float64))
        result = np.empty_like(flat)
        for start in range(0, len(flat), BLOCK):
            result[start : start + BLOCK] = function(flat[start : start + BLOCK])
        return result.reshape(np.shape(x))

    return elementwise


@_in_blocks
def log(x: Floats) -> Floats:
    """Of positive normal numbers. With x = m 2^k and m near 1, log m = 2 atanh((m-1) / (m+1))."""
    k = (x.view(np.int64) - _ROOT_OF_HALF) >> _MANTISSA_BITS
    m = (x.view(np.int64) - (k << _MANTISSA_BITS)).view(np.float64)
    s = (m - 1) / (m + 1)
    return k * _LN2 + s * _polynomial(s * s, *(2 / odd for odd in range(1, 21, 2)))


@_in_blocks
def exp(x: Floats) -> Floats:
    """Of numbers up to 709, and 0 below -709. With x = k log 2 + r, e^r is its Padé approximant."""
    x = np.maximum(x, -_BIAS * _LN2)
    k = np.rint(x / _LN2)
    r = x - k * _LN2_HIGH - k * _LN2_LOW
    square = r * r
    even = _polynomial(square, 665280, 75600, 840, 1)
    odd = r * _polynomial(square, 332640, 10080, 42)
    power_of_two = ((k.astype(np.int64) + _BIAS) << _MANTISSA_BITS).view(np.float64)
    return (even + odd) / (even - odd) * power_of_two


def nearest_exp(x: Floats) -> Floats:
    """The float nearest to e^x, which `exp` may miss by one. It is slow: for a few numbers."""
    context = decimal.Context(prec=40)
    return np.reshape([float(context.exp(decimal.Decimal(v))) for v in x.ravel().tolist()], x.shape)


def normalised(weights: Floats) -> Floats:
    """Each row over its sum, which is taken from left to right."""
    return weights / np.cumsum(weights, axis=-1)[..., -1:]


def _polynomial(x: Floats, *coefficients: float) -> Floats:
    """By Horner's rule, with the constant term first."""
    total = x * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        total += coefficient
        total *= x
    return total + coefficients[0]
