"""Where the driver's chains run: in lanes on each device, across all devices, or on the host."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh

from jaxsample.runtime.devices import alone, current_device, flat_mesh, require_device_memory
from jaxsample.runtime.hosts import CHUNKS_PER_EXCHANGE, Arrays, Hosts
from jaxsample.runtime.kernel import Gaps, Kernel, map_axes, take_steps
from jaxsample.runtime.shards import WHOLE, num_bytes, on_each_device, place, split
from jaxsample.runtime.tiling import current_tiling
from jaxsample.runtime.workers import in_threads, num_workers, spans
from jaxsample.runtime.xla import compiled

_CHUNKS_PER_STRETCH = 16
_LOOKUPS_TO_WAKE = 2**17
_MOST_BYTES_PER_CALL = 2**25


class Started(NamedTuple):
    plan: Any
    states: dict[range, Any]
    """Of this host's groups."""
    shapes: Any = None
    """Of a state, where a host may be left without a group."""


class Groups:
    """Chains in groups on the current mesh. A group has `lanes` chains on each device of a host.

    `work` is the table lookups in a step of one chain. Without it, stretches go by the clock.
    By default the lanes are as many as keep every worker busy, in a `multiple` of four, since
    four chains share a call of the generator.
    """

    def __init__(
        self,
        num_chains: int,
        work: float | None = None,
        lanes: int | None = None,
        multiple: int = 4,
        mesh: Mesh | None = None,
    ) -> None:
        self.hosts, tiling = (hosts := Hosts(mesh or flat_mesh())), current_tiling()
        self.mesh = mesh = hosts.mesh
        if lanes is None:
            threads = num_workers() // mesh.size if current_device().platform == "cpu" else 1
            sharers = hosts.count * int(hosts.gather(np.array(max(1, threads), np.int32)).min())
            per_device, most = -(-num_chains // mesh.size), tiling.most_chains(work or 1)
            lanes = -(-per_device // (sharers * -(-per_device // (sharers * most))))
            lanes += -lanes % multiple * (lanes > 2)
        self.num_chains, self.lanes = num_chains, lanes
        self.spans = list(spans(0, num_chains, lanes * mesh.size))
        chunks = _CHUNKS_PER_STRETCH if hosts.count == 1 else CHUNKS_PER_EXCHANGE
        lookups = chunks * tiling.chunk_size / max(lanes, 16)
        self.stretch = max(1, int(lookups / work)) if work else None
        self.few_steps = _LOOKUPS_TO_WAKE / max(lanes, 16) / work if work else 0
        """Fewer take less time than waking a thread."""
        self.bytes_per_call = min(tiling.tile_size, _MOST_BYTES_PER_CALL)

    def numbers(self, group: range) -> np.ndarray:
        """The chain of each lane. Lanes that are left over repeat the last."""
        lanes = np.arange(self.lanes * self.mesh.size, dtype=np.uint32)
        return np.minimum(lanes + np.uint32(group.start), np.uint32(group[-1]))

    def start(self, kernel: Kernel, key: np.ndarray, plan: Any, starts: tuple[Any, ...]) -> Started:
        (plan, starts), states = (place(self.mesh, tree) for tree in (plan, starts)), {}
        init, _ = _in_lanes(kernel)

        def start(group: range) -> Arrays:
            state = init(self.mesh, key, plan, self.numbers(group), starts)
            states[group] = jax.block_until_ready(state)
            return ()

        shapes = init.eval_shape(self.mesh, key, plan, self.numbers(self.spans[0]), starts)
        copies = len(self.spans) / self.hosts.count + 2  # a step makes its new state beside it
        size = copies * num_bytes(shapes) / self.mesh.size
        require_device_memory(self.mesh, size, f"{self.num_chains:,} chains", "Use fewer.")
        self.map(start)
        return Started(plan, states, shapes)

    def program(self, kernel: Kernel) -> Any:
        """`take_steps` for a group, with the mesh as its first argument."""
        return _in_lanes(kernel)[1]

    def map(self, task: Callable[[range], Any]) -> list[Any]:
        """`task(group)` for each group, on all workers. A lone group is not waited for.

        JAX runs a thread's calls in turn, so a worker that did not wait would queue up every group.
        """
        if len(self.spans) == 1:
            return list(self.hosts.map(task, self.spans))
        return list(self.hosts.map(lambda group: jax.block_until_ready(task(group)), self.spans))


class Specs(NamedTuple):
    """How a plan, a state and the stack of what is kept of it lie on a mesh."""

    plan: Any
    state: Any
    kept: Any


class SpanningGroups(Groups):
    """Large chains, each of which spans the `mesh`. Their `step` is for one device's share.

    Their `init` is called on the host, and each state's memory is used again for the next.
    Without `specs` they lie on one device, under no mesh that a user's function could clash with.
    """

    def __init__(
        self, num_chains: int, lanes: int, stretch: int, mesh: Mesh, specs: Specs | None = None
    ) -> None:
        own = alone(mesh.local_devices[0])  # every host takes part in every group
        super().__init__(num_chains, lanes=lanes, mesh=own)
        self.mesh, self.stretch, self._specs = mesh, stretch, specs

    def start(self, kernel: Kernel, key: np.ndarray, plan: Any, starts: tuple[Any, ...]) -> Started:
        def start(group: range) -> Any:
            state = kernel.init(key, plan, np.array(group), *starts)
            if self._specs is None:
                return state
            return jax.tree.map(lambda at, x: place(self.mesh, x, at), self._specs.state, state)

        return Started(plan, {group: start(group) for group in self.spans})

    def program(self, kernel: Kernel) -> Any:
        return _spanning(kernel, self._specs)


class HostGroups(Groups):
    """Chains whose kernel is NumPy's, since compiling would cost more than their steps do."""

    def __init__(self, num_chains: int, lanes: int, stretch: int) -> None:
        super().__init__(num_chains, lanes=lanes, mesh=alone(current_device()))
        self.stretch = stretch

    def start(self, kernel: Kernel, key: np.ndarray, plan: Any, starts: tuple[Any, ...]) -> Started:
        return Started(plan, {g: kernel.init(key, plan, np.array(g), *starts) for g in self.spans})

    def program(self, kernel: Kernel) -> Any:
        return functools.partial(_on_host, kernel)

    def map(self, task: Callable[[range], Any]) -> list[Any]:
        return list(in_threads(task, self.spans))


def _on_host(
    kernel: Kernel, mesh: Mesh, key: Any, plan: Any, state: Any, gaps: Gaps, keep: Any, count: Any
) -> tuple[Any, tuple[list[Any], None]]:
    """`take_steps` in plain Python, which counts nothing."""
    rows = []
    for gap in gaps.lengths[: gaps.count]:
        if not kernel.is_live(state):
            break
        for _ in range(gap):
            state, _ = kernel.step(key, plan, state)
        rows.append(keep(plan, state))
    return state, (rows, None)


@functools.cache
def _in_lanes(kernel: Kernel) -> tuple[Any, Any]:
    """`init` and `take_steps`, whose records get a first axis for the devices."""
    state = map_axes(lambda axis: WHOLE if axis is None else split(axis), kernel.chain_axes)
    on_mesh = functools.partial(on_each_device, short_turns=kernel.short_turns)

    @on_mesh((WHOLE, WHOLE, split(0), WHOLE), state)
    def init(key: Array, plan: Any, chains: Array, starts: tuple[Any, ...]) -> Any:
        return kernel.init(key, plan, chains, *starts)

    @on_mesh((WHOLE, WHOLE, state, *[WHOLE] * 3), (state, split(0)))
    def advance(*arguments: Any) -> Any:
        last, records = take_steps(kernel, *arguments)
        return last, jax.tree.map(lambda leaf: leaf[None], records)

    return init, advance


@functools.cache
def _spanning(kernel: Kernel, specs: Specs | None) -> Any:
    def advance(*arguments: Any) -> Any:
        return take_steps(kernel, *arguments)

    options: dict[str, Any] = {"donate_argnums": [2], "short_turns": kernel.short_turns}
    if specs is None:
        program = compiled(advance, **options)
        return lambda mesh, *arguments: program(*arguments)
    inputs = WHOLE, specs.plan, specs.state, *[WHOLE] * 3
    return on_each_device(inputs, (specs.state, (specs.kept, WHOLE)), **options)(advance)
