"""Which steps of a run of chains are kept."""

from typing import NamedTuple

import numpy as np


class Thinning(NamedTuple):
    """`num_draws` from each chain: one every `thin` steps, after `burn_in` steps."""

    num_draws: int
    burn_in: int
    thin: int

    @property
    def num_steps(self) -> int:
        return self.step_after(self.num_draws - 1)

    def kept_by(self, step: int) -> int:
        return max(0, step - self.burn_in) // self.thin

    def step_after(self, draw: int) -> int:
        return self.burn_in + (draw + 1) * self.thin

    def gaps(self, steps: range) -> np.ndarray:
        """`steps`, as the lengths between the draws that are kept in it, and then any rest."""
        pauses = np.arange(self.step_after(self.kept_by(steps.start)), steps.stop, self.thin)
        return np.diff(pauses, prepend=steps.start, append=steps.stop)
