"""What a kernel is: two pure functions, which `run` and `gibbs` call and so may you."""

import dataclasses
import enum
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree import static

from jaxsample.core.errors import ArgumentError

Position: TypeAlias = Any
"""A point of the posterior: any pytree of arrays, most often a dict."""

Draw: TypeAlias = Callable[[Array, Position], Any]
"""From a key and a whole position to a new value for one block."""

LogDensity: TypeAlias = Callable[[Position], Any]
"""The log of the posterior at a whole position, up to a constant."""


class State(NamedTuple):
    """What a chain carries from one step to the next."""

    position: Position
    tuning: Any = None
    """What the kernel has learned, such as a step size. It lasts when other blocks move."""
    cache: Any = None
    """What follows from the position, such as its log density. `gibbs` has `init` renew it."""


class Kernel(NamedTuple):
    """`init(position)` gives a state. `step(key, state)` gives the next state and an info.

    A state is a `State`, or for `run` alone any pytree with a `position`, as BlackJAX's are. An
    info is any pytree, of which `run` reads the `Info` nodes.
    """

    init: Callable[[Position], Any]
    step: Callable[[Array, Any], tuple[Any, Any]]


class ScoredKernel(Kernel):
    """A kernel that tells `run` each block's log density, whose rounding is then checked."""

    log_densities: Mapping[str, LogDensity]

    @classmethod
    def of(cls, init: Any, step: Any, log_densities: Mapping[str, LogDensity]) -> Kernel:
        kernel = cls(init, step)
        kernel.log_densities = log_densities
        return kernel


def log_densities_of(kernel: Kernel) -> Mapping[str, LogDensity]:
    return getattr(kernel, "log_densities", {})


class Fault(enum.IntEnum):
    """Why a step is void. Compiled code cannot raise an error, so `run` does on seeing one."""

    NONE = 0
    DRAW = 1
    PROPOSAL = 2
    PROPOSAL_DENSITY = 3
    PROPOSED_DENSITY = 4
    GRADIENT = 5
    DENSITY = 6
    ZERO_DENSITY = 7


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Info:
    """What one block did in one step, or added up over several."""

    block: str = static()
    """The name that reports and errors use."""
    accepted: Any = 1.0
    """Whether the proposal was taken, or the probability of that."""
    divergent: Any = 0.0
    warming_up: Any = 0.0
    """Whether the kernel was still tuning itself, and so did not keep to the posterior."""
    imprecise: Any = 0.0
    """Whether floats were too coarse to weigh the move, or to follow a trajectory."""
    num_steps: Any = 1.0
    fault: Any = 0


def _is_info(node: Any) -> bool:
    return isinstance(node, Info)


def infos_in(tree: Any) -> list[Info]:
    return list(filter(_is_info, jax.tree.leaves(tree, is_leaf=_is_info)))


def no_steps(infos: list[Info]) -> list[Info]:
    """Totals to start from, of types that adding to them will not change."""
    zero = jnp.float32(0)
    return [Info(info.block, zero, zero, zero, zero, zero, jnp.int32(0)) for info in infos]


def added(totals: list[Info], infos: list[Info]) -> list[Info]:
    def add(total: Info, info: Info) -> Info:
        sums = jax.tree.map(lambda a, b: a + jnp.asarray(b, a.dtype), total, info)
        return dataclasses.replace(sums, fault=jnp.maximum(total.fault, jnp.int32(info.fault)))

    return list(map(add, totals, infos))


def worst(conditions: dict[Fault, Any]) -> Array:
    """The highest fault whose condition holds."""
    return jnp.max(jnp.array([jnp.int32(fault) * holds for fault, holds in conditions.items()]))


def density_faults(log_density: Array) -> dict[Fault, Any]:
    """What may be wrong with the log density of the position that a chain is at."""
    return {Fault.DENSITY: ~(log_density < jnp.inf), Fault.ZERO_DENSITY: log_density == -jnp.inf}


def is_imprecise(log_density: Array) -> Array:
    """Whether neighbouring floats are 1/8 or more apart there. Twice that moves an sd by 1%."""
    return jnp.abs(log_density) * jnp.finfo(log_density.dtype).eps >= 1 / 8


def require_function(name: str, value: Any) -> None:
    if not callable(value):
        raise ArgumentError(f"{name} must be a function, not {value!r}.")


def as_kernel(kernel: Any) -> Kernel:
    if not all(callable(getattr(kernel, name, None)) for name in Kernel._fields):
        raise ArgumentError(
            f"A kernel has the functions init and step, which {kernel!r} lacks. To draw from a "
            "conditional distribution, wrap its function in js.mcmc.conditional."
        )
    return kernel if isinstance(kernel, Kernel) else Kernel(kernel.init, kernel.step)
