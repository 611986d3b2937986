"""Share chunks of work among the hosts of a mesh, each of which runs its own on its own devices.

Chunk i falls to host i modulo their number. The hosts talk only to pass on finished results, and
then many at once, since a collective costs as much time as a chunk.
"""

import collections
import functools
import io
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeAlias, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding

from jaxsample.core.errors import ArgumentError
from jaxsample.runtime.devices import AXIS
from jaxsample.runtime.shards import fetch, split
from jaxsample.runtime.workers import in_order

Chunk = TypeVar("Chunk")
Arrays: TypeAlias = Sequence[np.ndarray]

CHUNKS_PER_EXCHANGE = 64


class Hosts:
    """The processes that own the devices of a flat mesh. All of them must make the same calls."""

    def __init__(self, mesh: Mesh) -> None:
        by_process = collections.defaultdict(list)
        for device in mesh.devices.flat:
            by_process[device.process_index].append(device)
        if len({len(devices) for devices in by_process.values()}) > 1:
            raise ArgumentError("The mesh must hold equally many devices of each host.")
        own = mesh.local_devices[0].process_index  # 0 on any host for `cores_as_devices`
        self.count, self._number = len(by_process), list(by_process).index(own)
        self.mesh = Mesh(np.array(by_process[own]), (AXIS,))
        """This host's own devices."""
        self._speakers = Mesh(np.array([devices[0] for devices in by_process.values()]), (AXIS,))

    def map(
        self, task: Callable[[Chunk], Arrays], chunks: Iterable[Chunk], *, is_quick: bool = False
    ) -> Iterator[Arrays]:
        """`in_order`, with each chunk computed once and its result known on every host.

        A task that `is_quick` takes less time than waking a thread would.
        """
        run = functools.partial(in_order, task, device=self.mesh.devices[0], is_quick=is_quick)
        if self.count == 1:
            yield from run(chunks)
            return
        chunks = iter(chunks)
        while turn := list(itertools.islice(chunks, self.count * CHUNKS_PER_EXCHANGE)):
            mine = turn[self._number :: self.count]
            by_host = self._exchange(run(mine))
            yield from (next(by_host[number % self.count]) for number in range(len(turn)))

    def fill(
        self,
        task: Callable[[Chunk], object],
        views: Callable[[Chunk], Arrays],
        chunks: Iterable[Chunk],
        *,
        is_quick: bool = False,
    ) -> Iterator[Chunk]:
        """The same for a task that writes into `views(chunk)`. Yields each finished chunk."""

        def written(chunk: Chunk) -> Arrays:
            task(chunk)
            return views(chunk) if self.count > 1 else ()

        sent, received = itertools.tee(chunks)
        for chunk, arrays in zip(received, self.map(written, sent, is_quick=is_quick), strict=True):
            for view, array in zip(views(chunk), arrays, strict=False):
                view[...] = array
            yield chunk

    def gather(self, mine: np.ndarray) -> np.ndarray:
        """Every host's array of the same shape, stacked."""
        if self.count == 1:
            return mine[None]
        sharding = NamedSharding(self._speakers, split(0))
        return fetch(self._speakers, jax.make_array_from_process_local_data(sharding, mine[None]))

    def _exchange(self, results: Iterable[Arrays]) -> list[Iterator[Arrays]]:
        message = io.BytesIO()
        for arrays in results:
            for array in (np.array(len(arrays)), *arrays):
                np.save(message, array, allow_pickle=False)
        kibibytes = int(self.gather(np.array(1 + message.tell() // 1024, np.int32)).max())
        grain = 1 << max(0, kibibytes.bit_length() - 3)  # few lengths, so few compilations
        padded = np.zeros((-(-kibibytes // grain) * grain, 1024), np.uint8)
        padded.ravel()[: message.tell()] = np.frombuffer(message.getbuffer(), np.uint8)
        return [_decode(io.BytesIO(received.tobytes())) for received in self.gather(padded)]


def _decode(message: io.BytesIO) -> Iterator[Arrays]:
    while True:
        yield [np.load(message) for _ in range(np.load(message))]
