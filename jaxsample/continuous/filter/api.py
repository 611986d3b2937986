"""The particle filter by name: check the observations, run, and judge the result."""

from __future__ import annotations

import itertools
import math
import numbers
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxsample.continuous.dynamic import PREVIOUS, DynamicNet
from jaxsample.continuous.filter.observations import Observations
from jaxsample.continuous.filter.particles import MOST_PARTICLES, NUM_BLOCKS, State
from jaxsample.continuous.filter.result import Filtered, History
from jaxsample.continuous.filter.running import Filter, Steps
from jaxsample.continuous.plan import FilterPlan, lay_out_filter
from jaxsample.continuous.sampling import HYBRID_PROPOSALS, describe, not_a_number
from jaxsample.core.bits import host_key
from jaxsample.core.checks import require_choice, require_count, require_memory
from jaxsample.core.errors import ArgumentError, BudgetError, JaxsampleError
from jaxsample.networks.choose import remembers_last
from jaxsample.results.estimate import Estimate, Verdict
from jaxsample.results.estimators import Populations
from jaxsample.results.samples import Samples
from jaxsample.runtime.workers import progress_bar, spans

if TYPE_CHECKING:
    import pandas as pd

_FEWEST_EFFECTIVE = 5
_FEWEST_DISTINCT = 10
_VALUES_COMPARED = 256
_FINDINGS_SHOWN = 8


def particle_filter(
    key: Any,
    net: DynamicNet,
    observations: pd.DataFrame | Mapping[str, Any],
    num_particles: int = 10_000,
    *,
    resample_below: float = 0.5,
    proposal: str = "auto",
    history: bool = False,
) -> Filtered:
    """The bootstrap filter: the last step given all the observations, and their log-likelihood.

    `observations` has a row for each step, and NaN or None in its gaps. Particles are resampled
    when their effective number falls below the share `resample_below`. `proposal` is as for
    `importance` on a `HybridNet`. With `history`, each step's filtered estimates are kept too.

    >>> import jax, jaxsample as js
    >>> level = [js.Gaussian("x", slopes={"x[t-1]": 1}), js.Gaussian("y", slopes={"x": 1})]
    >>> walk = js.DynamicNet([js.Gaussian("x")], level)
    >>> run = particle_filter(jax.random.key(0), walk, {"y": [2.0, None]})
    >>> round(run.particles.mean("x").value)
    1
    """
    key = host_key(key)
    require_choice("proposal", proposal, HYBRID_PROPOSALS)
    plan = _plan(_require_dynamic(net), proposal == "auto")
    count = require_count("num_particles", num_particles, least=NUM_BLOCKS, most=MOST_PARTICLES)
    if not (isinstance(resample_below, numbers.Real) and 0 <= float(resample_below) <= 1):
        raise ArgumentError(f"resample_below is a share from 0 to 1, not {resample_below!r}.")
    seen = Observations(net.domain, observations)
    net.first.require_densities(seen.continuous_seen(slice(1)))
    net.later.require_densities(seen.continuous_seen(slice(1, None)))
    require_memory(32 * count * (plan.slices.num_rows + 2), f"{count:,} particles", "Use fewer.")
    if history:
        size = 64 * len(seen) * (len(net) + int(net.domain.sizes.sum()))
        require_memory(size, f"A history of {len(seen):,} steps", "Leave it out.")

    run, watch, kept = Filter(key, plan, count, float(resample_below), bool(history)), _Watch(), []
    with progress_bar("Filtering", len(seen), "steps") as bar:
        for span in itertools.chain([range(1)], spans(1, len(seen), run.chunk_size)):
            steps = run.advance(seen.rows(span))
            if not np.isfinite(steps.info.log_likelihood[-1]):
                raise _failure(net, seen, run.state())
            watch.add(span, steps)
            if span.start == 0:
                watch.note_spread(net, run.state())
            if history:
                kept.append(steps)
            bar.update(len(span))
    return _result(net, seen, run, watch, kept)


def plan_filter(net: DynamicNet, *, proposal: str = "auto") -> FilterPlan:
    """The plan for `kernels.particles`."""
    require_choice("proposal", proposal, HYBRID_PROPOSALS)
    return lay_out_filter(_require_dynamic(net), lift=proposal == "auto")


def _require_dynamic(net: Any) -> DynamicNet:
    if not isinstance(net, DynamicNet):
        raise ArgumentError(f"The particle filter needs a js.DynamicNet, not {net!r}.")
    return net


@remembers_last
def _plan(net: DynamicNet, lift: bool) -> FilterPlan:
    with jax.enable_x64():
        return jax.device_put(lay_out_filter(net, lift=lift))


class _Watch:
    """What the verdict needs to know of a run, in constant memory."""

    def __init__(self) -> None:
        self.num_resamplings, self._worst = 0, (math.inf, 0)
        self._spread: list[int] = []

    def add(self, span: range, steps: Steps) -> None:
        ess = np.asarray(steps.info.ess)
        self.num_resamplings += int(np.count_nonzero(steps.info.resampled))
        self._worst = min(self._worst, (float(ess.min()), span[int(ess.argmin())]))

    def note_spread(self, net: DynamicNet, first: State) -> None:
        """Note the variables that follow their own past, and start different in each particle."""
        some = first.values[:, :_VALUES_COMPARED]
        self._spread = [
            variable
            for variable, name in enumerate(net.variables)
            if name + PREVIOUS in net.later.parents(name)
            and len(np.unique(some[variable])) > 0.9 * some.shape[1]
        ]

    def verdict(
        self, net: DynamicNet, seen: Observations, last: State, observed: frozenset[int]
    ) -> Verdict:
        ess, time = self._worst
        summary = f"{len(last.masses):,} particles were worth {ess:,.0f} independent ones at worst"
        if ess < _FEWEST_EFFECTIVE:
            return Verdict(
                False,
                f"{summary}, {_place(seen, time)}: too few. Look for an outlier there, or use "
                "more particles.",
            )
        for variable in (v for v in self._spread if v not in observed):
            row = last.values[variable]
            starts = np.flatnonzero(np.append(True, row[1:] != row[:-1]))  # copies are neighbours
            if len(starts) > len(row) / 2:
                continue
            masses = np.add.reduceat(np.asarray(last.masses, np.float64), starts)
            if masses.sum() ** 2 < _FEWEST_DISTINCT * np.square(masses).sum():
                return Verdict(
                    False,
                    f"Resampling has left only {len(starts):,} distinct value(s) of "
                    f"{net.variables[variable]!r}. Give it some noise from step to step, or use "
                    "more particles.",
                )
        return Verdict(True, f"{summary}.")


def _result(
    net: DynamicNet, seen: Observations, run: Filter, watch: _Watch, kept: list[Steps]
) -> Filtered:
    state, variance = run.state(), run.log_likelihood_variance()
    last = seen.rows(range(len(seen) - 1, len(seen)))[0]
    observed = frozenset(np.flatnonzero(~np.isnan(last)).tolist())
    verdict = watch.verdict(net, seen, state, observed)
    values, masses = np.array(state.values[: len(net)], np.float64).T, np.asarray(state.masses)
    blocks = np.arange(len(masses)) // -(-len(masses) // NUM_BLOCKS)  # relatives are neighbours
    estimator = Populations(blocks, masses / masses.sum(), verdict)
    particles = Samples(net.domain, values, observed, estimator)
    # The log of an unbiased estimate is low by half its variance.
    stderr = math.hypot(math.sqrt(variance), variance / 2)
    log_likelihood, history = Estimate(float(state.log_likelihood), stderr), None
    if kept:
        info, summary = jax.tree.map(lambda *parts: np.concatenate(parts), *kept)
        filled = ~np.isnan(seen.rows(range(len(seen))))
        history = History(net.domain, seen.index, info, summary, filled, verdict)
    return Filtered(particles, len(seen), watch.num_resamplings, log_likelihood, history)


def _failure(net: DynamicNet, seen: Observations, state: State) -> JaxsampleError:
    time = int(state.time) - 1
    observed, place = seen.rows(range(time, time + 1))[0], _place(seen, time)
    for particle in np.flatnonzero(np.isnan(state.log_weights))[:1]:
        values = np.asarray(state.values[:, particle])
        return not_a_number(net.later if time else net.first, values, observed, place)
    findings = [describe(net.first, v, x) for v, x in enumerate(observed) if not np.isnan(x)]
    shown = ", ".join(findings[:_FINDINGS_SHOWN]) + ", ..." * (len(findings) > _FINDINGS_SHOWN)
    return BudgetError(
        f"All {len(state.masses):,} particles died {place}: none of them can explain {shown}. "
        "Check that row, give the model more noise, or raise num_particles."
    )


def _place(seen: Observations, time: int) -> str:
    label = str(seen.index[time])
    return f"at step {time:,}" + (f" (row {label})" if label != str(time) else "")
