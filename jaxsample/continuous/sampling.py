"""`forward` and `importance`, extended to networks with continuous or custom nodes."""

import contextlib
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh
from jaxtyping import Float64

from jaxsample.continuous.conditioning import Conditioned, ExactSums, condition
from jaxsample.continuous.kernel import sample
from jaxsample.continuous.network import HybridNet
from jaxsample.continuous.nodes import Functions
from jaxsample.continuous.plan import HybridPlan, lay_out
from jaxsample.continuous.unreached import guarded
from jaxsample.core.bits import Purpose, host_generator, host_key
from jaxsample.core.checks import require_choice
from jaxsample.core.display import some_names
from jaxsample.core.errors import ArgumentError, BudgetError, ModelError
from jaxsample.models.evidence import Findings, Likelihood
from jaxsample.models.factors import log
from jaxsample.networks import arguments
from jaxsample.networks.independent import samplers
from jaxsample.results.estimators import ImportanceEstimator
from jaxsample.results.samples import Samples
from jaxsample.results.weights import WeightSums
from jaxsample.runtime.cache import cached_plan
from jaxsample.runtime.chunks import Chunks
from jaxsample.runtime.devices import AXIS, using
from jaxsample.runtime.shards import WHOLE, fetch, on_each_device, place, split
from jaxsample.runtime.tiling import current_tiling
from jaxsample.runtime.xla import as_one_kernel

F = TypeVar("F", bound=Callable[..., Any])

HYBRID_PROPOSALS = ("auto", "prior")
_FAIR_SHARE = 0.01
"""Draws from the prior that are worth so much of their number are not made again."""
_FEWEST_VALUES = 2**17
"""A chunk is one tile, which for a small model is made long enough to be worth a call."""
_MOST_VALUES = 2**24
"""A value takes eight bytes here, and even the shortest run fetches a whole chunk."""


def _also_for_hybrids(for_tables: F) -> Callable[[Callable[..., Any]], F]:
    """Extend a sampler of tables, whose signature and manual stay its own, to a `HybridNet`."""

    def extend(for_hybrids: Callable[..., Any]) -> F:
        @functools.wraps(for_tables)
        def sampler(key: Any, net: Any, *arguments: Any, **options: Any) -> Any:
            chosen = for_hybrids if isinstance(net, HybridNet) else for_tables
            return chosen(key, net, *arguments, **options)

        return cast(F, sampler)

    return extend


@_also_for_hybrids(samplers.forward)
def forward(
    key: Any,
    net: HybridNet,
    num_draws: int,
    *,
    do: Mapping[str, Any] | None = None,
    evidence: None = None,
    mesh: Mesh | None = None,
) -> Samples:
    arguments.require_no_evidence(evidence)
    key, net = host_key(key), net if do is None else net.intervene(do)
    count = _require_draws(net, num_draws, least=0)
    with using(mesh):
        values, _ = _runner(net, False).draw(key, net, count, None)
    return Samples(net.domain, values.T, frozenset())


@_also_for_hybrids(samplers.importance)
def importance(
    key: Any,
    net: HybridNet,
    num_draws: int,
    *,
    evidence: Findings | None = None,
    do: Mapping[str, Any] | None = None,
    proposal: str = "auto",
    memory_budget: int = arguments.MEMORY_BUDGET,
    mesh: Mesh | None = None,
) -> Samples:
    require_choice("proposal", proposal, HYBRID_PROPOSALS)
    key, net = host_key(key), net if do is None else net.intervene(do)
    count = _require_draws(net, num_draws, least=1)
    budget, findings = arguments.budget_in_bytes(memory_budget), net.parse(evidence)
    weigh = functools.partial(_weighted, key, net, count, *findings)
    with using(mesh):
        if proposal == "prior":
            return weigh(lift=False)
        # Gaussians alone have one mode, so their weights show whether the prior will do.
        if all(node.form == "gaussian" for node in net.conditionals):
            with contextlib.suppress(BudgetError):
                draws = weigh(lift=False)
                if draws.verdict and draws.ess > _FAIR_SHARE * count:
                    return draws
                del draws
        return weigh(lift=True, given=condition(net, *findings, budget))


def _weighted(
    key: np.ndarray,
    net: HybridNet,
    count: int,
    observed: np.ndarray,
    likelihoods: Mapping[int, Likelihood],
    *,
    lift: bool,
    given: Conditioned | None = None,
) -> Samples:
    """Likelihood weighting, by the evidence that the network has not been `given`."""
    seen = frozenset(np.flatnonzero(~np.isnan(observed)).tolist())
    absorbed, log_absorbed = (given.absorbed, given.log_evidence) if given else (frozenset(), 0.0)
    fixed, ranged = sorted(seen - absorbed), sorted(likelihoods.keys() - absorbed)
    is_exact = not (fixed or ranged)
    lift = lift and not is_exact
    runner = _Runner(lay_out(given.nodes, len(net), lift=lift)) if given else _runner(net, lift)
    observed = np.where(np.isin(np.arange(len(net)), fixed), observed, np.nan)
    values, densities = runner.draw(key, net, count, observed)
    values.flags.writeable = False  # before a user's predicate sees them
    logs = densities + log_absorbed
    for variable in ranged:
        logs += log(likelihoods[variable](values[variable]).astype(np.float64))
    if not (weighed := WeightSums.of(logs, log_absorbed if is_exact else math.inf, exact=is_exact)):
        names = some_names([net.variables[variable] for variable in (*fixed, *ranged)])
        raise BudgetError(
            f"None of {count:,} draws has any weight: the evidence on {names} is impossible, or "
            "too unlikely to be met. Check it, or raise num_draws."
        )
    sums, weights = weighed
    if is_exact and given:
        sums = ExactSums.equal(count, log_absorbed)
    elif sums.verdict and not is_exact and any(n.form != "gaussian" for n in net.conditionals):
        rng = host_generator(key, Purpose.REPLICATE)
        sums = guarded(rng, net, values, densities, sums, weights, fixed, ranged)
    return Samples(net.domain, values.T, seen, ImportanceEstimator(logs, sums, weights))


def plan_hybrid(net: HybridNet) -> HybridPlan:
    """The plan for `kernels.hybrid.sample`, which then matches `proposal="prior"`."""
    if not isinstance(net, HybridNet):
        raise ArgumentError(f"plan_hybrid needs a js.HybridNet, not {net!r}.")
    return lay_out(net.conditionals, len(net), lift=False)


def not_a_number(
    net: HybridNet, values: np.ndarray, observed: np.ndarray | None, place: str
) -> ModelError:
    """The error for one draw, in which the node at fault is the first that is not finite."""
    named = (node for node in net.conditionals if node.variable < len(net))
    node = next(node for node in named if not np.isfinite(values[node.variable]))
    seen = np.nan if observed is None else observed[node.variable]
    if not isinstance(node.form, Functions):
        fault = "its value is too large for a float"
    elif node.form.log_density is not None and not np.isnan(seen):
        fault = f"log_density gave NaN or +inf for {describe(net, node.variable, seen)}"
    elif node.form.num_states:
        fault = f"sample gave a code outside 0 to {node.form.num_states - 1}"
    else:
        fault = "sample gave NaN or an infinity"
    parents = ", ".join(describe(net, v, values[v]) for v in (*node.given, *node.inputs))
    given = f", given {parents}" if parents else ""
    return ModelError(f"In the node {net.variables[node.variable]!r}, {place}: {fault}{given}.")


def describe(net: HybridNet, variable: int, value: float) -> str:
    """A value as it appears in messages: `heat=21.5` or `season='winter'`."""
    if net.domain.states[variable]:
        return net.domain.describe([variable], [int(value)])
    return f"{net.variables[variable]}={value:.6g}"


def _require_draws(net: HybridNet, num_draws: Any, least: int) -> int:
    return arguments.require_room(len(net), 8, num_draws, "Ask for fewer.", least=least)


class _Runner:
    """A plan on the current mesh. Each device makes its own stretch of a chunk."""

    def __init__(self, plan: HybridPlan) -> None:
        self._lanes = current_tiling().num_lanes(plan.num_rows)
        while 2 * self._lanes * (plan.num_rows + 1) <= _FEWEST_VALUES:
            self._lanes *= 2
        while self._lanes > 1 and self._lanes * plan.num_rows > _MOST_VALUES:
            self._lanes //= 2
        self._chunks = Chunks(self._lanes)
        with jax.enable_x64():
            self._plan = place(self._chunks.mesh, plan)

    def draw(
        self, key: np.ndarray, net: HybridNet, count: int, observed: np.ndarray | None
    ) -> tuple[Float64[np.ndarray, "variable draw"], Float64[np.ndarray, " draw"]]:
        """The first `count` draws, and their log weights."""
        mesh = self._chunks.mesh
        outputs = np.empty((self._plan.num_variables, count)), np.empty(count)

        def fill(where: slice) -> None:
            with jax.enable_x64():  # the setting is local to a thread
                inputs = key, self._plan, np.uint32(where.start), observed
                chunk = fetch(mesh, _draw_chunk(mesh, *inputs, lanes=self._lanes))
            for output, part in zip(outputs, chunk, strict=True):
                output[..., where] = part[..., : where.stop - where.start]

        self._chunks.fill(fill, outputs)
        if (faulty := np.isnan(outputs[1])).any():
            draw = int(faulty.argmax())
            raise not_a_number(net, outputs[0][:, draw], observed, f"at draw {draw:,}")
        return outputs


@on_each_device((WHOLE,) * 4, (split(1), split(0)))
def _draw_chunk(
    key: Array, plan: HybridPlan, start: Array, observed: Array | None, *, lanes: int
) -> tuple[Array, Array]:
    def by_variable(first: Array) -> tuple[Array, Array]:
        drawn = sample(key, plan, first + jnp.arange(lanes, dtype=jnp.uint32), observed)
        return drawn.values.T, drawn.log_weights

    # A user's function may sort or scatter, which one native routine cannot.
    kernel = by_variable if plan.is_custom else as_one_kernel(by_variable)
    return kernel(start + lax.axis_index(AXIS).astype(jnp.uint32) * lanes)


@cached_plan
def _runner(net: HybridNet, lift: bool) -> _Runner:
    return _Runner(lay_out(net.conditionals, len(net), lift=lift))
