"""Marginals as bars with their errors."""

from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

import numpy as np
from matplotlib.axes import Axes

from jaxsample.core.checks import require_count
from jaxsample.core.display import first_of, shortened
from jaxsample.core.errors import ArgumentError
from jaxsample.plot.canvas import AS_TEXT, add_legend, add_notes, axes_or_new, plain
from jaxsample.results.answer import Answer
from jaxsample.results.estimate import Estimate
from jaxsample.results.samples import Samples

Result: TypeAlias = Answer | Samples

_USUAL_VARIABLES, _MOST_VARIABLES = 12, 250
_STATES_ALONE, _STATES_AMONG_OTHERS = 40, 6
_GAP = 0.6
_ROW_INCHES = 0.19


class StateRow(NamedTuple):
    """One state, or the less likely states together."""

    label: str
    codes: np.ndarray
    probability: float
    stderr: float


def marginals(
    result: Result,
    variables: str | Iterable[str] | None = None,
    *,
    truth: Result | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A bar for each state, with its 95% interval, from an answer or from draws.

    By default it shows the first 12 unobserved variables. The marginals of `truth`, such as an
    exact answer, are marked for comparison.
    """
    domain, note = require_result(result).domain, ""
    if variables is None:
        indices = domain.indices(result.variables)
        unknown = [v for v in indices if v not in result.observed and domain.states[v]]
        names = [domain.names[variable] for variable in unknown[:_USUAL_VARIABLES]]
        note = first_of(len(names), len(unknown), "variable")
    else:
        names = [domain.names[index] for index in domain.indices(variables)]
    if not names:
        raise ArgumentError("There is nothing to plot: name at least one variable that has states.")
    require_count("The number of variables to plot", len(names), most=_MOST_VARIABLES)
    most = max(_STATES_AMONG_OTHERS, _STATES_ALONE // len(names))
    groups = [(name, rows_of(result, name, most)) for name in names]
    rows = [(name, row) for name, group in groups for row in group]
    places = np.arange(len(rows)) + _GAP * np.repeat(range(len(names)), [len(g) for _, g in groups])

    values = np.array([row.probability for _, row in rows])
    ends = np.array([Estimate(row.probability, row.stderr).interval() for _, row in rows])
    ax = axes_or_new(ax, height=1.1 + _ROW_INCHES * (places[-1] + 1))
    ax.barh(places, values, height=0.8, color="C0", alpha=0.55)
    if any(row.stderr > 0 for _, row in rows):
        reaches = np.abs(ends.clip(0, np.maximum(values, 1)[:, None]).T - values)
        ax.errorbar(values, places, xerr=reaches, fmt="none", capsize=2, label="95% interval")
    if truth is not None:
        require_result(truth)
        states = {name: list(domain.states[domain.index(name)]) for name in names}
        known = {name: truth.marginal(name).reindex(states[name]).to_numpy() for name in names}
        marks = [known[name][row.codes].sum() for name, row in rows]
        ax.plot(marks, places, "d", color="C1", markersize=4, label="truth", clip_on=False)

    labels = [plain(f"{shortened(name, 28)} = {shortened(row.label, 20)}") for name, row in rows]
    ax.set_yticks(places, labels, fontsize="small", **AS_TEXT)
    ax.tick_params(axis="y", length=0)
    ax.set(xlabel="probability", xlim=(0, 1), ylim=(places[-1] + 0.8, -0.8), axisbelow=True)
    ax.grid(axis="x", alpha=0.3)
    add_legend(ax, outside=True)
    add_notes(ax, result.verdict, note)
    return ax


def require_result(result: object) -> Result:
    if not isinstance(result, Answer | Samples):
        raise ArgumentError(
            f"Expected the result of js.query or of a sampler, not {type(result).__name__}."
        )
    return result


def rows_of(result: Result, variable: str, most: int) -> list[StateRow]:
    """At most `most` rows that cover a variable's states, in the model's order."""
    values, errors = result.tabulate(result.discrete([variable]))
    states = result.domain.states[result.domain.index(variable)]
    order = np.argsort(-values, kind="stable")
    kept, rest = np.split(order, [len(states) if len(states) <= most else most - 1])
    rows = [
        StateRow(str(states[code]), np.array([code]), values[code], errors[code])
        for code in np.sort(kept).tolist()
    ]
    if len(rest):  # their errors are correlated in ways unknown here, so the sum gets none
        rows.append(StateRow(f"{len(rest):,} others", rest, values[rest].sum(), np.nan))
    return rows
