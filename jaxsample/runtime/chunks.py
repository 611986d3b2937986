"""The chunk runner: numbered draws, a chunk of fixed shape at a time, on every core and host.

The shape follows from the model alone, so a new key, count or range of draws compiles nothing.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from jaxsample.runtime.devices import flat_mesh
from jaxsample.runtime.hosts import Arrays, Hosts
from jaxsample.runtime.workers import progress_bar, spans


class Chunks:
    """Runs on the current mesh. Each of a host's devices makes its own part of a chunk."""

    def __init__(self, draws_per_device: int) -> None:
        self.hosts = Hosts(flat_mesh())
        self.mesh = self.hosts.mesh
        self.size = self.mesh.size * draws_per_device

    def fill(self, task: Callable[[slice], object], outputs: Arrays) -> None:
        """Have `task(where)` write `output[..., where]` of each output, for every chunk."""
        count = outputs[0].shape[-1]

        def views(where: slice) -> Arrays:
            return [output[..., where] for output in outputs]

        for _ in self._showing("Drawing", self.hosts.fill(task, views, self._cut(count)), count):
            pass

    def map(self, task: Callable[[slice], Arrays], count: int, doing: str) -> Iterator[Arrays]:
        """`task(where)` for every chunk of `count` draws, in order."""
        return self._showing(doing, self.hosts.map(task, self._cut(count)), count)

    def _cut(self, count: int) -> Iterator[slice]:
        return (slice(span.start, span.stop) for span in spans(0, count, self.size))

    def _showing(self, doing: str, results: Iterable[Any], count: int) -> Iterator[Any]:
        with progress_bar(doing, count, "draws") as bar:
            for result in results:
                bar.update(min(self.size, count - bar.n))
                yield result
