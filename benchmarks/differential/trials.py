"""What a group of families must provide, and how one route's result is judged.

A group is a module of this package with `FAMILIES`, which maps a family's name to a function from
a NumPy generator to a `Case`. Its truth must come from an oracle that uses no jaxsample.
"""

import warnings
from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import numpy as np

import jaxsample as js

OUTCOMES = "right", "refused", "wrong"
STDERRS = 5.0
"""A right value misses by more than so many of its standard errors under once in a million."""


class Result(NamedTuple):
    values: np.ndarray
    stderrs: np.ndarray
    trusted: bool = True
    """The verdict. A bad one counts as a refusal, as does a `JaxsampleError`."""


class Case(NamedTuple):
    truth: np.ndarray
    routes: Mapping[str, Callable[[jax.Array], Result]]
    """Each takes a key, and gives a value for each entry of the truth."""
    slack: float | np.ndarray = 1e-3
    """What the oracle and rounding may be off by."""


def judge(case: Case, route: str, key: jax.Array) -> str:
    """One of `OUTCOMES`."""
    try:
        with warnings.catch_warnings(action="ignore", category=js.UnreliableWarning):
            values, stderrs, trusted = case.routes[route](key)
    except js.JaxsampleError:
        return "refused"
    if not trusted:
        return "refused"
    near = np.abs(np.asarray(values) - case.truth) <= STDERRS * np.asarray(stderrs) + case.slack
    return "right" if near.all() else "wrong"
