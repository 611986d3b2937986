"""The quantity that a picture follows from draw to draw."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np

from jaxsample.core.display import shortened
from jaxsample.core.errors import ArgumentError
from jaxsample.models.evidence import Findings, is_labelled
from jaxsample.plot.canvas import plain
from jaxsample.results.chains import ChainEstimator
from jaxsample.results.columns import Draws
from jaxsample.results.estimate import Estimate, Verdict, finite_numbers
from jaxsample.results.samples import Samples

Plotted: TypeAlias = str | Findings | Callable[[Draws], Any] | None
"""A variable's name, an event or a function of draws; or None where the draws are an array."""

_MOST_CATEGORIES = 10  # as many as there are default colours


@dataclass(frozen=True)
class Quantity:
    name: str
    values: np.ndarray
    """A number for each draw, or where there are `categories`, a position among them."""
    categories: tuple[str, ...] = ()
    draws: Samples | None = None

    @classmethod
    def of(cls, draws: Any, what: Plotted) -> Self:
        if not isinstance(draws, Samples):
            if what is not None or getattr(draws, "ndim", None) not in (1, 2):
                raise ArgumentError(
                    "Give the result of a sampler and what to plot of it, or one array of numbers "
                    f"with the axes (chain, draw), not {type(draws).__name__}."
                )
            return cls("value", np.atleast_2d(finite_numbers(draws)))
        if what is None or not (isinstance(what, str) or is_labelled(what) or callable(what)):
            raise ArgumentError("Say what to plot: one variable's name, an event or a function.")
        if not len(draws):
            raise ArgumentError("There are no draws to plot.")
        if isinstance(what, str):
            return cls(plain(what), *_states_of(draws, what), draws)
        values, name = draws.evaluate(what), plain(_name_of(what))
        if values.dtype == bool:
            return cls(name, (~values).view(np.uint8), (name, "otherwise"), draws)
        return cls(name, values.astype(np.float64), (), draws)

    @classmethod
    def along_chains(cls, draws: Any, what: Plotted) -> Self:
        """The same, where the order of the draws matters and they all count alike."""
        quantity = cls.of(draws.unpooled if isinstance(draws, Samples) else draws, what)
        if quantity.values.ndim != 2:
            raise ArgumentError(
                "This plot is for Markov chains, and these draws are none. "
                "For independent draws, see plot.running_mean and plot.marginals."
            )
        return quantity

    @property
    def verdict(self) -> Verdict | None:
        return None if self.draws is None else self.draws.verdict

    def series(self) -> list[tuple[str, np.ndarray]]:
        """The numbers, or each category's indicator. Two would mirror each other, so give one."""
        if not self.categories:
            return [(self.name, self.values)]
        labels = self.categories[:1] if len(self.categories) == 2 else self.categories
        return [(label, (self.values == k).astype(np.float64)) for k, label in enumerate(labels)]

    def legend(self, name: str, label: str | None) -> str:
        """What to call the line of one of the `series`, in a run that the user may have named."""
        if label is None:
            return name if self.categories else ""
        return f"{plain(label)}, {name}" if len(self.categories) > 2 else plain(label)

    def average(self, numbers: np.ndarray) -> Estimate:
        """The mean of numbers for the first draws."""
        estimator = ChainEstimator() if self.draws is None else self.draws.estimator
        return estimator.average(numbers)


def _states_of(draws: Samples, name: str) -> tuple[np.ndarray, tuple[str, ...]]:
    """A variable's codes and their labels, with the least drawn of many states taken together."""
    variable = draws.domain.index(name)
    codes, states = draws.columns[variable], draws.domain.states[variable]
    if not states:  # a continuous variable
        return codes.astype(np.float64, copy=False), ()
    codes = codes.astype(np.min_scalar_type(len(states)), copy=False)
    labels = tuple(plain(f"{shortened(name, 24)}={shortened(state, 24)}") for state in states)
    if len(states) <= _MOST_CATEGORIES:
        return codes, labels
    shares = np.bincount(codes.ravel(), draws.estimator.weights, len(states))
    kept = np.sort(np.argsort(-shares, kind="stable")[: _MOST_CATEGORIES - 1])
    positions = np.full(len(states), len(kept), np.uint8)
    positions[kept] = np.arange(len(kept))
    return positions[codes], (*(labels[k] for k in kept), f"{len(states) - len(kept):,} others")


def _name_of(what: Any) -> str:
    if callable(what):
        name = getattr(what, "__name__", "")
        return name if name.isidentifier() else "f"
    return ", ".join(
        f"{name}={state if np.isscalar(state) else '…'!s}" for name, state in what.items()
    )
