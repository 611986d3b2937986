"""A sign that particles have lost a state without being pulled at all.

A sensor that allows for outliers weighs all particles alike once its readings are far from them.
After a shift they would take every reading for an outlier for ever, while the posterior moves over
within a few steps. So each reading is compared with a few of the particles' own forecasts. Where
the model fits it is seldom beyond them all, and Page's cumulative sum finds a run on one side.

The last few readings leave no time for a run, nor for a pull. There a state that no particle is in
may matter if they agree with each other, and one shift would fit them far better.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from jaxsample.continuous.densities import simulate
from jaxsample.continuous.dynamic import DynamicNet
from jaxsample.continuous.filter.observations import Observations
from jaxsample.continuous.filter.running import Sample
from jaxsample.continuous.nodes import Conditional, Functions

_NUM_FORECASTS, _STEPS_AT_ONCE = 16, 256
_SCORES = np.maximum(1 - 0.45 * np.arange(_NUM_FORECASTS + 1), -0.65)
"""What a reading adds to a run, by the number of forecasts that reach as far."""
_LONGEST_RUN = 7.0
"""A model that fits adds up so much once in about ten million steps."""
_LONGEST_LAST_RUN = 3.0
"""A run that the sequence cuts short has only that one chance to be a false alarm."""
_LAST_STEPS = 32
_LARGEST_GAIN, _MOST_SCATTER, _MOST_REACHING = 10.0, 3.0, 1 / 8
"""Nats that a shift would gain, the variance that it may leave, and a share of the forecasts."""


class Forecasts:
    """Follows the `sensors`: the observed nodes that may miss a continuous state's move."""

    def __init__(self, rng: np.random.RandomState, net: DynamicNet, seen: Observations) -> None:
        self._rng, self._seen, self._first = rng, seen, net.first.conditionals
        self._stand_ins = range(len(net), len(net.later))
        self._nodes = [n for n in net.later.conditionals if n.variable not in self._stand_ins]
        moved = {v for v in self._stand_ins if not net.later.domain.states[v]}
        self.sensors: list[int] = []
        may_jump = self._may_ignore = False
        for node in (n for n in self._nodes if not moved.isdisjoint(n.given + n.inputs)):
            if node.variable not in seen.variables:
                moved.add(node.variable)
                may_jump |= isinstance(node.form, Functions)
            elif may_jump or not _always_pulls(net, node):
                self.sensors.append(node.variable)
                self._may_ignore |= not _always_pulls(net, node)
        self._last = np.empty((0, len(self.sensors), _NUM_FORECASTS))
        self._waiting = np.empty((len(net.carried), 0, _NUM_FORECASTS))
        self._time, self._runs = 1, np.zeros((2, len(self.sensors)))
        self.lost: tuple[int, int] | None = None
        """The step at which a run became too long, and its sensor."""

    def add(self, sample: Sample) -> None:
        """Take in some more steps. Custom nodes are compiled for one size, so they may wait."""
        self._waiting = np.concatenate([self._waiting, _resampled(sample)], axis=1)
        while span := range(self._time, min(self._time + _STEPS_AT_ONCE, len(self._seen))):
            if self._waiting.shape[1] < len(span):
                return
            if self._may_ignore or span.stop > len(self._seen) - _LAST_STEPS:
                sides = self._sides(self._nodes, span)
                self._find_long_run(span, sides)
                self._find_last_shift(span, sides)
            self._time, self._waiting = span.stop, self._waiting[:, len(span) :]

    def _find_long_run(self, span: range, sides: np.ndarray) -> None:
        reaching = (np.stack([sides, -sides], axis=1) <= 0).sum(axis=-1)
        is_seen = ~np.isnan(sides[:, None, :, 0])
        sums = self._runs + np.cumsum(_SCORES[reaching] * is_seen, axis=0)
        runs = sums - np.minimum(np.minimum.accumulate(sums), 0)
        self._runs = runs[-1]
        is_last = np.array(span)[:, None, None] == len(self._seen) - 1
        is_long = runs > np.where(is_last, _LONGEST_LAST_RUN, _LONGEST_RUN)
        if is_long.any() and not self.lost:
            step, _, sensor = np.argwhere(is_long)[0]
            self.lost = span[step], self.sensors[sensor]

    def _find_last_shift(self, span: range, sides: np.ndarray) -> None:
        if span.start == 1 and len(self._seen) <= _LAST_STEPS:
            self._last = self._sides(self._first, range(1))
        self._last = np.concatenate([self._last, sides])[-_LAST_STEPS:]
        if span.stop == len(self._seen) and not self.lost:
            shifted = (s for k, s in enumerate(self.sensors) if _end_in_a_shift(self._last[:, k]))
            self.lost = next(((span[-1], sensor) for sensor in shifted), None)

    def _sides(self, nodes: Sequence[Conditional], span: range) -> np.ndarray:
        """For each step, sensor and forecast, how far above it the reading is; NaN in a gap."""
        rows = np.resize(self._seen.rows(span), (_STEPS_AT_ONCE, self._stand_ins[0]))
        shape, sides = (len(rows), _NUM_FORECASTS), {}
        before = self._waiting.take(np.arange(len(rows)), axis=1, mode="wrap")
        values = dict(zip(self._stand_ins, before, strict=True))
        for node in nodes:
            parents = [values[v] for v in node.given + node.inputs]
            drawn = simulate(self._rng, node, np.reshape(parents, (-1, before[0].size)))
            # A node need not be defined where the observations rule a particle out.
            is_sound = np.isfinite(drawn)
            if size := getattr(node.form, "num_states", 0):
                is_sound &= (drawn >= 0) & (drawn < size)
            drawn = np.where(is_sound, drawn, 0).reshape(shape)
            own = rows[:, node.variable, None] if node.variable < rows.shape[1] else np.nan
            values[node.variable] = np.where(np.isnan(own), drawn, own)
            sides[node.variable] = own - drawn
        return np.stack([sides[sensor][: len(span)] for sensor in self.sensors], axis=1)


def _end_in_a_shift(sides: Float[np.ndarray, "step forecast"]) -> bool:
    """Whether the last two or more readings lie together, far to one side of their forecasts."""
    sides = sides[~np.isnan(sides[:, 0])][::-1]
    if len(sides) < 2:
        return False
    low, middle, high = np.quantile(sides, [0.16, 0.5, 0.84], axis=1)
    spreads = (high - low) / 2
    scores = middle / np.maximum(spreads, np.median(spreads) or np.inf)
    counts = np.arange(1, len(sides) + 1)
    shifts, squares = np.cumsum([scores, scores**2], axis=1) / counts
    reaching = np.cumsum([(sides <= 0).mean(1), (sides >= 0).mean(1)], axis=1).min(0) / counts
    is_far = (counts * shifts**2 / 2 > _LARGEST_GAIN) & (reaching <= _MOST_REACHING)
    return bool((is_far & (squares - shifts**2 < _MOST_SCATTER))[1:].any())


def _resampled(sample: Sample) -> np.ndarray:
    """The carried variables of a few equally weighted particles, by step and forecast."""
    running = np.cumsum(sample.masses + 1, dtype=np.int64)
    totals = sample.masses.sum(axis=1, keepdims=True, dtype=np.int64) + sample.masses.shape[1]
    shares = (np.arange(_NUM_FORECASTS) + 0.5) / _NUM_FORECASTS
    places = running.searchsorted(totals.cumsum(axis=0) - (shares * totals).astype(np.int64))
    steps, particles = np.divmod(places, sample.masses.shape[1])
    return np.asarray(sample.carried).swapaxes(0, 1)[:, steps, particles]


def _always_pulls(net: DynamicNet, node: Conditional) -> bool:
    """A plain Gaussian reading of the states pulls the harder the further off it is."""
    return node.form == "gaussian" and not node.given and set(node.inputs) <= set(net.carried)
