"""The particle filter by name: check the observations, run, and judge the result."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import jax
import numpy as np

from jaxsample.continuous.conditioning import ExactSums
from jaxsample.continuous.dynamic import DynamicNet
from jaxsample.continuous.filter import exact, particles
from jaxsample.continuous.filter.exact import ExactPlan, plan_exact
from jaxsample.continuous.filter.observations import Observations
from jaxsample.continuous.filter.particles import MOST_PARTICLES, NUM_BLOCKS, State
from jaxsample.continuous.filter.result import Filtered, History
from jaxsample.continuous.filter.running import StepRecords, follow
from jaxsample.continuous.filter.verdict import Monitor, ParticleEstimator, widened
from jaxsample.continuous.plan import FilterPlan, lay_out_filter
from jaxsample.continuous.sampling import HYBRID_PROPOSALS, describe, not_a_number
from jaxsample.core.bits import host_key
from jaxsample.core.checks import require_choice, require_count, require_memory
from jaxsample.core.errors import ArgumentError, BudgetError, JaxsampleError
from jaxsample.core.imports import pd
from jaxsample.results.estimate import Estimate, Verdict
from jaxsample.results.estimators import ImportanceEstimator
from jaxsample.results.samples import Samples
from jaxsample.runtime.cache import cached_plan
from jaxsample.runtime.devices import using
from jaxsample.runtime.xla import compiled

_FINDINGS_SHOWN = 8

Run: TypeAlias = Iterator[tuple[range, StepRecords, Any]]


def particle_filter(
    key: Any,
    net: DynamicNet,
    observations: pd.DataFrame | Mapping[str, Any],
    num_particles: int = 10_000,
    *,
    do: Mapping[str, Any] | None = None,
    resample_below: float = 0.5,
    proposal: str = "auto",
    history: bool = False,
) -> Filtered:
    """The last step given all the observations, and their log-likelihood.

    `observations` has a row for each step, and NaN or None in its gaps. Particles are resampled
    when their effective number falls below the share `resample_below`. With `history`, each
    step's filtered estimates are kept too.

    `proposal="prior"` is the bootstrap filter. `"auto"` filters exactly where that is cheap, and
    draws the last particles from the result; elsewhere it keeps rare states among the particles.

    >>> import jax, jaxsample as js
    >>> level = [js.Gaussian("x", slopes={"x[t-1]": 1}), js.Gaussian("y", slopes={"x": 1})]
    >>> walk = js.DynamicNet([js.Gaussian("x")], level)
    >>> run = particle_filter(jax.random.key(0), walk, {"y": [2.0, None]})
    >>> round(run.particles.mean("x").value)
    1
    """
    key = host_key(key)
    require_choice("proposal", proposal, HYBRID_PROPOSALS)
    net = _require_dynamic(net) if do is None else _require_dynamic(net).intervene(do)
    count = require_count("num_particles", num_particles, least=NUM_BLOCKS, most=MOST_PARTICLES)
    if not (isinstance(resample_below, numbers.Real) and 0 <= float(resample_below) <= 1):
        raise ArgumentError(f"resample_below is a share from 0 to 1, not {resample_below!r}.")
    seen = Observations(net.domain, observations, unread=() if do is None else do.keys())
    net.first.require_densities(seen.continuous_seen(slice(1)))
    net.later.require_densities(seen.continuous_seen(slice(1, None)))
    num_rows = len(net.later.conditionals) + 2
    require_memory(32 * count * num_rows, f"{count:,} particles", "Use fewer.")
    if history:
        size = 64 * len(seen) * (len(net) + int(net.domain.sizes.sum()))
        require_memory(size, f"A history of {len(seen):,} steps", "Leave it out.")

    options, is_auto = (seen, count, float(resample_below), bool(history)), proposal == "auto"
    with using(None), jax.enable_x64():
        cases = _exact_plan(net) if is_auto else None
        if cases and (run := _exactly(key, net, cases, seen, count, follow(key, cases, *options))):
            return run
        plan = _plan(net, is_auto)
        monitor = Monitor(key, net, seen, count, lifted=is_auto)
        return _by_particles(
            net, plan, seen, monitor, functools.partial(follow, key, plan, *options)
        )


def plan_filter(net: DynamicNet, *, proposal: str = "auto") -> FilterPlan:
    """The plan for `kernels.particles`."""
    require_choice("proposal", proposal, HYBRID_PROPOSALS)
    return lay_out_filter(_require_dynamic(net), lift=proposal == "auto")


def _require_dynamic(net: Any) -> DynamicNet:
    if not isinstance(net, DynamicNet):
        raise ArgumentError(f"The particle filter needs a js.DynamicNet, not {net!r}.")
    return net


@cached_plan
def _plan(net: DynamicNet, lift: bool) -> FilterPlan:
    return jax.device_put(lay_out_filter(net, lift=lift))


@cached_plan
def _exact_plan(net: DynamicNet) -> ExactPlan | None:
    return jax.device_put(plan_exact(net))


_draw_exactly = compiled(exact.draw, static_argnames=["count"])


@compiled
def _concluded(plan: FilterPlan, state: State) -> tuple[Any, Any]:
    return particles.degeneracy(plan, state), particles.log_likelihood_variance(state)


def _exactly(
    key: np.ndarray, net: DynamicNet, plan: ExactPlan, seen: Observations, count: int, run: Run
) -> Filtered | None:
    """None if the cases would not merge, or if particles must explain why a step is impossible."""
    kept = []
    for _, steps, state in run:
        kept += [steps] if steps.summary else []
        total = float(state.log_likelihood)
    if not math.isfinite(total):
        return None
    verdict = Verdict(True, f"The filter was exact, and its {count:,} particles are independent.")
    sums = ExactSums.equal(count, total)
    estimator = ImportanceEstimator(np.full(count, total), sums, np.full(count, 1 / count), verdict)
    values = np.array(_draw_exactly(key, plan, state, count=count)).T
    history = None
    if kept:
        info, summary, *_ = _joined(kept)
        info = info._replace(ess=np.full(len(seen), float(count)))
        history = History.of(net.domain, seen, info, summary, verdict)
    last = Samples(net.domain, values, seen.last, estimator)
    return Filtered(last, len(seen), 0, sums.log_evidence, history)


def _by_particles(
    net: DynamicNet, plan: FilterPlan, seen: Observations, monitor: Monitor, run: Callable[..., Run]
) -> Filtered:
    kept = []
    for span, steps, state in run(monitor.pauses):
        if not np.isfinite(steps.info.log_likelihood[-1]):
            raise _failure(net, seen, jax.device_get(state))
        monitor.add(span, steps, state)
        kept += [steps._replace(sample=None)] if steps.summary else []
    state, (degeneracy, variance) = jax.tree.map(np.asarray, (state, _concluded(plan, state)))
    verdict = monitor.verdict(state._replace(degeneracy=degeneracy), lambda: next(run([1]))[2])
    values = np.array(state.values[: len(net)], np.float64).T
    estimator = ParticleEstimator(state.masses, verdict, float(degeneracy.bias))
    history = None
    if kept:
        steps = _joined(kept)
        biases = np.append(steps.degeneracy.bias, degeneracy.bias)
        summary = widened(steps.info, steps.summary, biases, net.domain.states.count(()))
        history = History.of(net.domain, seen, steps.info, summary, verdict)
    # The log of an unbiased estimate is low by half its variance.
    stderr = math.sqrt(variance + variance**2 / 4 + degeneracy.log_likelihood_variance)
    log_likelihood = Estimate(float(state.log_likelihood), stderr)
    last = Samples(net.domain, values, seen.last, estimator)
    return Filtered(last, len(seen), monitor.num_resamplings, log_likelihood, history)


def _joined(kept: list[StepRecords]) -> Any:
    return jax.tree.map(lambda *parts: np.concatenate(parts), *kept)


def _failure(net: DynamicNet, seen: Observations, state: State) -> JaxsampleError:
    time = int(state.time) - 1
    observed, place = seen.rows(range(time, time + 1))[0], seen.place(time)
    if (faulty := np.isnan(state.log_weights)).any():
        values = np.asarray(state.values[:, faulty.argmax()])
        return not_a_number(net.later if time else net.first, values, observed, place)
    findings = [describe(net.first, v, x) for v, x in enumerate(observed) if not np.isnan(x)]
    shown = ", ".join(findings[:_FINDINGS_SHOWN]) + ", ..." * (len(findings) > _FINDINGS_SHOWN)
    return BudgetError(
        f"All {len(state.masses):,} particles died {place}: none of them can explain {shown}. "
        "Check that row, give the model more noise, or raise num_particles."
    )
