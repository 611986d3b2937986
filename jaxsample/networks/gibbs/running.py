"""Gibbs chains on the chain driver."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from jaxtyping import Int32, UInt

from jaxsample.core.archive import ArchiveFormat
from jaxsample.core.errors import BudgetError
from jaxsample.core.indexing import take
from jaxsample.models.network import Network
from jaxsample.networks.gibbs import kernel
from jaxsample.networks.gibbs.kernel import GibbsInfo, GibbsState
from jaxsample.networks.gibbs.plan import GibbsPlan, GibbsTables
from jaxsample.networks.sweep.schedule import in_fours
from jaxsample.networks.sweep.tally import Differences, Indicators
from jaxsample.runtime.chains import ChainDriver
from jaxsample.runtime.checkpoints import Checkpoint
from jaxsample.runtime.groups import Groups
from jaxsample.runtime.kernel import Kernel
from jaxsample.runtime.recording import num_bytes
from jaxsample.runtime.shards import place
from jaxsample.runtime.thinning import Thinning
from jaxsample.runtime.tiling import current_tiling
from jaxsample.runtime.xla import as_one_kernel

CHECKPOINT_FORMAT = ArchiveFormat("jaxsample.gibbs", 1, "Gibbs checkpoint")

_AXES = GibbsState(1, 0, None, 0)  # type: ignore[arg-type]
_KERNEL = Kernel(as_one_kernel(kernel.init), kernel.step, _AXES)
_OBSERVED = _KERNEL._replace(step=as_one_kernel(kernel.step), is_plain=False)
_START_WORK = 2**24
"""Table lookups for each chain, at most, in search of its start."""


class ChainLayout:
    """A Gibbs plan on the current mesh, laid out for its groups of chains."""

    def __init__(self, tables: GibbsTables, num_chains: int) -> None:
        self.variables, self.sizes = tables.starts.variables, tables.starts.sizes
        self.work = tables.work + len(self.variables) / 8
        self.start_work = sum(s.work for s in (tables.starts, tables.informed_starts) if s) + 1
        self.groups = groups = Groups(num_chains, self.work)
        plan = tables.lay_out(current_tiling(), groups.lanes)
        self.plan: GibbsPlan = place(groups.mesh, plan if groups.lanes % 4 else in_fours(plan))
        self.nbytes = num_bytes(self.plan)


class GibbsChains(ChainDriver):
    """Chains from fresh starts or from a checkpoint. Each method advances all of them."""

    def __init__(
        self,
        key: np.ndarray,
        layout: ChainLayout,
        checkpoint: Checkpoint | None = None,
        *,
        start: UInt[np.ndarray, "variable #chain"] | None = None,
        observed: bool = False,
    ) -> None:
        """If they are `observed`, a user's function may run between their sweeps."""
        attempts = np.uint32(np.clip(_START_WORK // layout.start_work, 2**4, 2**16))
        super().__init__(
            key, _OBSERVED if observed else _KERNEL, layout.plan, layout.groups, attempts
        )
        self.layout, self._checkpoint = layout, checkpoint
        if start is not None:
            shape = len(layout.variables), layout.groups.num_chains
            fresh = self.state()._replace(started=np.ones(shape[1], bool))
            values = np.broadcast_to(start[layout.variables].astype(fresh.slots.dtype), shape)
            self.restore(self.from_saved(values, fresh, 0), 0)
        elif not self.state(lambda state: state.started).all():
            raise BudgetError(
                f"No state of positive probability was found within the budget of "
                f"{attempts:,} attempts for each chain. The evidence may be impossible, or "
                "just hard to meet: raise memory_budget, which guides the search."
            )

    def record(
        self, thinning: Thinning, num_variables: int, dtype: np.dtype
    ) -> UInt[np.ndarray, "draw variable chain"]:
        """The first `num_variables` of each sweep that is kept."""
        slots = place(self.groups.mesh, np.asarray(self.plan.schedule.slots)[:num_variables])
        record = self.run(thinning, keep=Partial(_values, slots), checkpoint=self._checkpoint)
        return record.kept.astype(dtype, copy=False)

    def tally(
        self, num_sweeps: int, targets: np.ndarray, partners: np.ndarray | None
    ) -> Int32[np.ndarray, "kind indicator chain"]:
        """How often each chain is in each state of the targets over the next sweeps.

        With `partners`, the second kind counts each target's difference from its partner.
        """
        layout = self.layout
        rows, sizes = np.searchsorted(layout.variables, targets), layout.sizes[targets]
        states = Indicators.of(rows, sizes, self.plan.schedule.dtype)
        kinds: list[Indicators | Differences] = [states]
        if partners is not None:
            others = np.searchsorted(layout.variables, partners[targets])
            kinds.append(
                Differences(states, *np.repeat([others, sizes], sizes, 1).astype(np.int32))
            )
        count = Partial(_hits, place(self.groups.mesh, kinds))
        return self.run(Thinning(1, self.num_steps, num_sweeps), count=count).totals

    def rows(self, net: Network) -> UInt[np.ndarray, "chain variable"]:
        """Where the chains are now, with 0 for the variables that the plan leaves out."""
        rows = np.zeros((self.groups.num_chains, len(net.sizes)), self.plan.schedule.dtype)
        rows[:, self.layout.variables] = self.to_saved(self.state()).T
        return rows[:, : len(net)]

    def to_saved(self, state: GibbsState) -> UInt[np.ndarray, "variable chain"]:
        return np.asarray(state.slots)[np.asarray(self.plan.schedule.slots)]

    def from_saved(self, saved: np.ndarray, fresh: GibbsState, num_steps: int) -> GibbsState:
        values = saved[np.asarray(self.plan.schedule.holders)]
        return fresh._replace(slots=values, num_sweeps=np.uint32(num_steps))  # type: ignore[arg-type]


def _values(slots: Array, _: GibbsPlan, state: GibbsState) -> Array:
    return take(state.slots, slots)


def _hits(kinds: list[Indicators | Differences], info: GibbsInfo) -> Array:
    return jnp.stack([kind.hits(info.values.T) for kind in kinds])
