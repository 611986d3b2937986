"""What `forward` and `importance` do for a network with continuous or custom nodes."""

import math
from typing import Any

import numpy as np

from jaxsample.continuous.network import HybridNet
from jaxsample.continuous.nodes import Functions
from jaxsample.continuous.plan import HybridPlan, lay_out
from jaxsample.continuous.running import HybridBatches
from jaxsample.continuous.samples import HybridSamples, OpenWeighing, WeightedHybridSamples
from jaxsample.core.errors import ArgumentError, BudgetError, ModelError
from jaxsample.models.evidence import Findings
from jaxsample.models.factors import log
from jaxsample.networks import arguments
from jaxsample.networks.choose import remembers_last
from jaxsample.results.mixing import some_names

HYBRID_PROPOSALS = ("auto", "prior")


def forward(key: np.ndarray, net: HybridNet, num_draws: Any) -> HybridSamples:
    values, _ = _draw(key, net, _require_draws(net, num_draws, least=0), None, lift=False)
    return HybridSamples(net.domain, values.T, frozenset())


def importance(
    key: np.ndarray, net: HybridNet, num_draws: Any, evidence: Findings | None, *, lift: bool
) -> WeightedHybridSamples:
    count = _require_draws(net, num_draws, least=1)
    observed, likelihoods = net.parse(evidence)
    fixed = np.flatnonzero(~np.isnan(observed)).tolist()
    is_prior = not (fixed or likelihoods)
    values, logs = _draw(key, net, count, observed, lift=lift and not is_prior)
    values.flags.writeable = False  # before a user's predicate sees them
    for variable, likelihood in likelihoods.items():
        logs += log(likelihood(values[variable]).astype(np.float64))
    if not (weighed := OpenWeighing.of(logs, 0.0 if is_prior else math.inf, exact=is_prior)):
        names = some_names([net.variables[variable] for variable in (*fixed, *likelihoods)])
        raise BudgetError(
            f"None of {count:,} draws has any weight: the evidence on {names} is impossible, or "
            "too unlikely to be met. Check it, or raise num_draws."
        )
    return WeightedHybridSamples(net.domain, values.T, frozenset(fixed), logs, *weighed)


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


@remembers_last
def _batches(net: HybridNet, lift: bool) -> HybridBatches:
    return HybridBatches(lay_out(net.conditionals, len(net), lift=lift))


def _draw(
    key: np.ndarray, net: HybridNet, count: int, observed: np.ndarray | None, *, lift: bool
) -> tuple[np.ndarray, np.ndarray]:
    values, logs = _batches(net, lift).draw(key, count, observed)
    for draw in np.flatnonzero(np.isnan(logs))[:1]:
        raise not_a_number(net, values[:, draw], observed, f"at draw {draw:,}")
    return values, logs
