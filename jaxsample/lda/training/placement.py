"""Where a fit runs: its corpus on the devices, and which of its chains run together."""

import dataclasses
import math

import numpy as np
from jax.sharding import Mesh

from jaxsample.lda.sampler.blocks import STEPS_PER_SWEEP, lay_out, sweep_work
from jaxsample.lda.training import kernel
from jaxsample.lda.training.likelihood import Tally
from jaxsample.lda.training.state import FitState, Settings
from jaxsample.runtime.devices import alone, cpu_device, current_device, using
from jaxsample.runtime.groups import SpanningGroups
from jaxsample.runtime.shards import place
from jaxsample.runtime.tiling import current_tiling
from jaxsample.runtime.workers import mesh_for_steps, num_cores
from jaxsample.runtime.xla import cores_as_devices

_CHUNKS_PER_STRETCH = 256  # under a second
_LEAST_ROUND = 5e4  # in table lookups: a core's share of a round must repay the meeting after it
_BYTES_PER_CELL = 24  # its count and its sum, and what a stretch makes of them on the way
_BYTES_PER_LANE = 64  # besides its groups' sums


class Placement:
    """A corpus on the devices, which all its chains use."""

    def __init__(self, state: FitState) -> None:
        settings, lengths = state.settings, state.counts @ np.ones(state.counts.shape[1], np.int32)
        self.state, self.num_tokens = state, int(lengths.sum())
        self.lengths = Tally.of(lengths[:, None])
        work = sweep_work(self.num_tokens, settings.num_topics)
        self.mesh = _choose_mesh(settings, work)
        with using(alone(self.mesh.local_devices[0])):
            self.layout = lay_out(
                state.counts,
                settings.num_topics,
                num_steps="auto" if settings.sampler == "stepped" else None,
                seeds=state.seeds and state.seeds.counts,
                num_devices=self.mesh.size,
            )
            affordable = _CHUNKS_PER_STRETCH * current_tiling().chunk_size / work
        tokens = dataclasses.replace(self.layout.for_kernels(), seeds=None)
        self.tokens = place(self.mesh, tokens, kernel.SPECS.plan.layout)
        self._most_chains = min(len(state.chains), self._fitting_chains())
        self._longest_stretch = int(np.clip(affordable / self._most_chains, 1, kernel.LONGEST))
        takes_one_core = self.layout.shape.is_tiled and self.mesh.size == 1
        self._side_by_side = num_cores() if takes_one_core else 1

    def turns(self, numbers: np.ndarray) -> list[np.ndarray]:
        """Some chains, cut into those that run at once."""
        most = self._most_chains * self._side_by_side
        return np.array_split(numbers, math.ceil(len(numbers) / most))

    def groups(self, num_chains: int) -> SpanningGroups:
        """An accelerator runs the chains of a turn as one program. A CPU gains nothing by that,
        but where a chain takes one core, the others take chains of their own."""
        lanes = math.ceil(num_chains / self._side_by_side)
        return SpanningGroups(num_chains, lanes, self._longest_stretch, self.mesh, kernel.SPECS)

    def _fitting_chains(self) -> int:
        """As many as fill half of a device's memory, which is the same on every host."""
        shape, (_, num_steps, num_lanes) = self.layout.shape, self.layout.numbers.shape
        if shape.is_tiled or self.state.settings.sampler == "full":
            return 1
        cells = (shape.documents.rows_per_part + shape.words.rows_per_part) * shape.groups.width
        lane = _BYTES_PER_LANE + 8 * shape.groups.number + 4 * num_steps
        chain = shape.parts_per_device * (_BYTES_PER_CELL * cells + lane * num_lanes)
        memory = self.mesh.local_devices[0].memory_stats() or {}
        return max(1, memory.get("bytes_limit", 2**32) // 2 // chain)


def _choose_mesh(settings: Settings, work: float) -> Mesh:
    if settings.sampler != "stepped":  # one token at a time would starve a GPU
        return alone(cpu_device() if settings.sampler == "exact" else current_device())
    mesh = mesh_for_steps(work / STEPS_PER_SWEEP)
    if mesh.size > 1 or mesh.devices[0].platform != "cpu":
        return mesh
    cores = int(np.clip(np.sqrt(work / _LEAST_ROUND), 1, num_cores()))
    return mesh if cores == 1 else cores_as_devices(1 << cores.bit_length() - 1) or mesh
