"""A sequence of observations, a time step a row, as the numbers and codes that a filter takes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import jax
import numpy as np

from jaxsample.continuous.network import uniform_root
from jaxsample.core.errors import ArgumentError
from jaxsample.core.imports import pd
from jaxsample.formats.cases import cases_from_frame
from jaxsample.formats.matching import means_missing
from jaxsample.models.bayes import BayesNet
from jaxsample.models.variables import Variables


class Observations:
    """Checked columns. They are spread into rows of all the variables only a chunk at a time."""

    def __init__(
        self, domain: Variables, table: pd.DataFrame | Mapping[str, Any], unread: Iterable[str] = ()
    ) -> None:
        frame = _as_frame(table)
        if recorded := [name for name in unread if name in frame]:
            frame = frame.drop(columns=recorded)
        if not len(frame):
            raise ArgumentError("There are no observations. For a blank step, pass a row of NaN.")
        if len(variables := domain.indices(frame.columns)) < frame.shape[1]:
            twice = frame.columns[frame.columns.duplicated()][0]
            raise ArgumentError(f"The observations have two columns named {twice!r}.")
        self.index, self._domain = frame.index, domain
        discrete = [domain.names[v] for v in variables if domain.states[v]]
        columns = _codes(domain, frame[discrete]) if discrete else {}
        columns |= {name: _numbers(frame[name]) for name in frame.columns if name not in columns}
        self._columns = {domain.index(name): column for name, column in columns.items()}

    def __len__(self) -> int:
        return len(self.index)

    @property
    def variables(self) -> list[int]:
        """Those that have a column."""
        return list(self._columns)

    @property
    def last(self) -> frozenset[int]:
        """The variables that are observed at the last step."""
        [row] = self.rows(range(len(self) - 1, len(self)))
        return frozenset(np.flatnonzero(~np.isnan(row)).tolist())

    def place(self, time: int) -> str:
        """A step as it appears in messages."""
        label = str(self.index[time])
        return f"at step {time:,}" + (f" (row {label})" if label != str(time) else "")

    def rows(self, span: range) -> np.ndarray:
        """A number or a code for each step and variable, with NaN for what was not observed."""
        rows = np.full((len(span), len(self._domain)), np.nan)
        for variable, column in self._columns.items():
            cells = column[span.start : span.stop]
            is_discrete = self._domain.states[variable]
            rows[:, variable] = np.where(cells < 0, np.nan, cells) if is_discrete else cells
        return rows

    def continuous_seen(self, span: slice) -> list[int]:
        """The continuous variables that are observed at any of some steps."""
        continuous = (v for v in self._columns if not self._domain.states[v])
        return [v for v in continuous if not np.isnan(self._columns[v][span]).all()]


def _as_frame(table: Any) -> pd.DataFrame:
    if isinstance(table, pd.DataFrame):
        return table
    advice = "Observations are a data frame with a row for each step, or {variable: sequence}"
    if not isinstance(table, Mapping):
        raise ArgumentError(f"{advice}, not a {type(table).__name__}.")
    try:
        return pd.DataFrame({name: _on_host(cells) for name, cells in table.items()}, copy=False)
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"{advice}, all of one length. {error}.") from None


def _on_host(cells: Any) -> Any:
    return np.asarray(cells) if isinstance(cells, jax.Array) else cells


def _codes(domain: Variables, frame: pd.DataFrame) -> dict[Any, np.ndarray]:
    """Cells are matched to states as in any table of cases. A gap gets a negative code."""
    net = BayesNet(uniform_root(name, domain.states[domain.index(name)]) for name in frame.columns)
    cases = cases_from_frame(frame, net)
    return {name: column.cat.codes.to_numpy() for name, column in cases.items()}


def _numbers(column: pd.Series) -> np.ndarray:
    if column.dtype.kind in "iuf":
        numbers = column.to_numpy(np.float64, na_value=np.nan)
        wrong = np.isinf(numbers)
    else:
        text = column.astype(str).str.strip()
        numbers = pd.to_numeric(text, errors="coerce").to_numpy(np.float64, na_value=np.nan)
        wrong = ~np.isfinite(numbers) & (column.notna() & ~text.map(means_missing)).to_numpy()
    if wrong.any():
        row = int(wrong.argmax())
        raise ArgumentError(
            f"In row {column.index[row]}: {column.name!r} is continuous, so it takes a finite "
            f"number, or NaN for a gap, not {column.iloc[row : row + 1].tolist()[0]!r:.200}."
        )
    return numbers
