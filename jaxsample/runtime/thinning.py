"""Which steps of a run of chains are kept, and which chain each lane of a group runs."""

from typing import NamedTuple

import numpy as np


class Keeping(NamedTuple):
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


def chain_numbers(group: range, num_lanes: int) -> np.ndarray:
    """The group's chains. Lanes that are left over repeat its last."""
    return np.minimum(np.arange(group.start, group.start + num_lanes, dtype=np.uint32), group[-1])
