"""How Markov chains moved, and whether they agree."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.ticker import MaxNLocator

from jaxsample.core.checks import require_count
from jaxsample.core.display import first_of
from jaxsample.plot.canvas import AS_TEXT, add_legend, add_notes, axes_or_new
from jaxsample.plot.quantities import Plotted, Quantity
from jaxsample.results.chains import ChainEstimator
from jaxsample.results.estimate import Estimate

_MOST_POINTS = 2_000
_MOST_CHAINS = 256
_USUAL_LINES, _USUAL_STRIPES = 4, 16


def trace(
    draws: Any, quantity: Plotted = None, *, num_chains: int | None = None, ax: Axes | None = None
) -> Axes:
    """Each of the first chains against time: a stripe coloured by state, or a line of numbers.

    Here and in the other plots of draws, `quantity` is a variable's name, an event written like
    evidence, or a function as for `Samples.expectation`. `draws` may instead be one array with the
    axes (chain, draw).
    """
    followed = Quantity.along_chains(draws, quantity)
    total, length = followed.values.shape
    if num_chains is None:
        num_chains = _USUAL_STRIPES if followed.categories else _USUAL_LINES
    count = min(total, require_count("num_chains", num_chains, least=1, most=_MOST_CHAINS))
    stride = -(-length // _MOST_POINTS)
    shown, ax = followed.values[:count, ::stride], axes_or_new(ax)
    if followed.categories:
        _stripes(ax, shown, followed.categories, length)
    else:
        ax.plot(np.arange(0, length, stride), shown.T, linewidth=0.8, alpha=0.8)
        ax.set_ylabel(followed.name, **AS_TEXT)
        ax.margins(x=0)
    ax.set_xlabel("draw")
    thinned = f"One draw in {stride:,} is shown." * (stride > 1)
    add_notes(ax, followed.verdict, first_of(count, total, "chain"), thinned)
    return ax


def autocorrelation(
    draws: Any,
    quantity: Plotted = None,
    *,
    max_lag: int = 50,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The correlation of draws that lie 0 to `max_lag` apart, over all chains.

    It is taken about the mean of all the chains, so chains that are stuck apart stay near 1.
    """
    followed = Quantity.along_chains(draws, quantity)
    count = min(require_count("max_lag", max_lag, least=1) + 1, followed.values.shape[1])
    ax, constant = axes_or_new(ax), []
    series = followed.series()
    for name, numbers in series:
        if np.ptp(numbers):
            legend = followed.legend(name, label)
            ax.plot(_correlations(numbers, count), marker="." * (count < 100), label=legend)
        else:
            constant.append(name)
    ax.axhline(0, color="grey", linewidth=0.8)
    ax.set(xlabel="lag", ylabel="autocorrelation")
    ax.xaxis.set_major_locator(_whole_numbers())
    add_legend(ax, outside=len(series) > 3)
    note = f"{len(constant)} of {len(series)} not shown: constant in every draw." * bool(constant)
    add_notes(ax, followed.verdict, note)
    return ax


def chains(draws: Any, quantity: Plotted = None, *, ax: Axes | None = None) -> Axes:
    """The chains side by side: the share of each state, or each mean with its 95% interval."""
    followed = Quantity.along_chains(draws, quantity)
    shown, ax = followed.values[:_MOST_CHAINS], axes_or_new(ax)
    if followed.categories:
        edges, low = np.arange(len(shown) + 1) - 0.5, np.zeros(len(shown))
        for code, label in enumerate(followed.categories):
            high = low + (shown == code).mean(axis=1)
            ax.stairs(high, edges, baseline=low, fill=True, color=_colour(code), label=label)
            low = high
        ax.set(ylabel="share of the draws", ylim=(0, 1), xlim=(edges[0], edges[-1]))
    else:
        means, variances = np.transpose([ChainEstimator().moments(chain[None]) for chain in shown])
        reaches = [Estimate(0.0, variance**0.5).interval()[1] for variance in variances]
        ax.errorbar(range(len(shown)), means, reaches, fmt=".", linewidth=0.8, label="one chain")
        pooled = followed.average(followed.values)
        ax.axhline(pooled.value, color="C1", linewidth=1, label="all chains")
        ax.axhspan(*pooled.interval(), color="C1", alpha=0.25, linewidth=0)
        ax.set_ylabel(f"mean of {followed.name}", **AS_TEXT)
    ax.set_xlabel("chain")
    ax.xaxis.set_major_locator(_whole_numbers())
    add_legend(ax, outside=True)
    add_notes(ax, followed.verdict, first_of(len(shown), len(followed.values), "chain"))
    return ax


def _stripes(ax: Axes, codes: np.ndarray, labels: tuple[str, ...], length: int) -> None:
    colours = [_colour(code) for code in range(len(labels))]
    extent = (-0.5, length - 0.5, len(codes) - 0.5, -0.5)
    pixels = to_rgba_array(colours)[codes]
    ax.imshow(pixels, aspect="auto", interpolation="nearest", extent=extent, origin="upper")
    if len(codes) <= 2 * _USUAL_STRIPES:
        ax.hlines(np.arange(1, len(codes)) - 0.5, *extent[:2], color="white", linewidth=1)
    for colour, label in zip(colours, labels, strict=True):
        ax.fill([], [], color=colour, label=label)
    ax.set_ylabel("chain")
    ax.yaxis.set_major_locator(_whole_numbers())
    add_legend(ax, outside=True)


def _correlations(numbers: np.ndarray, count: int) -> np.ndarray:
    """By Fourier transform, padded so that a chain's end does not wrap round to its start."""
    mean, length = numbers.mean(), numbers.shape[1]
    padded = 1 << (length + count).bit_length()
    power = sum(np.abs(np.fft.rfft(chain - mean, padded)) ** 2 for chain in numbers)
    covariances = np.fft.irfft(power, padded)[:count] / (length - np.arange(count))
    return covariances / covariances[0]


def _colour(code: int) -> str:
    return f"C{code}"


def _whole_numbers() -> MaxNLocator:
    return MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1)
