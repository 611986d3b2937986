"""Gibbs chains on the chain driver: their draws, or counts and means that store no draws."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from jaxtyping import Int32, UInt

from jaxsample.core.bits import Purpose, derive_on_host
from jaxsample.core.errors import BudgetError
from jaxsample.core.indexing import take
from jaxsample.networks.gibbs import kernel
from jaxsample.networks.gibbs.kernel import GibbsInfo, GibbsPlan, GibbsState
from jaxsample.networks.gibbs.planning import GibbsTables, gibbs_tables
from jaxsample.networks.request import Request, cached_by_request
from jaxsample.networks.sweep.schedule import in_fours
from jaxsample.networks.sweep.tally import Differences, Indicators
from jaxsample.results.mixing import Averages, Mixing
from jaxsample.results.samples import Samples
from jaxsample.runtime.chains import ChainDriver
from jaxsample.runtime.checkpoints import Checkpoint
from jaxsample.runtime.devices import using
from jaxsample.runtime.groups import Groups
from jaxsample.runtime.kernel import Kernel
from jaxsample.runtime.shards import num_bytes, place
from jaxsample.runtime.thinning import Thinning
from jaxsample.runtime.tiling import current_tiling
from jaxsample.runtime.workers import mesh_for_steps, spans
from jaxsample.runtime.xla import as_one_kernel

_AXES = GibbsState(1, 0, None, 0)  # type: ignore[arg-type]
_KERNEL = Kernel(as_one_kernel(kernel.init), kernel.step, _AXES)
_WITH_OBSERVABLE = _KERNEL._replace(step=as_one_kernel(kernel.step), is_plain=False)
"""A user's function may do anything, so it runs between the native routines."""
_START_WORK = 2**24
"""Table lookups for each chain, at most, in search of its start."""
_LONGEST_SUM = 2**10
"""Sweeps that the device adds up in float32, before the host takes over in float64."""
_FEWEST_JUDGED, _SHORTEST_TALLY = 8, 16


class ChainLayout:
    """A Gibbs plan on the current mesh, laid out for its groups of chains."""

    def __init__(self, request: Request, tables: GibbsTables, num_chains: int) -> None:
        self.domain, self.observed = request.net.domain, frozenset(request.evidence.observed)
        self.variables, self.traits = tables.starts.variables, tables.traits
        self.watched = self.variables[: np.searchsorted(self.variables, len(self.domain))]
        """All but the hidden: a variable that is stuck can bias a target that looks healthy."""
        self.work = tables.work + len(self.variables) / 8
        start_work = sum(s.work for s in (tables.starts, tables.informed_starts) if s) + 1
        self.attempts = np.uint32(np.clip(_START_WORK // start_work, 2**4, 2**16))
        self.groups = groups = Groups(num_chains, self.work)
        plan = tables.lay_out(current_tiling(), groups.lanes)
        self.plan: GibbsPlan = place(groups.mesh, plan if groups.lanes % 4 else in_fours(plan))
        self.nbytes = num_bytes(self.plan)


@cached_by_request
def chain_layout(request: Request, updates: str, num_chains: int) -> ChainLayout:
    tables = gibbs_tables(request, updates)
    with using(mesh_for_steps(num_chains * tables.work / tables.updates.num_turns)):
        return ChainLayout(request, tables, num_chains)


class GibbsChains(ChainDriver):
    """Chains from dispersed starts or from a user's. Each method advances all of them."""

    def __init__(
        self,
        key: np.ndarray,
        layout: ChainLayout,
        *,
        start: UInt[np.ndarray, "variable #chain"] | None = None,
        has_observable: bool = False,
    ) -> None:
        own = _WITH_OBSERVABLE if has_observable else _KERNEL
        super().__init__(key, own, layout.plan, layout.groups, layout.attempts)
        self.layout, self._has_users_start = layout, start is not None
        if start is not None:
            shape = len(layout.variables), layout.groups.num_chains
            fresh = self.state()._replace(started=np.ones(shape[1], bool))
            values = np.broadcast_to(start[layout.variables].astype(fresh.slots.dtype), shape)
            self.restore(self.from_saved(values, fresh, 0), 0)
        elif not self.state(lambda state: state.started).all():
            raise BudgetError(
                f"No state of positive probability was found within the budget of "
                f"{layout.attempts:,} attempts for each chain. The evidence may be impossible, or "
                "just hard to meet: raise memory_budget, which guides the search."
            )

    def draws(self, thinning: Thinning, checkpoint: Checkpoint | None = None) -> Samples:
        layout, domain = self.layout, self.layout.domain
        slots = place(self.groups.mesh, np.asarray(self.plan.schedule.slots)[: len(domain)])
        kept = self.run(thinning, keep=Partial(_values, slots), checkpoint=checkpoint).kept
        kept = kept.astype(domain.dtype, copy=False).transpose(2, 0, 1)
        traits = layout.traits._replace(trap=self._doubt(thinning))
        return Samples.of_chains(domain, kept, layout.observed, traits)

    def averages(self, thinning: Thinning, observable: Callable[[Array], Any]) -> Averages:
        """Over all the sweeps after the burn-in, whose two halves judge each other."""
        variables = np.arange(len(self.layout.domain), dtype=np.int32)
        count = Partial(_observed, Partial(observable), variables)
        sweeps, means = range(thinning.burn_in, thinning.num_steps), []
        for half in sweeps[: len(sweeps) // 2], sweeps[len(sweeps) // 2 :]:
            pieces = spans(half.start, half.stop, _LONGEST_SUM)
            runs = (self.run(Thinning(1, piece.start, len(piece)), count=count) for piece in pieces)
            means.append(sum(run.totals / len(half) for run in runs))
        return Averages.of(np.array(means), self._doubt(thinning))

    def tally(self, num_sweeps: int) -> Int32[np.ndarray, "kind indicator chain"]:
        """How often each chain is in each state of the watched variables over the next sweeps.

        Where they have partners, the second kind counts each one's difference from its partner.
        """
        watched, partners = self.layout.watched, self.layout.traits.partners
        sizes = self.layout.domain.sizes[watched]
        states = Indicators.of(np.arange(len(watched)), sizes, self.plan.schedule.dtype)
        kinds: list[Indicators | Differences] = [states]
        if partners is not None:
            others = np.searchsorted(watched, partners[watched])
            kinds.append(
                Differences(states, *np.repeat([others, sizes], sizes, 1).astype(np.int32))
            )
        count = Partial(_hits, place(self.groups.mesh, kinds))
        return self.run(Thinning(1, self.num_steps, num_sweeps), count=count).totals

    def mixing(self, length: int, *others: "GibbsChains") -> Mixing:
        """Of the next two runs of `length` sweeps, with those of any `others` as more chains."""
        layout = self.layout
        halves = [np.stack([c.tally(length), c.tally(length)], axis=1) for c in (self, *others)]
        counts, *differences = np.concatenate(halves, axis=-1)
        observed = np.isin(layout.watched, list(layout.observed))
        return Mixing(counts, length, layout.domain.sizes[layout.watched], observed, *differences)

    def rows(self) -> UInt[np.ndarray, "chain variable"]:
        """Where the chains are now, with 0 for the variables that the plan leaves out."""
        watched, shape = self.layout.watched, (self.groups.num_chains, len(self.layout.domain))
        rows = np.zeros(shape, self.plan.schedule.dtype)
        rows[:, watched] = self.to_saved(self.state())[: len(watched)].T
        return rows

    def to_saved(self, state: GibbsState) -> UInt[np.ndarray, "variable chain"]:
        return np.asarray(state.slots)[np.asarray(self.plan.schedule.slots)]

    def from_saved(self, saved: np.ndarray, fresh: GibbsState, num_steps: int) -> GibbsState:
        values = saved[np.asarray(self.plan.schedule.holders)]
        return fresh._replace(slots=values, num_sweeps=np.uint32(num_steps))  # type: ignore[arg-type]

    def _doubt(self, thinning: Thinning) -> str | None:
        """Why the run so far cannot be trusted, however well its chains agree.

        Chains from a user's start agree even when they are stuck there, so they are judged together
        with as many others that have run as long from dispersed starts.
        """
        layout, traits = self.layout, self.layout.traits
        if traits.trap or traits.exact or not self._has_users_start:
            return traits.trap
        if thinning.num_draws * thinning.thin < _FEWEST_JUDGED:
            return "The chains are too short to diagnose: draw more from each."
        try:
            others = GibbsChains(derive_on_host(self._key, Purpose.REPLICATE), layout)
        except BudgetError:
            return "No other start was found, so nothing shows whether the chains depend on theirs."
        others.tally(self.num_steps)
        mixing = self.mixing(max(_SHORTEST_TALLY, self.num_steps // 8), others)
        if verdict := mixing.verdict(layout.domain.names, traits):
            return None
        return f"The draws may depend on their start. With others added: {verdict}"


def _values(slots: Array, _: GibbsPlan, state: GibbsState) -> Array:
    return take(state.slots, slots)


def _hits(kinds: list[Indicators | Differences], info: GibbsInfo) -> Array:
    return jnp.stack([kind.hits(info.values.T) for kind in kinds])


def _observed(observable: Any, variables: Array, info: GibbsInfo) -> Array:
    rows = info.values[:, : len(variables)].astype(np.int32)
    return jax.vmap(lambda codes: jnp.asarray(observable(codes)), out_axes=-1)(rows)
