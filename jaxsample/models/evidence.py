"""Evidence, in every form, as one likelihood over the states of each variable it concerns."""

import itertools
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from jaxtyping import Float64

from jaxsample.core.errors import ArgumentError, ImpossibleEvidenceError
from jaxsample.models.codes import refuse_tracers
from jaxsample.models.factors import Stack, Table, rows_by_pattern
from jaxsample.models.variables import State, Variables

Findings: TypeAlias = Mapping[str, Any]
"""What is known of each variable: a state, a set of states, a predicate on a state's name, or,
for soft evidence, `{state: likelihood}`."""
Likelihood: TypeAlias = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Evidence:
    """P(e | x) = prod_v likelihoods[v][x_v]. Compares by value, so plans can be cached on it."""

    likelihoods: tuple[tuple[int, tuple[float, ...]], ...] = ()

    @classmethod
    def parse(cls, domain: Variables, findings: Findings | None) -> Self:
        if findings is None:
            return cls()
        if not is_labelled(findings):
            hint = " Only rejection takes a predicate on whole draws." if callable(findings) else ""
            raise ArgumentError(
                f"Evidence maps variables to states, as in {{'rain': 'yes'}}; "
                f"got {findings!r}.{hint}"
            )
        if hasattr(findings, "columns"):
            raise ArgumentError(
                "For a table of cases, use js.query_cases, js.impute or most_probable's cases=."
            )
        by_index = {domain.index(name): finding for name, finding in findings.items()}
        known: dict[object, tuple[float, ...]] = {}  # a long series repeats a few findings

        def row(variable: int) -> tuple[float, ...]:
            finding, states = by_index[variable], domain.states[variable]
            is_state = isinstance(finding, str | int | float | np.generic)
            types = tuple(map(type, (*states, finding)))  # in Python, (0, 1) == (False, True)
            kind = (states, finding, types) if is_state else variable
            if kind not in known:
                known[kind] = tuple(_likelihood(domain, variable, finding).tolist())
            return known[kind]

        return cls(tuple((variable, row(variable)) for variable in sorted(by_index)))

    def __len__(self) -> int:
        return len(self.likelihoods)

    @property
    def variables(self) -> list[int]:
        return [variable for variable, _ in self.likelihoods]

    @property
    def tables(self) -> list[Table]:
        return [Table((variable,), np.array(row)) for variable, row in self.likelihoods]

    @property
    def stacks(self) -> list[Stack]:
        """The same as `tables`, stacked by size."""
        variables, rows = np.array(self.variables), [row for _, row in self.likelihoods]
        return [
            Stack(ids, variables[ids, None], np.array([rows[number] for number in ids.tolist()]))
            for _, ids in rows_by_pattern(np.array([len(row) for row in rows])[:, None])
        ]

    @property
    def observed(self) -> dict[int, int]:
        """The state of each variable for which only one is left."""
        return {
            variable: row.index(max(row))
            for variable, row in self.likelihoods
            if row.count(0.0) == len(row) - 1
        }


def parse_evidence(domain: Variables, findings: Findings | None) -> Evidence:
    """Evidence to condition on, which unlike an event may not exclude every state."""
    evidence = Evidence.parse(domain, findings)
    for variable, row in evidence.likelihoods:
        if not any(row):
            raise ImpossibleEvidenceError(
                f"The evidence is proved impossible: it allows no state of "
                f"{domain.names[variable]!r}."
            )
    return evidence


def is_labelled(value: Any) -> bool:
    """Whether a value is a mapping or a pandas Series, whose labels count and not its order."""
    return hasattr(value, "items")


def in_parents_order(
    domain: Variables, parents: Sequence[int], rows: Mapping[Any, Any], noun: str
) -> list[Any]:
    """Values labelled by the parents' states, listed with the last parent changing fastest."""
    by_codes = {}
    for label, row in rows.items():
        states = label if isinstance(label, tuple) else (label,)
        if len(states) != len(parents):
            names = [domain.names[parent] for parent in parents]
            raise ArgumentError(f"the {noun} at {label!r} needs a state for each of {names}.")
        by_codes[tuple(map(domain.code, parents, states))] = row
    for codes in itertools.product(*(range(domain.sizes[parent]) for parent in parents)):
        if codes not in by_codes:
            raise ArgumentError(f"there is no {noun} for {domain.describe(parents, codes)}.")
    return [by_codes[codes] for codes in sorted(by_codes)]


def weights_by_state(
    domain: Variables, variable: int, given: Mapping[State, Any]
) -> Float64[np.ndarray, " state"]:
    """`{state: weight}` as an array. Every state must appear, so that none is zeroed by a slip."""
    name, states = domain.names[variable], domain.states[variable]
    weights = np.full(len(states), np.nan)
    for state, weight in given.items():
        code = domain.code(variable, state)
        if not np.isnan(weights[code]):
            raise ArgumentError(f"The weight of {name}={states[code]!r} is given twice.")
        try:
            weights[code] = weight if isinstance(weight, numbers.Real) else np.nan
        except OverflowError:  # an integer of hundreds of digits
            weights[code] = weight = np.inf
        if not 0 <= weights[code] < np.inf:
            raise ArgumentError(
                f"The weight of {name}={state!r} must be finite and not negative, not {weight!r}."
            )
    if (absent := np.isnan(weights)).any():
        state = states[absent.argmax()]
        raise ArgumentError(f"No weight is given for {name}={state!r}; write 0 for none.")
    return weights


def _likelihood(domain: Variables, variable: int, finding: Any) -> Float64[np.ndarray, " state"]:
    states = domain.states[variable]
    refuse_tracers("Evidence", list(finding.values()) if isinstance(finding, dict) else finding)
    if is_labelled(finding):
        return weights_by_state(domain, variable, finding)
    if callable(finding):
        return np.array([float(bool(finding(state))) for state in states])
    if isinstance(finding, list | tuple | np.ndarray) and _could_be_weights(finding, len(states)):
        raise ArgumentError(
            f"The evidence {finding!r} on {domain.names[variable]!r} is ambiguous. Write a set "
            "for a choice of states, or {state: likelihood} for soft evidence."
        )
    several = isinstance(finding, set | frozenset | list | tuple | range)
    likelihood = np.zeros(len(states))
    likelihood[[domain.code(variable, state) for state in (finding if several else [finding])]] = 1
    return likelihood


def _could_be_weights(finding: Any, num_states: int) -> bool:
    is_list = not isinstance(finding, np.ndarray) or finding.ndim == 1
    numeric = is_list and all(isinstance(item, numbers.Real) for item in finding)
    return numeric and len(finding) == num_states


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
