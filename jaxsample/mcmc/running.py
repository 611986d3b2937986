"""Run a user's kernel of one chain on the chain driver, with each chain in a lane of its own."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh
from jax.tree import static

from jaxsample.core.archive import ArchiveFormat, fingerprint
from jaxsample.core.bits import NUM_COUNTERS, Purpose, host_key
from jaxsample.core.checks import require_count, require_memory
from jaxsample.core.errors import ArgumentError, ModelError
from jaxsample.core.files import PathLike
from jaxsample.core.tracing import explaining_tracers
from jaxsample.mcmc import rounding
from jaxsample.mcmc.blocks import take_step
from jaxsample.mcmc.chains import Chains
from jaxsample.mcmc.keys import subkey
from jaxsample.mcmc.positions import as_arrays, describe
from jaxsample.mcmc.protocol import (
    Fault,
    Info,
    Kernel,
    Position,
    as_kernel,
    infos_in,
    log_densities_of,
    require_function,
)
from jaxsample.mcmc.rounding import Moves
from jaxsample.runtime import kernel as runtime
from jaxsample.runtime.chains import ChainDriver
from jaxsample.runtime.checkpoints import CHECKPOINT_SECONDS, Checkpoint
from jaxsample.runtime.devices import current_device, flat_mesh, using
from jaxsample.runtime.groups import Groups
from jaxsample.runtime.kernel import each_lane
from jaxsample.runtime.shards import num_bytes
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


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Plan:
    """The user's functions. Chains start at `draw_start(key)`, or else at `start`."""

    start: Position
    kernel: Kernel = static()
    record: Callable[[Position], Any] = static()
    draw_start: Callable[[Array], Position] | None = static()


class _Lanes(NamedTuple):
    states: Any
    """The user's, stacked."""
    chains: Any
    num_steps: Any


class _Report(NamedTuple):
    blocks: list[Info]
    moves: Moves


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
    plan, saved = _Plan(fixed, kernel, record, draw), None

    with using(mesh):
        groups = Groups(num_chains, lanes=_num_lanes(num_chains))
        if checkpoint is not None:
            trial = _run(ChainDriver(key, _KERNEL, plan, groups), kernel, _TRIAL)
            identity = {
                "key": key.tolist(), "num_chains": num_chains, "burn_in": burn_in, "thin": thin,
                "kernel, start, record or device": fingerprint(*jax.tree.leaves(trial.values)),
            }  # fmt: skip
            saved = Checkpoint(checkpoint, checkpoint_seconds, _FORMAT, identity, flat_mesh())
        return _run(ChainDriver(key, _KERNEL, plan, groups), kernel, thinning, saved)


def _num_lanes(num_chains: int) -> int:
    """On a CPU they follow from the number of chains alone, so the cores change no rounding."""
    if current_device().platform == "cpu":
        return min(-(-num_chains // _CPU_GROUPS), _MOST_CPU_LANES)
    return -(-num_chains // flat_mesh().size)


def _run(
    driver: ChainDriver, kernel: Kernel, thinning: Thinning, checkpoint: Checkpoint | None = None
) -> Chains:
    try:
        record = driver.run(thinning, keep=_keep, count=_whole, check=_check, checkpoint=checkpoint)
    except _VoidStepError as error:
        raise ModelError(_explain(driver, *error.args)) from None
    require_memory(2 * num_bytes(record.kept), "Judging the draws", "Keep fewer, or record less.")
    values = jax.tree.map(lambda kept: np.moveaxis(kept, -1, 0).copy(), record.kept)
    last, (totals, moves) = _positions(driver), record.totals
    return Chains(values, last, totals, rounding.faults(moves, last, log_densities_of(kernel)))


class _VoidStepError(ModelError):
    """Holds the infos of the steps in which some block had a fault."""


def _check(totals: _Report) -> None:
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


def _init(key: Array, plan: _Plan, chains: Array) -> _Lanes:
    def one_chain(chain: Array) -> Any:
        draw = plan.draw_start
        position = as_arrays(draw(subkey(key, Purpose.START, chain))) if draw else plan.start
        if not hasattr(state := plan.kernel.init(position), "position"):
            raise ArgumentError(
                "A kernel's init must return a state with a position, such as js.mcmc.State, not "
                f"{type(state).__name__}."
            )
        return jax.tree.map(as_arrays, state)

    return _Lanes(each_lane(one_chain, chains), chains, jnp.uint32(0))


def _step(key: Array, plan: _Plan, lanes: _Lanes) -> tuple[_Lanes, _Report]:
    def one_chain(chain: Array, state: Any) -> tuple[Any, _Report]:
        own_key = subkey(subkey(key, Purpose.REPLICATE, chain), Purpose.SWEEP, lanes.num_steps)
        after, info = take_step(plan.kernel, own_key, state)
        return after, _Report(infos_in(info), Moves.between(state.position, after.position))

    states, report = each_lane(one_chain, lanes.chains, lanes.states)
    return _Lanes(states, lanes.chains, lanes.num_steps + 1), _chains_last(report)


_KERNEL = runtime.Kernel(_init, _step, _Lanes(0, 0, None), is_plain=False)


def _keep(plan: _Plan, lanes: _Lanes) -> Any:
    def one_chain(_: Array, position: Position) -> Any:
        return jax.tree.map(as_arrays, plan.record(position))

    kept = each_lane(one_chain, lanes.chains, lanes.states.position)
    if not any(leaf.size for leaf in jax.tree.leaves(kept)):
        raise ArgumentError("There is nothing to record: the position or record holds no numbers.")
    return _chains_last(kept)


def _chains_last(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: jnp.moveaxis(leaf, 0, -1), tree)
