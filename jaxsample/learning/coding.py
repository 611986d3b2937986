"""A table of cases with no model: its variables and their states come from the cells."""

import collections
import os
import re
import warnings
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from jaxtyping import Float64, Int

from jaxsample.core.display import listed, shortened
from jaxsample.core.errors import ArgumentError, unknown_name
from jaxsample.core.files import PathLike, is_parquet
from jaxsample.formats.cases import WEIGHT_COLUMN, as_weights
from jaxsample.formats.lost_states import warn_of_lost_states
from jaxsample.formats.matching import BLANK, means_missing
from jaxsample.formats.parsing import FileWarning
from jaxsample.formats.tables import load_table, recoded, stored_schema
from jaxsample.models.variables import State, Variables

MOST_STATES = 255
MOST_NUMBERS = 32
"""More distinct numbers than this are measurements, unless the column is declared categorical."""

_FEWEST_TO_TELL = 10
"""Fewer cells than this may all differ by chance."""
_MOSTLY = 0.8
_NAME_OF_WEIGHTS = re.compile(
    r"(?i)[\W_]*((sample|row|case)[\W_]?)?(weights?|counts?|freq(uency)?)"
)
_NAME_OF_ID = re.compile(r"(?i:(.*[\W_])?id(num)?|unnamed: \d+|)|.*[a-z]I[Dd]")


@dataclass(frozen=True, eq=False)
class CodedCases:
    domain: Variables
    codes: Int[np.ndarray, "variable case"]
    """`BLANK` where a cell is missing."""
    weights: Float64[np.ndarray, " case"] | None
    """How many cases each row stands for, if the table says."""
    others: pd.DataFrame
    """The columns that are no variables, with the table's index."""


def code_cases(
    cases: pd.DataFrame | PathLike, variables: Iterable[str] | None = None, weights: Any = None
) -> CodedCases:
    """The named columns as variables: by default all but IDs, remarks, weights and empty ones.

    A categorical column of a frame or a Parquet file keeps its categories. Any other has its
    distinct cells as states, sorted, and is missing where it is blank, NaN, NA, ? or *.
    """
    path = cases if isinstance(cases, str | os.PathLike) else None
    frame = cases if path is None else load_table(path)
    if not isinstance(frame, pd.DataFrame):
        raise ArgumentError(f"Cases must be a data frame or a path, not {type(frame).__name__}.")
    if frame.empty:
        raise ArgumentError("The table is empty: there are no cases to learn from.")
    frame = frame.rename(columns=str)
    if (repeated := frame.columns.duplicated()).any():
        raise ArgumentError(f"The table has two columns called {frame.columns[repeated][0]!r}.")
    if variables is None:
        names = [name for name in frame.columns if not _holds_weights(name, weights)]
    else:
        names = list(dict.fromkeys([variables] if isinstance(variables, str) else variables))

    schema = () if path is None else stored_schema(path)
    stored = {field.name for field in schema if pa.types.is_dictionary(field.type)}
    states, codes = {}, []
    for name in names:
        if name not in frame:
            raise unknown_name("a column of the table", name, frame.columns.tolist())
        is_declared = frame[name].dtype == "category" and (path is None or name in stored)
        found, cells = _declared(frame[name]) if is_declared else _distinct(frame[name])
        if variables is None and (not found or _is_id(name, found, cells)):
            continue
        _require_states(name, found, cells, is_declared)
        states[name] = found
        codes.append(cells)
    if not states:
        raise ArgumentError("No column is a variable: each is empty, or holds IDs or weights.")
    if path is None or is_parquet(path):
        warn_of_lost_states(frame[list(states)])
    others = frame.drop(columns=list(states))
    domain = Variables.declare(states, states.values())
    column = weight_column(frame if variables is None else others, weights)
    counts = None if column is None else as_weights(column)
    if counts is not None:
        _refuse_total(counts, np.array([cells[-1] for cells in codes]))
    return CodedCases(domain, np.stack(codes), counts, others)


def weight_column(others: pd.DataFrame, weights: Any) -> pd.Series | None:
    """`weights` as a column: one that it names, its own numbers, or by default `NumCases`."""
    if isinstance(weights, str):
        if weights not in others:
            raise unknown_name("a column beside the variables", weights, others.columns.tolist())
        return others[weights]
    if weights is not None:
        is_aligned = not isinstance(weights, pd.Series) or weights.index.equals(others.index)
        if np.shape(weights) not in ((), (len(others),)) or not is_aligned:
            raise ArgumentError(
                "weights must name a column, or hold a number for each row in turn."
            )
        return pd.Series(weights, others.index, name="weights")
    for name, column in others.items():
        if _holds_weights(str(name), None):
            return column
    for name, column in others.items():
        if _NAME_OF_WEIGHTS.fullmatch(str(name)) and _is_numeric(column):
            raise ArgumentError(
                f"The column {name!r} may say how many cases each row stands for. If so, pass "
                f"weights={name!r}. To count each row once, pass weights=1."
            )
    return None


def arc_rows(arcs: Any) -> Any:
    """A data frame's columns `parent` and `child`, or else all of them, as rows."""
    if isinstance(arcs, pd.DataFrame) and arcs.shape[1] >= 2:
        return (arcs[["parent", "child"]] if {"parent", "child"} <= {*arcs} else arcs).to_numpy()
    return arcs


def count_blanks(domain: Variables, codes: Int[np.ndarray, "variable case"]) -> dict[str, int]:
    """Of each variable that has any, the most first."""
    counts = (int(np.count_nonzero(cells == BLANK)) for cells in codes)
    pairs = sorted(zip(domain.names, counts, strict=True), key=lambda pair: -pair[1])
    return {name: count for name, count in pairs if count}


def describe_blanks(blanks: Mapping[str, int]) -> str:
    """Named by column, since a state such as None may have been read as a blank."""
    columns = [f"{shortened(name, 24)} ({count:,})" for name, count in blanks.items()]
    return f"Blanks, taken as missing at random: {listed(columns)}."


def _is_numeric(column: pd.Series) -> bool:
    return bool(pd.to_numeric(column.astype(object), errors="coerce").notna().any())


def _holds_weights(name: str, weights: Any) -> bool:
    if isinstance(weights, str):
        return name == weights
    return re.sub(r"[\W_]", "", name).casefold() == WEIGHT_COLUMN.casefold()


def _refuse_total(weights: np.ndarray, last_codes: np.ndarray) -> None:
    """Its label would become a state, with half of all the weight."""
    is_bare = np.count_nonzero(last_codes != BLANK) <= 1 < len(last_codes)
    if is_bare and len(weights) > 2 and np.isclose(2 * weights[-1], weights.sum()):
        raise ArgumentError("The last row holds the sum of the other rows' weights. Remove it.")


def _declared(column: pd.Series) -> tuple[list[State], np.ndarray]:
    return column.cat.categories.tolist(), column.cat.codes.to_numpy()


def _distinct(column: pd.Series) -> tuple[list[State], np.ndarray]:
    try:
        kinds, cells = column.factorize()
    except TypeError:
        raise ArgumentError(f"Each cell of {column.name!r} must hold one state.") from None
    meant = [_state(cell) for cell in cells.tolist()]
    states = sorted(set(meant) - {None}, key=lambda state: (isinstance(state, str), state))
    codes = {state: code for code, state in enumerate(states)}
    by_kind = pd.Series(pd.Categorical.from_codes(kinds, pd.RangeIndex(len(cells))))
    return list(states), recoded(by_kind, (codes.get(state, BLANK) for state in meant))


def _state(cell: Hashable) -> State:
    """pandas turns 1, 2 into 1.0, 2.0 as soon as a cell is missing."""
    cell = cell.item() if isinstance(cell, np.generic) else cell
    if isinstance(cell, int | float):
        return int(cell) if isinstance(cell, float) and cell.is_integer() else cell
    return None if means_missing(cell) else str(cell).strip()


def _is_id(name: str, states: list[State], codes: np.ndarray) -> bool:
    """Serial numbers, or text that is seldom said twice. Other numbers may be measurements."""
    if _NAME_OF_ID.fullmatch(name) and len(states) > min(MOST_NUMBERS, max(2, len(codes) - 1)):
        return True
    singles = np.count_nonzero(np.bincount(codes[codes != BLANK]) == 1)
    if singles < max(_FEWEST_TO_TELL, _MOSTLY * len(states)):
        return False
    if all(isinstance(state, int) for state in states):
        return singles == len(states) and np.ptp(np.array(states, object)) < 2 * len(states)
    return not any(isinstance(state, float) for state in states)


def _require_states(name: str, states: list[State], codes: np.ndarray, is_declared: bool) -> None:
    if not states:
        raise ArgumentError(f"The column {name!r} has no filled cell, so its states are unknown.")
    count, texts = len(states), [state for state in states if isinstance(state, str)]
    is_measured = count > MOST_NUMBERS or (
        count >= max(_FEWEST_TO_TELL, np.count_nonzero(codes != BLANK) / 2)
        and any(isinstance(state, float) for state in states)
    )
    if not texts and (count > MOST_STATES or (is_measured and not is_declared)):
        raise ArgumentError(
            f"The column {name!r} has {count:,} distinct numbers, too many to be states. Bin it, "
            f"as with frame[{name!r}] = pandas.qcut(frame[{name!r}], 4, duplicates='drop'), or "
            "leave it out."
            + " If they are states, make it categorical." * (count <= MOST_STATES)
            + f" If they count cases, pass weights={name!r}."
            * bool(_NAME_OF_WEIGHTS.fullmatch(name))
        )
    if count > MOST_STATES:
        raise ArgumentError(
            f"The column {name!r} has {count:,} distinct values, and a variable may have "
            f"{MOST_STATES} states. Group its values, or leave it out."
        )
    spellings = collections.defaultdict(list)
    for text in texts:
        spellings[text.casefold()].append(text)
    alike = next((same for same in spellings.values() if len(same) > 1), None)
    if alike and not is_declared:
        doubt = f"The column {name!r} has both {alike[0]!r} and {alike[1]!r}: two states."
        warnings.warn(doubt, FileWarning, stacklevel=4)
