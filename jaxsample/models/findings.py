"""What is known of a continuous variable: its number, a range or a predicate."""

import math
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from jaxsample.core.errors import ArgumentError

Likelihood: TypeAlias = Callable[[np.ndarray], np.ndarray]


class Finding(NamedTuple):
    """What is known of one variable."""

    value: float | None
    """The number or the code, if it is known exactly."""
    likelihood: Likelihood
    """Of an array of numbers or codes."""


def continuous_finding(name: str, finding: Any) -> Finding:
    def holds(column: np.ndarray) -> np.ndarray:
        result = np.asarray(finding(column))
        if result.shape != column.shape or result.dtype != bool:
            raise ArgumentError(f"A predicate on {name!r} must map an array to True or False.")
        return result

    if callable(finding):
        return Finding(None, holds)
    if isinstance(finding, tuple | list) and len(finding) == 2:
        low, high = finding
        if not (_is_number(low) and _is_number(high) and low < high):
            raise ArgumentError(f"A range of {name!r} is (low, high), not {finding!r}.")
        return Finding(None, lambda column: (low < column) & (column <= high))
    value = require_number(name, finding)
    return Finding(value, lambda column: column == value)


def _is_number(value: Any) -> bool:
    value = value.item() if getattr(value, "shape", None) == () else value
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def require_number(name: str, value: Any) -> float:
    if not (_is_number(value) and math.isfinite(value)):
        raise ArgumentError(f"{name!r} is continuous, so it takes a finite number, not {value!r}.")
    return float(value)
