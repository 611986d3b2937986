"""Gibbs sampling by name: plan, run, and wrap the chains."""

import warnings
from typing import Any

import numpy as np
from jax.sharding import Mesh

from jaxsample.core.archive import fingerprint
from jaxsample.core.bits import NUM_COUNTERS, host_key
from jaxsample.core.checks import require_choice, require_count
from jaxsample.core.errors import UnreliableWarning
from jaxsample.core.files import PathLike
from jaxsample.models.evidence import Evidence, Findings, parse_evidence
from jaxsample.models.network import Network, require_network
from jaxsample.networks import arguments
from jaxsample.networks import choose as planning
from jaxsample.networks.arguments import MEMORY_BUDGET
from jaxsample.networks.gibbs.running import CHECKPOINT_FORMAT, Chains
from jaxsample.results.samples import Samples
from jaxsample.runtime.checkpoints import CHECKPOINT_SECONDS, Checkpoint
from jaxsample.runtime.devices import flat_mesh, using
from jaxsample.runtime.thinning import Thinning

UPDATES = ("auto", "single-site")
NUM_CHAINS = 64


def gibbs(
    key: Any,
    net: Network,
    num_draws: int,
    *,
    evidence: Findings | None = None,
    num_chains: int = NUM_CHAINS,
    burn_in: int = 500,
    thin: int = 1,
    updates: str = "auto",
    memory_budget: int = MEMORY_BUDGET,
    mesh: Mesh | None = None,
    checkpoint: PathLike | None = None,
    checkpoint_seconds: float = CHECKPOINT_SECONDS,
) -> Samples:
    """`num_draws` from each chain: one every `thin` sweeps, after `burn_in` sweeps.

    `updates="single-site"` is the textbook sweep. `"auto"` redraws strongly tied variables
    together, the whole model if that is cheap, and adds global moves where blocks do not fit in
    `memory_budget` bytes. Check the result's `verdict`; its estimates warn if that is bad.

    With a `checkpoint` file, the run is saved every `checkpoint_seconds` and at its end. The same
    call then goes on from there, on any devices and to any `num_draws`, with the same result.
    """
    key = host_key(key)
    require_network(net)
    require_choice("updates", updates, UPDATES)
    num_chains = require_count("num_chains", num_chains, least=1, most=2**24)
    burn_in, thin = require_count("burn_in", burn_in), require_count("thin", thin, least=1)
    thinning = Thinning(arguments.require_draws(net, num_draws, copies=num_chains), burn_in, thin)
    require_count("The number of sweeps", thinning.num_steps, most=NUM_COUNTERS // 2 - 1)
    findings = parse_evidence(net.domain, evidence)
    budget = arguments.budget_in_bytes(memory_budget)

    with using(mesh):
        layout, sweeping = planning.gibbs_chains(net, findings, None, updates, budget, num_chains)
        saved = None
        if checkpoint is not None:
            run = _identity(
                key, net, findings, num_chains=num_chains, burn_in=burn_in, thin=thin,
                updates=updates, memory_budget=budget,
            )  # fmt: skip
            saved = Checkpoint(checkpoint, checkpoint_seconds, CHECKPOINT_FORMAT, run, flat_mesh())
        values = Chains(key, layout, saved).record(thinning, len(net), net.domain.dtype)
    warn_of_trap(sweeping.trap)
    return Samples.of_chains(
        net.domain, values.transpose(2, 0, 1), frozenset(findings.observed), sweeping
    )


def _identity(key: np.ndarray, net: Network, evidence: Evidence, **settings: Any) -> dict[str, Any]:
    """All that a run's draws depend on."""
    findings = (part for table in evidence.tables for part in table)
    return {
        "key": key.tolist(),
        "model": fingerprint(*net.arrays),
        "evidence": fingerprint(*findings),
        **settings,
    }


def warn_of_trap(trap: str | None) -> None:
    if trap:
        warnings.warn(trap, UnreliableWarning, stacklevel=3)
