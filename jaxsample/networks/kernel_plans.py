"""Plans for the pure functions in `jaxsample.kernels`. Each is a pytree of arrays.

With the same key, a kernel gives the same draws as the convenience of the same name.
A model with noisy nodes has its hidden variables as extra columns, after `len(net)`.
They are working space, and Gibbs may leave them as they started.
"""

import jax

from jaxsample.core.checks import require_choice, require_count
from jaxsample.models.bayes import BayesNet
from jaxsample.models.evidence import Findings
from jaxsample.models.network import Network
from jaxsample.networks.arguments import MEMORY_BUDGET, NUM_CHAINS, UPDATES, require_bayes
from jaxsample.networks.gibbs.kernel import GibbsPlan
from jaxsample.networks.gibbs.planning import gibbs_tables
from jaxsample.networks.independent import planning
from jaxsample.networks.independent.acceptance import Acceptance
from jaxsample.networks.independent.running import ProposalRunner
from jaxsample.networks.request import Interventions, Request
from jaxsample.networks.sweep.schedule import Schedule
from jaxsample.networks.sweep.weights import Proposal
from jaxsample.results.estimate import warn_unreliable
from jaxsample.runtime.tiling import current_tiling


def plan_forward(net: BayesNet, *, do: Interventions | None = None) -> Schedule:
    """The plan for `kernels.forward.sample`."""
    request = Request.of(require_bayes(net, "Forward sampling"), do=do)
    return _portable(planning.for_forward(request)).schedule


def plan_rejection(
    net: BayesNet, evidence: Findings, *, do: Interventions | None = None
) -> tuple[Proposal, Schedule]:
    """The test and the plan for `kernels.rejection.sample`."""
    test = Acceptance(Request.of(net, evidence, do), "prior")
    return _portable(test.tested), _portable(test.whole).schedule


def plan_importance(
    net: Network,
    evidence: Findings | None = None,
    *,
    do: Interventions | None = None,
    proposal: str = "auto",
    memory_budget: int = MEMORY_BUDGET,
) -> tuple[Proposal, float]:
    """The plan for `kernels.importance.sample`, and the log bound to add to its log weights."""
    runner = planning.for_importance(Request.of(net, evidence, do, memory_budget), proposal)
    return _portable(runner), runner.log_bound


def plan_gibbs(
    net: Network,
    evidence: Findings | None = None,
    *,
    do: Interventions | None = None,
    updates: str = "auto",
    num_chains: int = NUM_CHAINS,
    memory_budget: int = MEMORY_BUDGET,
) -> GibbsPlan:
    """The plan for `kernels.gibbs`. It is fastest with `num_chains`, and works with any number."""
    require_choice("updates", updates, UPDATES)
    tables = gibbs_tables(Request.of(net, evidence, do, memory_budget), updates)
    if tables.traits.trap:
        warn_unreliable(tables.traits.trap)
    lanes = require_count("num_chains", num_chains, least=1)
    return jax.device_put(tables.lay_out(current_tiling(), lanes))


def _portable(runner: ProposalRunner) -> Proposal:
    """A copy of the plan that is tied to no mesh, so that it follows the caller's own arrays."""
    return jax.device_put(jax.device_get(runner.plan))
