"""How estimates settle as draws come in."""

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jaxsample.core.checks import require_between
from jaxsample.core.errors import ArgumentError, BudgetError
from jaxsample.plot.canvas import AS_TEXT, add_legend, add_notes, axes_or_new
from jaxsample.plot.quantities import Plotted, Quantity
from jaxsample.results.estimate import Estimate, hoeffding_error
from jaxsample.results.samples import Samples

_POINTS = 80
_FIRST_DRAWS = 10


def running_mean(
    draws: Any,
    quantity: Plotted = None,
    *,
    truth: float | None = None,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The estimate from the first n draws, against n, inside its 95% interval.

    The band allows for weights and autocorrelation, and ends at what `draws.expectation` gives.
    `label` names the line, to tell apart several runs on one `ax`.
    """
    followed = Quantity.of(draws, quantity)
    ax = axes_or_new(ax)
    ax.set_ylabel("probability" if followed.categories else f"mean of {followed.name}", **AS_TEXT)
    limits = (0, 1) if followed.categories else (-math.inf, math.inf)
    return _bands(ax, followed, followed.average, limits, truth, label)


def running_variance(
    draws: Any,
    quantity: Plotted = None,
    *,
    truth: float | None = None,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The quantity's variance as estimated from the first n draws, inside its 95% interval."""
    followed = Quantity.of(draws, quantity)

    def variance(numbers: np.ndarray) -> Estimate:
        return followed.average(np.square(numbers - followed.average(numbers).value))

    ax = axes_or_new(ax)
    ax.set_ylabel("variance" if followed.categories else f"variance of {followed.name}", **AS_TEXT)
    return _bands(
        ax, followed, variance, (0, 0.25 if followed.categories else math.inf), truth, label
    )


def errors(
    runs: Samples | Sequence[Samples],
    event: Plotted,
    truth: float,
    *,
    delta: float = 0.05,
    ax: Axes | None = None,
) -> Axes:
    """How far each run's estimate of an event's probability is from `truth`, against draws.

    Beside them is Hoeffding's bound, which n independent draws of equal weight exceed with chance
    at most `delta`. Weighted or correlated draws may lie far above it.
    """
    listed = runs if isinstance(runs, Sequence) else [runs]
    followed = [Quantity.of(run, event) for run in listed]
    if not followed or isinstance(event, str) or not followed[0].categories:
        raise ArgumentError("Give at least one run, and an event such as {'rain': 'yes'}.")
    if not 0 <= _number("truth", truth) <= 1:
        raise ArgumentError(f"truth must be a probability, not {truth!r}.")
    most = max(run.values.size for run in followed)
    sizes = min(_FIRST_DRAWS, most), most
    bound, ax = [hoeffding_error(size, delta) for size in sizes], axes_or_new(ax)

    style: dict[str, Any] = {"label": f"P({followed[0].name})"}
    for run in followed:
        [(_, numbers)] = run.series()
        counts, estimates = _running(numbers, run.average)
        distances = np.abs([estimate.value - float(truth) for estimate in estimates])
        (line,) = ax.plot(
            counts, distances, linewidth=1, alpha=max(0.3, 1 / len(followed)), **style
        )
        style = {"color": line.get_color()}
    ax.plot(sizes, bound, "--", color="grey", label=f"Hoeffding's bound, δ = {delta:g}")
    ax.set(xlabel="draws", ylabel="absolute error", xscale="log", ylim=(bound[1] / 300, 1))
    ax.set_yscale("log", nonpositive="mask")
    ax.margins(x=0)
    add_legend(ax)
    add_notes(ax, next((run.verdict for run in followed if not run.verdict), None))
    return ax


def _bands(
    ax: Axes,
    followed: Quantity,
    estimate: Callable[[np.ndarray], Estimate],
    limits: tuple[float, float],
    truth: float | None,
    label: str | None,
) -> Axes:
    series = followed.series()
    for name, numbers in series:
        counts, estimates = _running(numbers, estimate)
        low, high = np.clip([each.interval() for each in estimates], *limits).T
        values = [each.value for each in estimates]
        (line,) = ax.plot(counts, values, label=followed.legend(name, label))
        ax.fill_between(counts, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
    if truth is not None:
        ax.axhline(_number("truth", truth), color="grey", linestyle="--", label="truth")
    ax.set(xlabel="draws", xscale="log")
    ax.margins(x=0)
    add_legend(ax, outside=len(series) > 3)
    add_notes(ax, followed.verdict)
    return ax


def _running(
    numbers: np.ndarray, estimate: Callable[[np.ndarray], Estimate]
) -> tuple[list[int], list[Estimate]]:
    """Estimates from more and more of each chain, and the draws that they used in all."""
    length, found = numbers.shape[-1], {}
    for end in np.unique(np.geomspace(min(_FIRST_DRAWS, length), length, _POINTS).round()):
        first = numbers[..., : int(end)]
        with contextlib.suppress(BudgetError):  # no draw has had any weight yet
            found[first.size] = estimate(first)
    return list(found), list(found.values())


def _number(name: str, value: Any) -> float:
    return require_between(name, value.value if isinstance(value, Estimate) else value, -math.inf)
