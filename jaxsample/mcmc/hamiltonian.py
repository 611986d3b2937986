"""Hamiltonian Monte Carlo and NUTS as blocks. BlackJAX moves and tunes; this file only connects.

Its ready-made warm-up needs a fixed density, whereas a block's changes whenever the others move.
So the same pieces, dual averaging and windowed variances, are applied here one step at a time.
"""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jaxsample.core.bits import Purpose
from jaxsample.core.checks import require_between, require_count
from jaxsample.core.imports import import_extra
from jaxsample.mcmc.keys import below, subkey
from jaxsample.mcmc.positions import Block, Names, is_finite, require_real
from jaxsample.mcmc.protocol import (
    Fault,
    Info,
    Kernel,
    LogDensity,
    Position,
    ScoredKernel,
    State,
    density_faults,
    is_imprecise,
    require_function,
    worst,
)
from jaxsample.mcmc.rounding import is_fine

_LONGEST_WARM_UP = 10**6


def nuts(
    log_density: LogDensity,
    *,
    block: Names = None,
    warm_up: int = 300,
    step_size: float = 0.1,
    target_acceptance: float = 0.8,
    max_doublings: int = 10,
) -> Kernel:
    """The No-U-Turn sampler (Hoffman and Gelman 2014), for a block of unconstrained real numbers.

    Its first `warm_up` steps tune `step_size` and the diagonal masses. `burn_in` must cover them.
    """
    doublings = require_count("max_doublings", max_doublings, least=1, most=30)
    move = functools.partial(_blackjax("mcmc.nuts").build_kernel(), max_num_doublings=doublings)
    return _adapted(move, log_density, Block(block), _Tuner(warm_up, step_size, target_acceptance))


def hmc(
    log_density: LogDensity,
    num_leapfrogs: int = 16,
    *,
    block: Names = None,
    warm_up: int = 300,
    step_size: float = 0.1,
    target_acceptance: float = 0.8,
) -> Kernel:
    """Hamiltonian Monte Carlo, tuned as `nuts` is.

    Each trajectory has from 1 to `num_leapfrogs` steps, since one fixed length can be a period.
    """
    most = require_count("num_leapfrogs", num_leapfrogs, least=1, most=2**30)
    kernel = _blackjax("mcmc.hmc").build_kernel()

    def move(key: Array, *arguments: Any) -> Any:
        return kernel(subkey(key, Purpose.PROPOSE), *arguments, 1 + below(key, most))

    return _adapted(move, log_density, Block(block), _Tuner(warm_up, step_size, target_acceptance))


class _Tuning(NamedTuple):
    num_steps: Array
    """Those taken, up to the end of the warm-up."""
    step_size: Array
    averaging: Any
    mass: Any


class _Tuner:
    """Stan's warm-up: the step size is tuned throughout, and the masses in growing windows."""

    def __init__(self, warm_up: int, step_size: float, target_acceptance: float) -> None:
        self.length = require_count("warm_up", warm_up, most=_LONGEST_WARM_UP)
        self._first_size = require_between("step_size", step_size)
        target = require_between("target_acceptance", target_acceptance, 0, 1)
        self._averaging = _blackjax("adaptation.step_size").dual_averaging_adaptation(target)
        self._mass = _blackjax("adaptation.mass_matrix").mass_matrix_adaptation(True)
        with jax.ensure_compile_time_eval():
            build_schedule = _blackjax("adaptation.window_adaptation").build_schedule
            self._schedule = np.asarray(build_schedule(max(1, self.length)), bool)

    def init(self, value: Any) -> _Tuning:
        size, count = jnp.asarray(self._first_size), sum(map(jnp.size, jax.tree.leaves(value)))
        tuning = _Tuning(jnp.int32(0), size, self._averaging[0](size), self._mass[0](count))
        return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), tuning)

    def update(self, tuning: _Tuning, value: Any, acceptance: Array) -> _Tuning:
        restart, average, settled_size = self._averaging
        _, observe, estimate = self._mass
        in_window, ends_window = jnp.asarray(self._schedule)[tuning.num_steps]
        averaging = average(tuning.averaging, acceptance)
        mass = _choose(in_window, observe(tuning.mass, value), tuning.mass)
        renewed = restart(settled_size(averaging)), estimate(mass)
        averaging, mass = _choose(ends_window, renewed, (averaging, mass))
        num_steps, trial_size = tuning.num_steps + 1, jnp.exp(averaging.log_step_size)
        size = jnp.where(num_steps < self.length, trial_size, settled_size(averaging))
        return _Tuning(num_steps, size, averaging, mass)


def _adapted(
    move: Callable[..., Any], log_density: LogDensity, part: Block, tuner: _Tuner
) -> Kernel:
    require_function("log_density", log_density)

    def given(position: Position) -> Callable[[Any], Array]:
        return lambda value: part.evaluate(log_density, part.put(position, value))

    def init(position: Position) -> State:
        require_real(value := part.get(position), part, "Hamiltonian Monte Carlo")
        return State(
            position, tuner.init(value), _blackjax("mcmc.hmc").init(value, given(position))
        )

    def step(key: Array, state: State) -> tuple[State, Info]:
        position, tuning, here = state
        inverse_mass = tuning.mass.inverse_mass_matrix
        there, outcome = move(key, here, given(position), tuning.step_size, inverse_mass)
        acceptance, warming_up = outcome.acceptance_rate, tuning.num_steps < tuner.length
        tuning = lax.cond(
            warming_up, lambda: tuner.update(tuning, there.position, acceptance), lambda: tuning
        )
        faults = density_faults(here.logdensity) | {
            Fault.GRADIENT: ~is_finite(here.logdensity_grad)
        }
        leapfrogs = tuning.step_size * jnp.sqrt(inverse_mass)
        is_coarse = is_fine(leapfrogs, ravel_pytree(there.position)[0]).any()
        signs = outcome.is_divergent, warming_up, is_imprecise(there.logdensity) | is_coarse
        info = Info(part.name, acceptance, *signs, fault=worst(faults))
        return State(part.put(position, there.position), tuning, there), info

    return ScoredKernel.of(init, step, {part.name: log_density})


def _choose(condition: Array, chosen: Any, other: Any) -> Any:
    return jax.tree.map(functools.partial(jnp.where, condition), chosen, other)


def _blackjax(module: str) -> ModuleType:
    return import_extra(f"blackjax.{module}", "hmc")
