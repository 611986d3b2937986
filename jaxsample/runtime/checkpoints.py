"""When a long run saves its state, and how it knows that a saved state is its own."""

import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh

from jaxsample.core.archive import ArchiveFormat, require_same_run
from jaxsample.core.checks import require_between
from jaxsample.core.errors import FileError
from jaxsample.core.files import PathLike, expanded
from jaxsample.core.outputs import require_writable

State = TypeVar("State")

CHECKPOINT_SECONDS = 60.0


class Checkpoint:
    """One file that a run rewrites. The clock decides when, which cannot change a draw.

    `run` holds whatever the draws depend on, and `former_run()` the same as an earlier release
    wrote it. Of several hosts the first writes, and all read.
    """

    def __init__(
        self,
        path: PathLike,
        seconds: float,
        file_format: ArchiveFormat,
        run: Mapping[str, Any],
        mesh: Mesh,
        former_run: Callable[[], Mapping[str, Any]] | None = None,
    ) -> None:
        require_writable(expanded(path))
        self._path, self._format, self._run = expanded(path), file_format, run
        self._seconds, self._mesh = require_between("checkpoint_seconds", seconds), mesh
        self._former_run, self._saved_at = former_run, time.monotonic()

    def load(self, decode: Callable[[Mapping[str, np.ndarray]], State]) -> State | None:
        """The saved state, or None if there is no file yet."""
        exists = self._path.exists()
        if self._on_any_host(exists) and self._on_any_host(not exists):
            raise FileError(f"Only some hosts see {self._path}: put it in a folder that all share.")
        if not exists:
            return None
        with self._format.read(self._path) as (header, arrays):
            run = header["run"]
            if run != self._run and not (self._former_run and run == self._former_run()):
                require_same_run(self._path, run, self._run)
            return decode(arrays)

    def is_due(self) -> bool:
        return self._on_any_host(time.monotonic() - self._saved_at >= self._seconds)

    def save(self, arrays: Mapping[str, np.ndarray]) -> None:
        if self._mesh.devices.flat[0] in self._mesh.local_devices:
            self._format.write(self._path, {"run": self._run}, arrays)
        self._on_any_host(True)  # no host goes on, and perhaps reads the file, before it is there
        self._saved_at = time.monotonic()

    def _on_any_host(self, flag: bool) -> bool:
        if not self._mesh.is_multi_process:
            return flag
        return bool(multihost_utils.process_allgather(np.array(flag)).any())
