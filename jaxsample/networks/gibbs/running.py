"""Run Gibbs chains, a group of them on each worker and a stretch of sweeps at a time."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Int32, UInt

from jaxsample.core.archive import ArchiveFormat
from jaxsample.core.errors import BudgetError
from jaxsample.core.indexing import repeat
from jaxsample.networks.gibbs import kernel as gibbs
from jaxsample.networks.gibbs.kernel import GibbsState
from jaxsample.networks.gibbs.plan import GibbsPlan, GibbsRecipe
from jaxsample.networks.sweep.tally import Differences, Indicators
from jaxsample.runtime.checkpoints import Checkpoint
from jaxsample.runtime.devices import current_device, flat_mesh
from jaxsample.runtime.hosts import CHUNKS_PER_EXCHANGE, Arrays, Hosts
from jaxsample.runtime.shards import WHOLE, fetch, on_each_device, place, split
from jaxsample.runtime.thinning import Keeping, chain_numbers
from jaxsample.runtime.tiling import current_tiling
from jaxsample.runtime.workers import copy, num_workers, progress_bar, spans
from jaxsample.runtime.xla import SHORT_TURNS, as_one_kernel

CHECKPOINT_FORMAT = ArchiveFormat("jaxsample.gibbs", 1, "Gibbs checkpoint")

_CHUNKS_PER_STRETCH = 16
_MOST_DRAWS_PER_CALL, _MOST_VALUES_PER_CALL = 2**10, 2**25
"""A call steps through all its draws, wanted or not, so a short run pays for this many."""
_START_WORK = 2**25
"""Variables drawn for each chain, at most, in search of its start."""


class ChainLayout:
    """A Gibbs plan on the current mesh. Each device runs its own lanes of a group of chains."""

    def __init__(self, recipe: GibbsRecipe, num_chains: int) -> None:
        self.hosts, tiling = (hosts := Hosts(flat_mesh())), current_tiling()
        self.mesh = mesh = hosts.mesh
        threads = num_workers() // mesh.size if current_device().platform == "cpu" else 1
        sharers = hosts.count * int(hosts.gather(np.array(max(1, threads), np.int32)).min())
        per_device = -(-num_chains // mesh.size)
        num_groups = sharers * -(-per_device // (sharers * tiling.lanes[1]))
        lanes = -(-per_device // num_groups)
        self.num_chains, self.group_size = num_chains, lanes * mesh.size
        self.plan: GibbsPlan = place(mesh, recipe.lay_out(tiling, lanes))
        self.variables, self.sizes = recipe.starts.variables, recipe.starts.sizes
        self.work = recipe.work + len(self.variables) / 8
        chunks = _CHUNKS_PER_STRETCH if hosts.count == 1 else CHUNKS_PER_EXCHANGE
        stretch = chunks * tiling.chunk_size / (self.work * max(lanes, 16))
        self.sweeps_per_stretch = max(1, int(stretch))
        fitting = min(tiling.tile_size, _MOST_VALUES_PER_CALL) // (len(self.variables) * lanes)
        self.draws_per_call = int(np.clip(fitting, 1, _MOST_DRAWS_PER_CALL))


class Snapshot(NamedTuple):
    """A run between two sweeps, in a form that owes nothing to the devices."""

    num_sweeps: np.ndarray
    values: UInt[np.ndarray, "variable chain"]
    kept: UInt[np.ndarray, "draw variable chain"]

    @classmethod
    def decode(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(*(arrays[name] for name in cls._fields))


class Chains:
    """Chains from fresh starts or from a checkpoint. Each method advances all of them."""

    def __init__(
        self, key: np.ndarray, layout: ChainLayout, checkpoint: Checkpoint | None = None
    ) -> None:
        self._key, self._layout, self._checkpoint = key, layout, checkpoint
        self._groups = list(spans(0, layout.num_chains, layout.group_size))
        self._resumed = checkpoint.load(Snapshot.decode) if checkpoint else None
        self._num_sweeps = int(self._resumed.num_sweeps) if self._resumed else 0
        self._states: dict[range, GibbsState] = {}  # of this host's groups
        begin = functools.partial(self._restore, self._resumed) if self._resumed else self._start
        if not np.concatenate([found for (found,) in layout.hosts.map(begin, self._groups)]).all():
            raise BudgetError(
                f"No state of positive probability was found within the budget of "
                f"{self._attempts:,} attempts for each chain. The evidence may be impossible, or "
                "just hard to meet: raise memory_budget, which guides the search."
            )

    def record(
        self, keeping: Keeping, num_variables: int, dtype: np.dtype
    ) -> UInt[np.ndarray, "draw variable chain"]:
        """The first `num_variables` of each sweep that is kept."""
        layout, mesh, kept_by = self._layout, self._layout.mesh, keeping.kept_by
        values = np.empty((keeping.num_draws, num_variables, layout.num_chains), dtype)
        if self._resumed:
            values[: len(self._resumed.kept)] = self._resumed.kept[: keeping.num_draws]
            self._resumed = None

        def store(group: range, kept: range, drawn: Array) -> None:
            source = fetch(mesh, drawn)[: len(kept), :num_variables, : len(group)]
            _copy_rows(source, values[kept.start : kept.stop, :, group.start : group.stop])

        def advance(state: GibbsState, group: range, sweeps: range) -> GibbsState:
            done, waiting = sweeps.start, None
            for kept in spans(kept_by(done), kept_by(sweeps.stop), layout.draws_per_call):
                gaps = np.zeros(layout.draws_per_call, np.int32)
                gaps[: len(kept)] = keeping.thin
                gaps[0] = keeping.step_after(kept.start) - done
                state, drawn = _record(mesh, self._key, layout.plan, state, gaps)
                if waiting:
                    store(group, *waiting)  # while the device makes the next draws
                done, waiting = keeping.step_after(kept[-1]), (kept, drawn)
            if waiting:
                store(group, *waiting)
            if done < sweeps.stop:
                gaps = np.zeros(layout.draws_per_call, np.int32)
                gaps[0] = sweeps.stop - done
                state, _ = _record(mesh, self._key, layout.plan, state, gaps)
            return state

        def written(group: range, sweeps: range) -> Arrays:
            kept = slice(kept_by(sweeps.start), kept_by(sweeps.stop))
            return [values[kept, :, group.start : group.stop]]

        last = keeping.num_steps
        for now in self._run(advance, written, last):
            if self._checkpoint and (self._checkpoint.is_due() or now == last):
                self._checkpoint.save(self._snapshot(values[: kept_by(now)])._asdict())
        return values

    def tally(
        self, num_sweeps: int, targets: np.ndarray, partners: np.ndarray | None
    ) -> Int32[np.ndarray, "kind indicator chain"]:
        """How often each chain is in each state of the targets over the next sweeps.

        With `partners`, the second kind counts each target's difference from its partner.
        """
        layout, mesh = self._layout, self._layout.mesh
        rows, sizes = np.searchsorted(layout.variables, targets), layout.sizes[targets]
        states = Indicators.of(rows, sizes, layout.plan.schedule.dtype)
        kinds: list[Indicators | Differences] = [states]
        if partners is not None:
            others = np.searchsorted(layout.variables, partners[targets])
            kinds.append(
                Differences(states, *np.repeat([others, sizes], sizes, 1).astype(np.int32))
            )
        kinds = place(mesh, kinds)
        counts = np.zeros((len(kinds), sizes.sum(), layout.num_chains), np.int32)

        def advance(state: GibbsState, group: range, sweeps: range) -> GibbsState:
            length = np.int32(len(sweeps))
            state, found = _tally(mesh, self._key, layout.plan, state, length, kinds)
            counts[..., group.start : group.stop] += fetch(mesh, found)[..., : len(group)]
            return state

        def written(group: range, _: range) -> Arrays:
            return [counts[..., group.start : group.stop]]

        for _ in self._run(advance, written, self._num_sweeps + num_sweeps):
            pass
        return counts

    def _run(
        self,
        advance: Callable[[GibbsState, range, range], GibbsState],
        written: Callable[[range, range], Arrays],
        last: int,
    ) -> Iterator[int]:
        """Sweep until `last` sweeps are done in all, and yield their count after each stretch.

        `written` says where `advance` leaves its results for a group and a stretch.
        """

        def task(group: range) -> None:
            self._states[group] = jax.block_until_ready(advance(self._states[group], group, sweeps))

        def views(group: range) -> Arrays:
            return written(group, sweeps)

        with progress_bar("Sweeping", max(0, last - self._num_sweeps), "sweeps") as bar:
            for sweeps in spans(self._num_sweeps, last, self._layout.sweeps_per_stretch):
                for _ in self._layout.hosts.fill(task, views, self._groups):
                    pass
                self._num_sweeps = sweeps.stop
                bar.update(len(sweeps))
                yield sweeps.stop

    @property
    def _attempts(self) -> np.uint32:
        return np.uint32(np.clip(_START_WORK // len(self._layout.variables), 2**4, 2**16))

    def _start(self, group: range) -> Arrays:
        """Start a group's chains, and say which of them found a state."""
        layout, numbers = self._layout, chain_numbers(group, self._layout.group_size)
        self._states[group] = _init(layout.mesh, self._key, layout.plan, numbers, self._attempts)
        return [np.asarray(self._states[group].started)]

    def _restore(self, saved: Snapshot, group: range) -> Arrays:
        layout, numbers = self._layout, chain_numbers(group, self._layout.group_size)
        values = saved.values[np.ix_(np.asarray(layout.plan.schedule.holders), numbers)]
        state = values, numbers, saved.num_sweeps, (started := np.ones(len(numbers), bool))
        self._states[group] = GibbsState(*map(functools.partial(place, layout.mesh), state, _STATE))
        return [started]

    def _snapshot(self, kept: np.ndarray) -> Snapshot:
        layout = self._layout
        parts = layout.hosts.map(lambda g: [np.asarray(self._states[g].values)], self._groups)
        values = np.hstack([part for (part,) in parts])
        values = values[np.asarray(layout.plan.schedule.slots), : layout.num_chains]
        return Snapshot(np.array(self._num_sweeps, np.uint32), values, kept)


_STATE = GibbsState(split(1), split(0), WHOLE, split(0))  # type: ignore[arg-type]

_init = on_each_device((WHOLE, WHOLE, split(0), WHOLE), _STATE, SHORT_TURNS)(gibbs.init)


@on_each_device((WHOLE, WHOLE, _STATE, WHOLE), (_STATE, split(2)), SHORT_TURNS)
@as_one_kernel
def _record(
    key: Array, plan: GibbsPlan, state: GibbsState, gaps: Array
) -> tuple[GibbsState, Array]:
    return gibbs.run(key, plan, state, gaps, keep=lambda info: info.values.T)


@on_each_device((WHOLE, WHOLE, _STATE, WHOLE, WHOLE), (_STATE, split(2)), SHORT_TURNS)
@as_one_kernel
def _tally(
    key: Array, plan: GibbsPlan, state: GibbsState, num_sweeps: Array, kinds: list[Any]
) -> tuple[GibbsState, Array]:
    def sweep(_: Array, carry: tuple[GibbsState, Array]) -> tuple[GibbsState, Array]:
        state, info = gibbs.step(key, plan, carry[0])
        return state, carry[1] + jnp.stack([kind.hits(info.values.T) for kind in kinds])

    counts = jnp.zeros((len(kinds), jnp.size(kinds[0].rows), state.chains.size), jnp.int32)
    return repeat(num_sweeps, sweep, (state, counts))


def _copy_rows(source: np.ndarray, target: np.ndarray) -> None:
    """Copy with each short last axis as one item, which spares NumPy a loop for each."""
    row = f"V{target.shape[-1] * target.itemsize}"
    copy(source.astype(target.dtype, copy=False).view(row), target.view(row))
