"""How far each chain of a fit has come, and the checkpoint file that keeps it through a crash."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxsample.core.archive import ArchiveFormat, counts_fingerprint, fingerprint
from jaxsample.core.errors import FileError
from jaxsample.core.files import PathLike, expanded
from jaxsample.lda.training.state import Chain, FitState
from jaxsample.runtime.checkpoints import Checkpoint
from jaxsample.runtime.devices import flat_mesh

CHECKPOINT_FORMAT = ArchiveFormat("jaxsample.lda", 1, "checkpoint of a topic model")


class Progress:
    """The chains of a run from `start` to sweep `last`, each as it stood after its `sweeps`.

    Chains run in groups, one after another, so they need not have come equally far.
    """

    def __init__(self, start: FitState, last: int, path: PathLike | None, seconds: float) -> None:
        self.sweeps, self.chains = [start.sweep] * len(start.chains), list(start.chains)
        self._checkpoint = None
        if path is None:
            return
        self._checkpoint = Checkpoint(
            path, seconds, CHECKPOINT_FORMAT, _identity(start), flat_mesh()
        )
        if saved := self._checkpoint.load(functools.partial(_decode, start)):
            self.sweeps, self.chains = saved
        if max(self.sweeps) > last:
            raise FileError(
                f"The checkpoint {path} is already at sweep {max(self.sweeps):,}, but this "
                f"run stops at {last:,}. Run at least that far, or name another file."
            )

    def is_due(self) -> bool:
        """Whether it is time to `record` the running chains, though they are not finished."""
        return self._checkpoint is not None and self._checkpoint.is_due()

    def record(self, sweep: int, chains: Mapping[int, Chain]) -> None:
        for number, chain in chains.items():
            self.sweeps[number], self.chains[number] = sweep, chain
        if self._checkpoint:
            arrays = {"sweeps": np.array(self.sweeps)}
            for place, each in enumerate(self.chains):
                arrays |= each.to_arrays(place)
            self._checkpoint.save(arrays)


def saved_seed(path: PathLike | None) -> int | None:
    """The seed of the key that a checkpoint's run began with, if the file is there."""
    if path is None or not expanded(path).exists():
        return None
    with CHECKPOINT_FORMAT.read(path) as (header, _):
        high, low = header["run"]["key"]
        return int(high << 32 | low)


def _decode(start: FitState, arrays: Mapping[str, np.ndarray]) -> tuple[list[int], list[Chain]]:
    sweeps = [int(arrays["sweeps"][number]) for number in range(len(start.chains))]
    return sweeps, [
        Chain.from_arrays(arrays, number, start.counts, start.settings, sweep)
        for number, sweep in enumerate(sweeps)
    ]


def _identity(start: FitState) -> dict[str, Any]:
    """All that a run's results depend on."""
    first = start.chains[0]
    resumed = start.sweep and fingerprint(*(chain.assignments for chain in start.chains))
    return {
        "key": start.key.tolist(),
        "corpus": counts_fingerprint(start.counts),
        **dataclasses.asdict(start.settings),
        "alpha": fingerprint(first.alpha) if np.ptp(first.alpha) else float(first.alpha[0]),
        "beta": first.beta,
        "seeds": start.seeds and fingerprint(*start.seeds.counts),
        "num_chains": len(start.chains),
        "start": f"sweep {start.sweep} of the model {resumed}" if resumed else "random",
    }
