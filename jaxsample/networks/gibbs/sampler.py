"""Gibbs sampling by name: plan, run, and wrap the chains."""

from typing import Any

import numpy as np
from jax.sharding import Mesh

from jaxsample.core.archive import fingerprint
from jaxsample.core.bits import NUM_COUNTERS, host_key
from jaxsample.core.checks import require_choice, require_count
from jaxsample.core.files import PathLike
from jaxsample.models.evidence import Findings
from jaxsample.models.network import Network
from jaxsample.networks import arguments
from jaxsample.networks.arguments import MEMORY_BUDGET, NUM_CHAINS, UPDATES
from jaxsample.networks.gibbs.planning import chain_layout
from jaxsample.networks.gibbs.running import CHECKPOINT_FORMAT, Chains
from jaxsample.networks.request import Interventions, Request
from jaxsample.results.estimate import warn_unreliable
from jaxsample.results.mixing import SweepTraits
from jaxsample.results.samples import Samples
from jaxsample.runtime.checkpoints import CHECKPOINT_SECONDS, Checkpoint
from jaxsample.runtime.devices import flat_mesh, using
from jaxsample.runtime.thinning import Thinning


def gibbs(
    key: Any,
    net: Network,
    num_draws: int,
    *,
    evidence: Findings | None = None,
    do: Interventions | None = None,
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
    key, request = host_key(key), Request.of(net, evidence, do, memory_budget)
    require_choice("updates", updates, UPDATES)
    num_chains = require_count("num_chains", num_chains, least=1, most=2**24)
    burn_in, thin = require_count("burn_in", burn_in), require_count("thin", thin, least=1)
    thinning = Thinning(
        arguments.require_draws(request.net, num_draws, copies=num_chains), burn_in, thin
    )
    require_count("The number of sweeps", thinning.num_steps, most=NUM_COUNTERS // 2 - 1)

    with using(mesh):
        saved = None
        if checkpoint is not None:
            run = _identity(
                key, request, num_chains=num_chains, burn_in=burn_in, thin=thin, updates=updates
            )
            saved = Checkpoint(checkpoint, checkpoint_seconds, CHECKPOINT_FORMAT, run, flat_mesh())
        draws, traits = run_chains(key, request, thinning, updates, num_chains, saved)
    if traits.trap:
        warn_unreliable(traits.trap)
    return draws


def run_chains(
    key: np.ndarray,
    request: Request,
    thinning: Thinning,
    updates: str = "auto",
    num_chains: int = NUM_CHAINS,
    checkpoint: Checkpoint | None = None,
) -> tuple[Samples, SweepTraits]:
    layout, traits = chain_layout(*request, updates, num_chains)
    domain, observed = request.net.domain, frozenset(request.evidence.observed)
    values = Chains(key, layout, checkpoint).record(thinning, len(domain), domain.dtype)
    return Samples.of_chains(domain, values.transpose(2, 0, 1), observed, traits), traits


def _identity(key: np.ndarray, request: Request, **settings: Any) -> dict[str, Any]:
    """All that a run's draws depend on."""
    findings = (part for table in request.evidence.tables for part in table)
    return {
        "key": key.tolist(),
        "model": fingerprint(*request.net.arrays),
        "evidence": fingerprint(*findings),
        **settings,
        "memory_budget": request.memory_budget,
    }
