"""The marginals that a picture shows, from an answer or from draws."""

from typing import NamedTuple, TypeAlias

import numpy as np

from jaxsample.core.errors import ArgumentError
from jaxsample.results.answer import Answer
from jaxsample.results.samples import Samples

Result: TypeAlias = Answer | Samples


class Row(NamedTuple):
    """One state, or the less likely states together."""

    label: str
    codes: np.ndarray
    probability: float
    stderr: float


def require_result(result: object) -> Result:
    if not isinstance(result, Answer | Samples):
        raise ArgumentError(
            f"Expected the result of js.query or of a sampler, not {type(result).__name__}."
        )
    return result


def rows_of(result: Result, variable: str, most: int) -> list[Row]:
    """At most `most` rows that cover a variable's states, in the model's order."""
    values, errors = result.tabulate(result.discrete([variable]))
    states = result.domain.states[result.domain.index(variable)]
    order = np.argsort(-values, kind="stable")
    kept, rest = np.split(order, [len(states) if len(states) <= most else most - 1])
    rows = [
        Row(str(states[code]), np.array([code]), values[code], errors[code])
        for code in np.sort(kept).tolist()
    ]
    if len(rest):  # their errors are correlated in ways unknown here, so the sum gets none
        rows.append(Row(f"{len(rest):,} others", rest, values[rest].sum(), np.nan))
    return rows
