"""Run chains of a user's kernel on the chain driver."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh

from jaxsample.core.archive import ArchiveFormat, fingerprint
from jaxsample.core.bits import NUM_COUNTERS, host_key
from jaxsample.core.checks import require_count, require_memory
from jaxsample.core.errors import ArgumentError, ModelError
from jaxsample.core.files import PathLike
from jaxsample.core.tracing import explaining_tracers
from jaxsample.mcmc import lanes, rounding
from jaxsample.mcmc.chains import Chains
from jaxsample.mcmc.positions import as_arrays, describe
from jaxsample.mcmc.protocol import (
    Fault,
    Info,
    Kernel,
    Position,
    as_kernel,
    log_densities_of,
    require_function,
)
from jaxsample.runtime.chains import ChainDriver
from jaxsample.runtime.checkpoints import CHECKPOINT_SECONDS, Checkpoint
from jaxsample.runtime.devices import current_device, flat_mesh, using
from jaxsample.runtime.groups import Groups
from jaxsample.runtime.recording import num_bytes
from jaxsample.runtime.thinning import Thinning

_CPU_GROUPS, _MOST_CPU_LANES = 4, 256
_FORMAT = ArchiveFormat("jaxsample.mcmc", 1, "checkpoint of a kernel's chains")
_TRIAL = Thinning(num_draws=32, burn_in=0, thin=1)
"""Functions cannot be compared, so a checkpoint knows its run by the first draws."""

_FAULTS = {
    Fault.DRAW: "The conditional of {} drew a NaN or an infinity",
    Fault.PROPOSAL: "The proposal for {} holds a NaN or an infinity",
    Fault.PROPOSAL_DENSITY: "The log_proposal of {} is NaN, or rules out the move that was made",
    Fault.PROPOSED_DENSITY: (
        "The log density of {} is NaN or +inf at a proposed point (outside its support it must be "
        "-inf)"
    ),
    Fault.GRADIENT: "The gradient of the log density of {} is NaN or infinite",
    Fault.DENSITY: "The log density of {} is NaN or +inf",
    Fault.ZERO_DENSITY: "The position has probability zero: the log density of {} is -inf",
}


@explaining_tracers()
def run(
    key: Any,
    kernel: Kernel,
    start: Position | Callable[[Array], Position],
    num_draws: int,
    *,
    num_chains: int = 4,
    burn_in: int = 500,
    thin: int = 1,
    record: Callable[[Position], Any] | None = None,
    mesh: Mesh | None = None,
    checkpoint: PathLike | None = None,
    checkpoint_seconds: float = CHECKPOINT_SECONDS,
) -> Chains:
    """`num_draws` from each chain: one every `thin` steps, after `burn_in` steps.

    `start` is a position, or better a function from a key to one: only chains that start apart can
    show that they have missed a mode. `record(position)` is what is kept, by default all of it.
    Check the result's `verdict`; its estimates warn if that is bad. `mesh` and `checkpoint` are as
    for `js.gibbs`.
    """
    key, kernel = host_key(key), as_kernel(kernel)
    num_draws = require_count("num_draws", num_draws, least=1)
    num_chains = require_count("num_chains", num_chains, least=1, most=2**24)
    burn_in, thin = require_count("burn_in", burn_in), require_count("thin", thin, least=1)
    thinning = Thinning(num_draws, burn_in, thin)
    require_count("The number of steps", thinning.num_steps, most=NUM_COUNTERS // 2 - 1)
    if start is None:
        raise ArgumentError("start must be a position, or a function from a key to one, not None.")
    require_function("record", record := _whole if record is None else record)

    draw, fixed = (start, None) if callable(start) else (None, as_arrays(start))
    plan, saved = lanes.Plan(kernel, record, draw, fixed), None

    with using(mesh):
        groups = Groups(num_chains, lanes=_num_lanes(num_chains))
        if checkpoint is not None:
            trial = _run(ChainDriver(key, lanes.KERNEL, plan, groups), kernel, _TRIAL)
            identity = {
                "key": key.tolist(), "num_chains": num_chains, "burn_in": burn_in, "thin": thin,
                "kernel, start, record or device": fingerprint(*jax.tree.leaves(trial.values)),
            }  # fmt: skip
            saved = Checkpoint(checkpoint, checkpoint_seconds, _FORMAT, identity, flat_mesh())
        return _run(ChainDriver(key, lanes.KERNEL, plan, groups), kernel, thinning, saved)


def _num_lanes(num_chains: int) -> int:
    """On a CPU they follow from the number of chains alone, so the cores change no rounding."""
    if current_device().platform == "cpu":
        return min(-(-num_chains // _CPU_GROUPS), _MOST_CPU_LANES)
    return -(-num_chains // flat_mesh().size)


def _run(
    driver: ChainDriver, kernel: Kernel, thinning: Thinning, checkpoint: Checkpoint | None = None
) -> Chains:
    try:
        record = driver.run(
            thinning, keep=lanes.keep, count=_whole, check=_check, checkpoint=checkpoint
        )
    except _VoidStepError as error:
        raise ModelError(_explain(driver, *error.args)) from None
    require_memory(2 * num_bytes(record.kept), "Judging the draws", "Keep fewer, or record less.")
    values = jax.tree.map(lambda kept: np.moveaxis(kept, -1, 0).copy(), record.kept)
    last, (totals, moves) = _positions(driver), record.totals
    return Chains(values, last, totals, rounding.faults(moves, last, log_densities_of(kernel)))


class _VoidStepError(ModelError):
    """Holds the infos of the steps in which some block had a fault."""


def _check(totals: lanes.Report) -> None:
    if any(info.fault.any() for info in totals.blocks):
        raise _VoidStepError(totals.blocks)


def _explain(driver: ChainDriver, totals: list[Info]) -> str:
    chain, block = np.argwhere(np.transpose([info.fault for info in totals]))[0]
    cause = _FAULTS[Fault(int(totals[block].fault[chain]))].format(repr(totals[block].block))
    position = jax.tree.map(lambda leaf: leaf[chain], _positions(driver))
    origin = "" if driver.num_steps else "the start "
    return (
        f"{cause} in step {driver.num_steps:,} of chain {chain}, which set out from "
        f"{origin}{describe(position)}."
    )


def _positions(driver: ChainDriver) -> Position:
    return driver.state(lambda state: state.states.position)


def _whole(tree: Any) -> Any:
    return tree
