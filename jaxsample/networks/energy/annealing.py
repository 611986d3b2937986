"""Simulated annealing (Kirkpatrick, Gelatt and Vecchi 1983): Gibbs chains that cool as they go."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh
from jaxtyping import Float32, Float64, UInt

from jaxsample.core import portable
from jaxsample.core.bits import host_key
from jaxsample.core.checks import require_count
from jaxsample.core.errors import ArgumentError
from jaxsample.core.fixed import IMPOSSIBLE, Cost
from jaxsample.core.indexing import at, repeat
from jaxsample.models.codes import is_traced
from jaxsample.models.energy.base import EnergyModel
from jaxsample.models.energy.binary import RBM
from jaxsample.models.evidence import Evidence, Findings
from jaxsample.models.factors import peak
from jaxsample.models.network import Network
from jaxsample.networks.energy import kernel
from jaxsample.networks.energy.conversion import condition, with_small_tables
from jaxsample.networks.energy.kernel import EnergyState
from jaxsample.networks.energy.sweeps import Sweep
from jaxsample.networks.energy.weights import cost
from jaxsample.networks.gibbs.running import GibbsChains, chain_layout
from jaxsample.networks.request import Interventions, Request
from jaxsample.networks.starts import log_weights, read_start
from jaxsample.results.explanation import Annealed
from jaxsample.runtime.cache import cached_plan
from jaxsample.runtime.chains import ChainDriver
from jaxsample.runtime.devices import using
from jaxsample.runtime.groups import Groups
from jaxsample.runtime.kernel import Kernel
from jaxsample.runtime.thinning import Thinning
from jaxsample.runtime.workers import mesh_for_steps

_LONGEST_STAGE = 32
"""Chains are weighed after every stage of at most so many sweeps, and at least so many times."""
_SHORTEST_SCHEDULE = 2**15  # padded to this, so that few lengths compile anew
_VECTOR = 16  # a CPU sweeps so many chains in the time of fewer
_FROZEN = 16  # nats for the least energy that the sweep can tell, past which nothing changes
_HOT, _COLD, _COLD_BOND = 0.8, 12.0, 3.0
_SOFT, _PENALTIES = 0.9, (2.5, 24.0)
_QUENCH = 0.02
"""The share of the sweeps in which the chains are frozen, to end in a local optimum."""

_quantile = functools.partial(np.quantile, method="nearest")


def anneal(
    key: Any,
    net: Network | EnergyModel,
    *,
    num_chains: int = 16,
    num_sweeps: int = 1000,
    evidence: Findings | None = None,
    do: Interventions | None = None,
    beta: Any = None,
    start: Any = None,
    mesh: Mesh | None = None,
) -> Annealed:
    """Search for the likeliest joint state given the evidence, with independent cooling chains.

    `beta` is the first and the last inverse temperature, or one for each sweep. By default it
    follows from the sizes of the model's interactions. With the codes `start`, for all chains or
    for each, none ends with a worse state than its start.

    >>> import jax, jaxsample as js
    >>> anneal(jax.random.key(0), js.Ising([[0, 1], [1, 2]], [1, -2], [1, 0, 0])).states
    {'0': 1, '1': 1, '2': -1}
    """
    key = host_key(key)
    num_chains = require_count("num_chains", num_chains, least=1, most=2**24)
    num_sweeps = require_count("num_sweeps", num_sweeps, least=1, most=2**27)
    findings = Evidence()
    if isinstance(net, EnergyModel) and evidence is None and do is None:
        expanded, model = None, net.checked()
    else:
        net, findings, *_ = Request.of(net, evidence, do)
        expanded, model = _factor_graph(net, findings)

    def search(start: Any, *, cross_zeros: bool) -> Annealed:
        starts = None if start is None else read_start(expanded or net, findings, start, num_chains)
        work = len(model) + sum(map(np.size, model.structure.scopes or jax.tree.leaves(model)))
        with using(mesh_for_steps(num_chains * work / kernel.num_colours(model))):
            groups = Groups(num_chains, work * _LONGEST_STAGE, multiple=_VECTOR)
            plan, betas = _plan(model, groups.lanes, num_sweeps, beta, cross_zeros)
            chains = ChainDriver(key, _kernel(model), plan, groups, starts)
            chains.run(Thinning(1, 0, -(-num_sweeps // int(plan.stage))))
            values = chains.state(lambda search: search.best)[: len(net)].T.copy()
        return Annealed(values, log_weights(net, findings, values), betas, net)

    with using(mesh):
        first = search(start, cross_zeros=True)
        if not (lost := first.log_weights == -np.inf).any():
            return first
        # Chains that never left the forbidden states begin again, this time within the allowed.
        allowed = first.values[~lost] if not lost.all() else _allowed_states(key, net, findings)
        second = search(np.resize(allowed, first.values.shape), cross_zeros=False)
    first.values[lost], first.log_weights[lost] = second.values[lost], second.log_weights[lost]
    return first


def _allowed_states(key: np.ndarray, net: Network | EnergyModel, evidence: Evidence) -> np.ndarray:
    """The starts that elimination finds for Gibbs chains."""
    request = Request.of(net)._replace(evidence=evidence)
    return GibbsChains(key, chain_layout(request, "single-site", _VECTOR)).rows()


@cached_plan
def _factor_graph(net: Network, evidence: Evidence) -> tuple[Any, EnergyModel]:
    expanded = with_small_tables(net)
    return None if expanded is net else expanded, condition(expanded, evidence)


class _AnnealPlan(NamedTuple):
    model: EnergyModel
    sweep: Sweep
    betas: Float32[np.ndarray, " sweep"]
    penalties: Float32[np.ndarray, " sweep"]
    num_sweeps: np.int32
    stage: np.int32


def _plan(
    model: EnergyModel, lanes: int, num_sweeps: int, beta: Any, cross_zeros: bool
) -> tuple[_AnnealPlan, np.ndarray]:
    leaves = jax.tree.leaves(model)
    largest = max((np.abs(x).max(initial=0, where=x > -np.inf) for x in leaves), default=0)
    scale = np.ldexp(16.0, -np.frexp(largest)[1])  # fixed point then suits energies of any size
    scaled = jax.tree.map(lambda leaf: (leaf * scale).astype(np.float32), model)
    sweep = kernel.prepare(scaled, lanes)
    coldest = _FROZEN / float(sweep.unit) * scale
    if beta is None:
        betas = _default_betas(model, num_sweeps, coldest)
    else:
        betas = _given_betas(beta, num_sweeps)
    padded = np.zeros((2, max(_SHORTEST_SCHEDULE, 1 << num_sweeps.bit_length())), np.float32)
    padded[:, :num_sweeps] = (
        np.minimum(betas, coldest) / scale,
        _penalties(num_sweeps, cross_zeros),
    )
    stage = np.clip(num_sweeps // _LONGEST_STAGE, 1, _LONGEST_STAGE)
    plan = _AnnealPlan(scaled, sweep, padded[0], padded[1], np.int32(num_sweeps), np.int32(stage))
    return plan, betas


class _AnnealState(NamedTuple):
    chains: EnergyState
    best: UInt[Array, "variable chain"]
    least: Cost


def _kernel(model: EnergyModel) -> Kernel:
    axes: Any = 1, 0, None, 0, model.structure
    search: Any = EnergyState(*axes), 1, 0
    return Kernel(_init, _stage, _AnnealState(*search), is_plain=not isinstance(model, RBM))


def _init(key: Array, plan: _AnnealPlan, numbers: Array, starts: Array | None) -> _AnnealState:
    if starts is not None:
        starts = jnp.take(starts, numbers, axis=1, mode="clip")
    chains = kernel.init(key, plan.model.structure, numbers, starts)
    unknown = Cost.of(jnp.full(len(numbers), IMPOSSIBLE))
    return _AnnealState(
        chains, chains.by_variable, unknown if starts is None else cost(plan.model, starts)
    )


def _stage(key: Array, plan: _AnnealPlan, search: _AnnealState) -> tuple[_AnnealState, None]:
    def cool(_: Array, chains: EnergyState) -> EnergyState:
        number = chains.num_sweeps.astype(np.int32)
        sweep = plan.sweep.searching(at(plan.penalties, number))
        return kernel.step(key, sweep, chains, at(plan.betas, number))

    left = plan.num_sweeps - search.chains.num_sweeps.astype(np.int32)
    chains = repeat(jnp.minimum(plan.stage, left), cool, search.chains)
    values, least = chains.by_variable, search.least
    found = cost(plan.model, values)
    better = ~least.possible | (found.minus(least).whole < 0)
    best, least = jax.tree.map(
        lambda new, old: jnp.where(better, new, old), (values, found), (search.best, least)
    )
    return _AnnealState(chains, best, least), None


def _default_betas(
    model: EnergyModel, num_sweeps: int, coldest: float
) -> Float64[np.ndarray, " sweep"]:
    """Cool geometrically through the range in which the model freezes, and then quench.

    A variable's neighbours pull on it with a root mean square `pull`. A glass begins to freeze at
    beta = 1 / pull, and little moves once beta is many times that, or once its weak bonds hold.
    """
    batches = [(s, _strengths(t, s)) for s, t in model.log_tables() if s.shape[1] > 1 and len(s)]
    strong = _pulls([(scopes, most) for scopes, (most, _) in batches])
    if not len(strong):
        return np.full(num_sweeps, coldest)
    weak = _pulls([(scopes, usual) for scopes, (_, usual) in batches])
    bonds = np.concatenate([usual[usual > 0] for _, (_, usual) in batches])
    cold = min(_COLD / _quantile(weak, 0.1), _COLD_BOND / _quantile(bonds, 0.1), coldest)
    num_quenched = min(num_sweeps, 2 + int(_QUENCH * num_sweeps))
    cooling = _geometric(min(_HOT / _quantile(strong, 0.9), cold), cold, num_sweeps - num_quenched)
    return np.append(cooling, _geometric(cold, coldest, num_quenched + 1)[1:])


def _penalties(num_sweeps: int, cross_zeros: bool) -> Float64[np.ndarray, " sweep"]:
    """For each zero that a state meets, in bits. Chains may cross zeros, but never at last."""
    num_soft = int(_SOFT * num_sweeps * cross_zeros)
    return np.append(_geometric(*_PENALTIES, num_soft), np.full(num_sweeps - num_soft, 2.0**64))


def _given_betas(beta: Any, num_sweeps: int) -> Float64[np.ndarray, " sweep"]:
    """A user's schedule: its first and last beta, or one for each sweep."""
    try:
        betas = np.zeros(0) if is_traced(beta) else np.asarray(beta, np.float64)
    except (TypeError, ValueError):
        betas = np.zeros(0)
    if betas.shape == (num_sweeps,) and ((betas >= 0) & (betas < np.inf)).all():
        return betas
    if betas.shape == (2,) and ((betas > 0) & (betas < np.inf)).all():
        return _geometric(betas[0], betas[1], num_sweeps)
    raise ArgumentError(
        f"beta must be two positive numbers, the first and the last inverse temperature, or one "
        f"of at least 0 for each of the {num_sweeps:,} sweeps."
    )


def _geometric(first: float, last: float, count: int) -> Float64[np.ndarray, " count"]:
    """Like `np.geomspace`, with the same bits on every machine. A single value is `last`."""
    high, low = portable.log(np.array([last, first]))
    return portable.exp(high - (high - low) * (np.arange(count)[::-1] / max(1, count - 1)))


def _strengths(tables: np.ndarray, scopes: np.ndarray) -> np.ndarray:
    """Half of how far each table's finite entries fall below its best, at most and typically.

    The second is the geometric mean of the most and the least. For two spins both are |J|.
    """
    flat = tables.reshape(-1, np.prod(tables.shape[-scopes.shape[1] :])).T.copy()
    falls = (peak(flat, axis=0) - flat) / 2
    most = falls.max(axis=0, where=falls < np.inf, initial=0)
    least = np.minimum(most, falls.min(axis=0, where=falls > 0, initial=np.inf))
    return np.broadcast_to([most, np.sqrt(most * least)], (2, len(scopes)))


def _pulls(batches: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """The root of the sum of each variable's squared strengths, where that is not 0."""
    members = [np.zeros(0, np.int64), *(scopes.ravel() for scopes, _ in batches)]
    squares = [np.zeros(0), *(x.repeat(scopes.shape[1]) ** 2 for scopes, x in batches)]
    totals = np.bincount(np.concatenate(members), np.concatenate(squares))
    return np.sqrt(totals[totals > 0])
