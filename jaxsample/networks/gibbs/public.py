"""Gibbs sampling as pure functions, for energy models and for plans from `js.plan_gibbs`.

An energy model is its own plan: its numbers may be traced, and so may each chain's start, inverse
temperature and clamps. What is out of range is an error, or under `jit` an invalid chain.

>>> import jax, jaxsample as js
>>> key, model = jax.random.key(0), js.Ising([[0, 1], [1, 2]], 20.0)
>>> state = init(key, model, np.arange(2), start=[[0, 0, 0], [1, 1, 1]])
>>> state, info = step(key, model, state, clamped=np.array([False, True, False]))
>>> info.values.tolist()
[[0, 0, 0], [1, 1, 1]]
"""

import dataclasses
import functools
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int, UInt

from jaxsample.core.checks import require_array
from jaxsample.core.errors import ArgumentError
from jaxsample.core.indexing import repeat
from jaxsample.core.tracing import numpy_promotion
from jaxsample.models.codes import is_traced, read_codes
from jaxsample.models.energy.base import EnergyModel
from jaxsample.models.energy.binary import RBM
from jaxsample.models.energy.factor_graph import FactorGraph
from jaxsample.networks.energy import kernel as energy
from jaxsample.networks.energy.kernel import EnergyState
from jaxsample.networks.energy.weights import cost
from jaxsample.networks.gibbs import kernel as planned
from jaxsample.networks.gibbs.kernel import GibbsInfo, GibbsPlan, GibbsState
from jaxsample.runtime.tiling import current_tiling
from jaxsample.runtime.xla import as_one_kernel, compiled

if TYPE_CHECKING:
    from typing_extensions import TypeIs

__all__ = ["EnergyInfo", "EnergyState", "GibbsInfo", "GibbsState", "init", "run", "step"]


class EnergyInfo(NamedTuple):
    values: UInt[Array, "*chain variable"]
    """The draw after this sweep, in the model's order. After a failure, the largest integer."""
    valid: Bool[Array, " *chain"]
    """False after a failure, and until a chain has reached a state that no zero forbids."""


@numpy_promotion()
def init(
    key: Any,
    model: EnergyModel | GibbsPlan,
    chains: Int[ArrayLike, " *chain"],
    max_attempts: ArrayLike = 2**12,
    *,
    start: Int[ArrayLike, "*#chain variable"] | None = None,
) -> Any:
    """The numbered chains, such as `jnp.arange(8)`, at the codes `start` or else at random.

    A plan makes up to `max_attempts` for a start of positive probability.
    """
    chains = _numbers("chains", chains, "iu", "the chains' numbers, such as jnp.arange(8)")
    if _is_plan(model, start):
        return planned.init(key, model, chains, max_attempts)
    codes, valid = None, np.array(True)
    if start is not None:
        codes, valid = read_codes("start", start, model.structure.sizes)
        _require_shape("start", codes, chains, len(model))
    return staged(_init, key, chains, codes, valid, model.structure)


@numpy_promotion()
def step(
    key: Any,
    model: EnergyModel | GibbsPlan,
    state: Any,
    *,
    beta: Float[ArrayLike, " *#chain"] | None = None,
    clamped: Bool[ArrayLike, "*#chain variable"] | None = None,
) -> tuple[Any, Any]:
    """One sweep of P(x)^beta, in which the `clamped` variables keep their values.

    The state counts its sweeps, so the same key serves for all of them.
    """
    if _is_plan(model, beta, clamped):
        return planned.step(key, model, state)
    return _sweeps(key, model, state, beta, clamped, None, _whole)


@numpy_promotion()
def run(
    key: Any,
    model: EnergyModel | GibbsPlan,
    state: Any,
    gaps: Int[ArrayLike, " draw"],
    keep: Callable[[Any], Any] = operator.attrgetter("values"),
    *,
    beta: Float[ArrayLike, " *#chain"] | None = None,
    clamped: Bool[ArrayLike, "*#chain variable"] | None = None,
) -> tuple[Any, Any]:
    """Keep a draw after each gap of so many sweeps, such as `[burn_in + thin, thin, thin, ...]`.

    It gives the draws of `step`, and rounds an energy model's parameters only once.
    """
    if _is_plan(model, beta, clamped):

        def advance(state: GibbsState, gap: Array) -> GibbsState:
            return repeat(gap, lambda _, state: planned.step(key, model, state)[0], state)

        observe = functools.partial(planned.observe, model)
        return _after_gaps(advance, observe, keep, state, jnp.asarray(gaps))
    gaps = _numbers("gaps", gaps, "iu", "numbers of sweeps")
    return _sweeps(key, model, state, beta, clamped, gaps, keep)


def _sweeps(
    key: Any, model: Any, state: Any, beta: Any, clamped: Any, gaps: Any, keep: Any
) -> tuple[Any, Any]:
    """Check all that can be checked before the sweeps, and the rest after them."""
    if not (isinstance(state, EnergyState) and state.structure == model.structure):
        raise ArgumentError("The state must come from init, for a model of the same structure.")
    if state.by_slot.ndim != 2:
        raise ArgumentError("This state was made under vmap, so it must be stepped under vmap.")
    beta = _numbers("beta", 1.0 if beta is None else beta, "iuf", "inverse temperatures")
    _require_shape("beta", beta, state.chains)
    if clamped is not None:
        clamped = _numbers("clamped", clamped, "b", "a mask of booleans")
        _require_shape("clamped", clamped, state.chains, len(model))
    state, kept = staged(_run, key, model, state, beta, clamped, gaps, jax.tree_util.Partial(keep))
    if not (is_traced(state) or state.valid.all()):
        raise ArgumentError(
            "A parameter or beta is not finite or is out of range, now or in an earlier step. "
            f"{energy.RANGE_ADVICE}"
        )
    return state, kept


def _init(key: Any, chains: Array, codes: Any, valid: Array, structure: Any) -> EnergyState:
    state = energy.init(key, structure, chains, _by_lane(codes, chains))
    return dataclasses.replace(state, valid=state.valid & valid)


def _run(
    key: Any, model: Any, state: EnergyState, beta: Any, clamped: Any, gaps: Any, keep: Any
) -> tuple[EnergyState, Any]:
    sweep, clamped = energy.prepare(model, state.chains.size), _by_lane(clamped, state.chains)
    beta = lax.stop_gradient(jnp.asarray(beta, np.float32))
    steps: Any = energy.steps
    # A CPU's native routine cannot multiply matrices, talk to other devices, or hold the scatter
    # that `vmap` would make of a step's write.
    if not (isinstance(model, RBM) or current_tiling().unroll or jax.device_count("cpu") > 1):
        steps = jax.custom_batching.sequential_vmap(as_one_kernel(steps))

    def advance(state: EnergyState, gap: Array | None) -> EnergyState:
        return steps(key, sweep, state, beta, clamped, gap)

    def observe(state: EnergyState) -> EnergyInfo:
        valid = state.valid
        if isinstance(model, FactorGraph):
            weight = cost(lax.stop_gradient(model), state.by_variable)
            valid &= weight.possible.reshape(valid.shape)
        return EnergyInfo(state.values, valid)

    return _after_gaps(advance, observe, keep, state, gaps)


def _after_gaps(advance: Any, observe: Any, keep: Any, state: Any, gaps: Any) -> tuple[Any, Any]:
    """What is kept after each gap, stacked; or without `gaps`, after one sweep."""

    def next_draw(state: Any, gap: Array | None) -> tuple[Any, Any]:
        state = advance(state, gap)
        return state, keep(observe(state))

    return next_draw(state, None) if gaps is None else lax.scan(next_draw, state, gaps)


def staged(function: Callable[..., Any], *arguments: Any) -> Any:
    """Part of the caller's program if there is one, and otherwise compiled once for each shape."""
    if is_traced(arguments, lax.iota(np.int32, 1)):
        return function(*arguments)
    return compiled(function, short_turns=True)(*arguments)


def _whole(info: EnergyInfo) -> EnergyInfo:
    return info


def _by_lane(rows: Any, chains: Array) -> Array | None:
    if rows is None:
        return None
    rows = lax.optimization_barrier(rows)  # XLA would take seconds to fold a large constant
    return jnp.broadcast_to(rows, (*chains.shape, rows.shape[-1])).reshape(chains.size, -1).T


def _is_plan(model: Any, *options: Any) -> "TypeIs[GibbsPlan]":
    if isinstance(model, EnergyModel):
        model.require_single()
        return False
    if not isinstance(model, GibbsPlan):
        raise ArgumentError(
            "The Gibbs kernel takes an energy model or a plan. For a network, pass "
            f"js.plan_gibbs(net) or js.to_factor_graph(net), not {model!r}."
        )
    if any(option is not None for option in options):
        raise ArgumentError(
            "A plan takes no start, beta or clamped. For those, pass the network as an energy "
            "model: js.to_factor_graph(net, evidence)."
        )
    return True


def _numbers(name: str, given: Any, kinds: str, wanted: str) -> Any:
    is_jax = isinstance(given, jax.Array) or is_traced(given)
    array = jnp.asarray(given) if is_jax else require_array(name, given, wanted)
    if not array.size or array.dtype.kind not in kinds:
        raise ArgumentError(f"{name} must be {wanted}, not {array.dtype} of shape {array.shape}.")
    return array


def _require_shape(name: str, array: Any, chains: Any, *row: int) -> None:
    """One row for each chain, or one for all."""
    if array.shape not in (shape := (*chains.shape, *row), row, (1,) * chains.ndim + row):
        raise ArgumentError(f"{name} must have shape {shape} or {row}, not {array.shape}.")
