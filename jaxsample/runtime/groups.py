"""How chains are shared out among cores, devices and hosts."""

import numpy as np

from jaxsample.runtime.devices import current_device, flat_mesh
from jaxsample.runtime.hosts import CHUNKS_PER_EXCHANGE, Hosts
from jaxsample.runtime.tiling import current_tiling
from jaxsample.runtime.workers import num_workers, spans

_CHUNKS_PER_STRETCH = 16
_LOOKUPS_TO_WAKE = 2**17
_MOST_BYTES_PER_CALL = 2**25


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
    ) -> None:
        self.hosts, tiling = (hosts := Hosts(flat_mesh())), current_tiling()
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
