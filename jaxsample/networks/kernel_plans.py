"""Plans for the pure functions in `jaxsample.kernels`. Each is a pytree of arrays.

With the same key, a kernel gives the same draws as the convenience of the same name. Forward and
single-site plans of models with the same structure and zeros can be stacked for `vmap`.
A model with noisy nodes has its hidden variables as extra columns, after `len(net)`.
"""

import jax

from jaxsample.core.checks import require_choice, require_count
from jaxsample.models.bayes import BayesNet
from jaxsample.models.evidence import Findings, parse_evidence
from jaxsample.models.network import Network, require_network
from jaxsample.networks import arguments
from jaxsample.networks import choose as planning
from jaxsample.networks.arguments import MEMORY_BUDGET
from jaxsample.networks.gibbs.api import NUM_CHAINS, UPDATES, warn_of_trap
from jaxsample.networks.gibbs.plan import GibbsPlan
from jaxsample.networks.independent.api import weighted_batches
from jaxsample.networks.independent.proposals import Proposal
from jaxsample.networks.independent.running import Batches
from jaxsample.networks.sweep.schedule import Schedule
from jaxsample.runtime.tiling import current_tiling


def plan_forward(net: BayesNet) -> Schedule:
    """The plan for `kernels.forward.sample`."""
    batches = planning.prior(arguments.require_bayes(net, "Forward sampling"), None)
    return _portable(batches).schedule


def plan_rejection(net: BayesNet, evidence: Findings) -> tuple[Proposal, Schedule]:
    """The test and the plan for `kernels.rejection.sample`."""
    plan = plan_forward(net)
    return _portable(planning.rejection_test(net, parse_evidence(net.domain, evidence))), plan


def plan_importance(
    net: Network,
    evidence: Findings | None = None,
    *,
    proposal: str = "auto",
    memory_budget: int = MEMORY_BUDGET,
) -> tuple[Proposal, float]:
    """The plan for `kernels.importance.sample`, and the log bound to add to its log weights."""
    _, batches = weighted_batches(net, evidence, proposal, memory_budget)
    return _portable(batches), batches.log_bound


def plan_gibbs(
    net: Network,
    evidence: Findings | None = None,
    *,
    updates: str = "auto",
    num_chains: int = NUM_CHAINS,
    memory_budget: int = MEMORY_BUDGET,
) -> GibbsPlan:
    """The plan for `kernels.gibbs`. It is fastest with `num_chains`, and works with any number."""
    require_network(net)
    require_choice("updates", updates, UPDATES)
    findings = parse_evidence(net.domain, evidence)
    budget = arguments.budget_in_bytes(memory_budget)
    recipe, sweeping = planning.gibbs_recipe(net, findings, None, updates, budget)
    warn_of_trap(sweeping.trap)
    lanes = require_count("num_chains", num_chains, least=1)
    return jax.device_put(recipe.lay_out(current_tiling(), lanes))


def _portable(batches: Batches) -> Proposal:
    """A copy of the plan that is tied to no mesh, so that it follows the caller's own arrays."""
    return jax.device_put(jax.device_get(batches.plan))
