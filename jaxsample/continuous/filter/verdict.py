"""Whether a run of particles can be trusted, and how far its errors must be widened."""

import math
from collections.abc import Callable

import numpy as np

from jaxsample.continuous.densities import log_table
from jaxsample.continuous.dynamic import PREVIOUS, DynamicNet
from jaxsample.continuous.filter.degeneracy import Degeneracy
from jaxsample.continuous.filter.forecasts import Forecasts
from jaxsample.continuous.filter.observations import Observations
from jaxsample.continuous.filter.particles import NUM_BLOCKS, Info, State, Summary
from jaxsample.continuous.filter.running import StepRecords
from jaxsample.continuous.nodes import Conditional, Functions
from jaxsample.continuous.unreached import is_unexplained
from jaxsample.core.bits import Purpose, host_generator
from jaxsample.models.factors import log
from jaxsample.results.estimate import UNSEEN_DRAWS, Verdict, reach_of
from jaxsample.results.estimators import PopulationEstimator

_FEWEST_EFFECTIVE = 5
_FEWEST_DISTINCT = 10
_FEWEST_CHANGES = 5
_VALUES_COMPARED = 256
_UNSEEN_SDS = 5
"""How far out an unseen particle is taken to lie, since a cloud of few is too narrow."""


class Monitor:
    """What the verdict needs to know of a run, in constant memory."""

    def __init__(
        self, key: np.ndarray, net: DynamicNet, seen: Observations, count: int, *, lifted: bool
    ) -> None:
        self._net, self._seen = net, seen
        self._rng = host_generator(key, Purpose.REPLICATE)
        self._forecasts = Forecasts(self._rng, net, seen)
        self.num_resamplings, self._worst = 0, (math.inf, 0)
        self._drifting = [v for v in net.carried if not net.domain.states[v]]
        self._lost: tuple[int, int] | None = None
        self._lasting = [
            v for v, name in enumerate(net.variables) if name + PREVIOUS in net.later.parents(name)
        ]
        switching = [
            node
            for node in net.later.conditionals
            if node.variable in self._lasting
            and net.domain.states[node.variable]
            and node.variable not in seen.variables
            and (isinstance(node.form, Functions) or not lifted)
        ]
        """The discrete ones whose rare changes are not drawn more often."""
        self._stuck = {node.variable for node in switching}
        """Those that have not yet been seen to change often."""
        self._trapping = {node.variable for node in switching if _has_rare_trap(net, node, count)}

    @property
    def pauses(self) -> tuple[int, ...]:
        """The steps before which `add` must see the particles."""
        return (2,) if self._stuck else ()

    def add(self, span: range, steps: StepRecords, state: State) -> None:
        ess = np.asarray(steps.info.ess)
        self.num_resamplings += int(np.count_nonzero(steps.info.resampled))
        self._worst = min(self._worst, (float(ess.min()), span[int(ess.argmin())]))
        assert steps.degeneracy is not None
        self._note_loss(steps.degeneracy, span.start - 1)
        if steps.sample and self._forecasts.sensors:
            self._forecasts.add(steps.sample)
        if self._stuck and span.stop > 1:
            values = np.asarray(state.values)
            before = dict(zip(self._net.carried, values[len(self._net) :], strict=False))
            self._stuck = {
                v for v in self._stuck if np.count_nonzero(values[v] != before[v]) < _FEWEST_CHANGES
            }

    def verdict(self, last: State, first: Callable[[], State]) -> Verdict:
        """`last` is on the host, with its degeneracy up to date. `first` repeats the first step."""
        (ess, time), names = self._worst, self._net.variables
        summary = f"{len(last.masses):,} particles were worth {ess:,.0f} independent ones at worst"
        self._note_loss(last.degeneracy, len(self._seen) - 1)
        if ess < _FEWEST_EFFECTIVE:
            fault = f"{summary}, {self._seen.place(time)}: too few. Look for an outlier there"
        elif worn := self._worn_down(last, first):
            fault = (
                f"Resampling has left only {len(set(last.values[worn[0]])):,} distinct value(s) "
                f"of {names[worn[0]]!r}. Give it some noise from step to step"
            )
        elif self._lost:
            fault = (
                f"The particles lost track of {names[self._lost[1]]!r} "
                f"{self._seen.place(self._lost[0])}: the observations pulled it further than they "
                "had spread. Look for a shift or a drift there, give it more noise"
            )
        elif readings := self._unexplained(last):
            fault = (
                f"The particles explain the last {names[readings[0]]!r} so poorly that a jump of a "
                "custom node, which none of them made, could outweigh them all. Check that row"
            )
        elif run := self._forecasts.lost:
            fault = (
                f"{names[run[1]]!r} was far to one side of the particles' forecasts, step after "
                f"step, as {self._seen.place(run[0])}, so they may have lost track. Look for a "
                "shift there, give the state more noise"
            )
        elif (seldom := self._stuck | self._trapping) and len(self._seen) > 1:
            fault = (
                f"{names[min(seldom)]!r} changes too seldom for the particles to follow. Make "
                "it a js.Node under proposal='auto', which draws rare changes more often"
            )
        else:
            return Verdict(True, f"{summary}.")
        return Verdict(False, f"{fault}, or use more particles.")

    def _worn_down(self, last: State, first: Callable[[], State]) -> list[int]:
        """The lasting variables that began different in each particle, and now are not."""
        least = 0.9 * min(_VALUES_COMPARED, len(last.masses))
        sizes, observed = self._net.domain.sizes, self._seen.last
        varied = [v for v in self._lasting if v not in observed and not 0 < sizes[v] <= least]
        if not (worn := [v for v in varied if _has_few_values(last, v)]):
            return []
        some = np.asarray(first().values)[:, :_VALUES_COMPARED]
        return [v for v in worn if len(set(some[v])) > least]

    def _unexplained(self, last: State) -> list[int]:
        """The last readings that do not fit, if a custom node may have a tail that would.

        An earlier miss would have gone on to pull the particles.
        """
        nodes = (self._net.later if len(self._seen) > 1 else self._net.first).conditionals
        observed = self._seen.last
        if not any(isinstance(n.form, Functions) and n.variable not in observed for n in nodes):
            return []
        values, weights = np.asarray(last.values), np.divide(last.masses, last.masses.sum())
        readings = (node for node in nodes if node.variable in observed and node.inputs)
        return [n.variable for n in readings if is_unexplained(self._rng, n, values, weights)]

    def _note_loss(self, degeneracy: Degeneracy, first_step: int) -> None:
        if self._lost is None and (lost := np.atleast_2d(degeneracy.is_lost)).any():
            step, position = np.argwhere(lost)[0].tolist()
            self._lost = first_step + step, self._drifting[position]


def _has_rare_trap(net: DynamicNet, node: Conditional, count: int) -> bool:
    """Whether some state lasts, but draws few particles from the others whatever the parents.

    Changes among the other states would hide that no particle is there when it is needed.
    """
    parents, size = node.given + node.inputs, len(net.domain.states[node.variable])
    previous = len(net) + net.carried.index(node.variable)
    logs = log(node.table) if node.form == "table" else log_table(node, net.later.domain.sizes)
    if logs is None or previous not in parents:
        return False
    logs = np.moveaxis(logs, parents.index(previous), -2).reshape(-1, size, size)
    moves = np.exp(np.fmax.reduce(logs))
    entering = np.where(np.eye(size), 0, moves).max(axis=0)
    [first] = (other for other in net.first.conditionals if other.variable == node.variable)
    starts = first.table.reshape(-1, size).any(axis=0) if first.form == "table" else True
    is_rare = (count * entering < _FEWEST_CHANGES) & (starts | (entering > 0))
    return bool((is_rare & (moves.diagonal() > 0.5)).any())


def _has_few_values(last: State, variable: int) -> bool:
    row = last.values[variable]
    starts = np.flatnonzero(np.append(True, row[1:] != row[:-1]))  # copies are neighbours
    if len(starts) > len(row) / 2:
        return False
    masses = np.add.reduceat(np.asarray(last.masses, np.float64), starts)
    return bool(masses.sum() ** 2 < _FEWEST_DISTINCT * np.square(masses).sum())


def widened(info: Info, summary: Summary, biases: np.ndarray, num_continuous: int) -> Summary:
    """The steps' summary, with errors that allow for unseen particles and for degeneracy.

    `biases` has one for each step and one for the end. A step's own is known only at the next
    resampling.
    """
    mean, variance, error = map(np.asarray, summary)
    upcoming = biases[np.append(info.resampled, True)][np.cumsum(info.resampled)]
    bias = np.maximum(biases[:-1], upcoming)
    reach = _UNSEEN_SDS * np.sqrt(variance)
    reach[:, num_continuous:] = reach_of(mean[:, num_continuous:])
    unseen = UNSEEN_DRAWS * reach / np.asarray(info.ess)[:, None]
    return summary._replace(squared_error=error + unseen**2 + bias[:, None] ** 2 * variance)


class ParticleEstimator(PopulationEstimator):
    """The last particles, whose means may be off by `bias` standard deviations."""

    def __init__(self, masses: np.ndarray, verdict: Verdict, bias: float) -> None:
        blocks = np.arange(NUM_BLOCKS).repeat(-(-len(masses) // NUM_BLOCKS))  # of neighbours
        super().__init__(blocks[: len(masses)], masses / masses.sum(), verdict)
        self.bias = bias

    def moments(self, numbers: np.ndarray) -> tuple[float, float]:
        value, variance = super().moments(numbers)
        return value, variance + self.bias**2 * float(self.weights @ np.square(numbers - value))

    def probabilities(self, cells: np.ndarray, num_cells: int) -> tuple[np.ndarray, np.ndarray]:
        value, error = super().probabilities(cells, num_cells)
        return value, np.sqrt(error**2 + self.bias**2 * value * (1 - value))
