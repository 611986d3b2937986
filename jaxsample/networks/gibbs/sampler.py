"""`js.gibbs`: check the arguments, plan the chains, and run them."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh

from jaxsample.core.archive import ArchiveFormat, fingerprint
from jaxsample.core.bits import NUM_COUNTERS, host_key
from jaxsample.core.checks import require_choice, require_count
from jaxsample.core.errors import ArgumentError
from jaxsample.core.files import PathLike
from jaxsample.core.tracing import explaining_tracers, require_repeatable
from jaxsample.models.energy.base import EnergyModel
from jaxsample.models.evidence import Findings
from jaxsample.models.generators import as_first_generated
from jaxsample.models.network import Network
from jaxsample.networks import arguments
from jaxsample.networks.arguments import MEMORY_BUDGET, NUM_CHAINS, UPDATES
from jaxsample.networks.gibbs.running import GibbsChains, chain_layout
from jaxsample.networks.request import Interventions, Request
from jaxsample.networks.starts import read_start
from jaxsample.results.estimate import warn_unless, warn_unreliable
from jaxsample.runtime.checkpoints import CHECKPOINT_SECONDS, Checkpoint
from jaxsample.runtime.devices import flat_mesh, using
from jaxsample.runtime.thinning import Thinning

_CHECKPOINT_FORMAT = ArchiveFormat("jaxsample.gibbs", 1, "Gibbs checkpoint")


def gibbs(
    key: Any,
    net: Network | EnergyModel,
    num_draws: int,
    *,
    evidence: Findings | None = None,
    do: Interventions | None = None,
    num_chains: int = NUM_CHAINS,
    burn_in: int = 500,
    thin: int = 1,
    start: Any = None,
    observable: Callable[[Array], Any] | None = None,
    updates: str = "auto",
    memory_budget: int = MEMORY_BUDGET,
    mesh: Mesh | None = None,
    checkpoint: PathLike | None = None,
    checkpoint_seconds: float = CHECKPOINT_SECONDS,
) -> Any:
    """`num_draws` from each chain: one every `thin` sweeps, after `burn_in` sweeps.

    `updates="single-site"` is the textbook sweep. `"auto"` redraws strongly tied variables
    together, the whole model if that is cheap, and adds global moves where blocks do not fit in
    `memory_budget` bytes. Check the result's `verdict`; its estimates warn if that is bad.

    `start` has the codes at which all the chains begin, or each. The verdict then costs a second
    run, from dispersed starts. With an `observable`, a JAX function of one draw's codes, no draws
    are stored: the result is its `Averages` over all the sweeps after the burn-in.

    With a `checkpoint` file, the run is saved every `checkpoint_seconds` and at its end. The same
    call then goes on from there, on any devices and to any `num_draws`, with the same result.
    """
    key, request = host_key(key), Request.of(net, evidence, do, memory_budget)
    require_choice("updates", updates, UPDATES)
    num_chains = require_count("num_chains", num_chains, least=1, most=2**24)
    burn_in, thin = require_count("burn_in", burn_in), require_count("thin", thin, least=1)
    if observable is None:
        num_draws = arguments.require_draws(request.net, num_draws, copies=num_chains)
    elif checkpoint is not None:
        raise ArgumentError("A run with an observable stores no draws, and takes no checkpoint.")
    else:
        num_draws = require_count("The number of draws", num_draws, least=2)
        _require_observable(observable, len(request.net))
    if start is not None:
        start = read_start(request.net, request.evidence, start, num_chains)
    thinning = Thinning(num_draws, burn_in, thin)
    require_count("The number of sweeps", thinning.num_steps, most=NUM_COUNTERS // 2 - 1)

    with using(mesh):
        saved = None
        if checkpoint is not None:
            run = _identity(
                key, request, num_chains=num_chains, burn_in=burn_in, thin=thin, updates=updates
            )
            run |= {} if start is None else {"start": fingerprint(start)}
            saved = Checkpoint(
                checkpoint, checkpoint_seconds, _CHECKPOINT_FORMAT, run, flat_mesh(),
                lambda: run | {"model": fingerprint(*as_first_generated(request.net).arrays)},
            )  # fmt: skip
        layout = chain_layout(request, updates, num_chains)
        chains = GibbsChains(key, layout, start=start, has_observable=observable is not None)
        if observable is not None:
            averages = chains.averages(thinning, observable)
            warn_unless(averages.verdict)
            return averages
        draws = chains.draws(thinning, saved)
    if layout.traits.trap:
        warn_unreliable(layout.traits.trap)
    return draws


def _require_observable(observable: Any, num_variables: int) -> None:
    if not callable(observable):
        raise ArgumentError(f"observable must be a function of a draw's codes, not {observable!r}.")
    codes = np.zeros(num_variables, np.int32)
    with explaining_tracers():
        require_repeatable("The observable", observable, codes)
    found = jax.eval_shape(observable, codes)
    parts = found if isinstance(found, tuple | list) else [found]
    if len({getattr(part, "shape", None) for part in parts}) != 1 or not hasattr(parts[0], "shape"):
        raise ArgumentError("The observable must return a number or one array. Join several.")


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
