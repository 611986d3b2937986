"""How work is cut to suit a device. A tiling changes the speed, and never a draw."""

from dataclasses import dataclass

import numpy as np

from jaxsample.runtime.devices import current_device


@dataclass(frozen=True)
class Tiling:
    """A kernel updates `width` independent variables of `lanes` draws or chains in one step."""

    step_size: int
    """Values that a step should update, to be worth starting."""
    tile_size: int
    """Values that are worked on at a time."""
    chunk_size: int
    """Values that one call from Python returns."""
    lanes: tuple[int, int]
    """The fewest and the most draws in a tile."""
    padding: float
    """How much idle work is accepted for the sake of wide steps."""
    unroll: bool
    """Whether a loop's turns are dear, so that short ones are unrolled and a chunk is one tile."""

    def num_lanes(self, num_variables: int) -> int:
        return int(np.clip(_power_below(self.tile_size / num_variables), *self.lanes))

    def most_chains(self, work: float) -> int:
        """In a group, if a step of each takes so many lookups. Wider steps only cost memory."""
        return int(np.clip(_power_below(16 * self.tile_size / work), *self.lanes))

    def num_tiles(self, num_variables: int) -> int:
        """Tiles in a chunk. Each draw also carries a few words, whatever the model's size."""
        fitting = self.chunk_size / (num_variables + 8) / self.num_lanes(num_variables)
        return 1 if self.unroll else _power_below(fitting)

    def sum_width(self, num_draws: int) -> int:
        """How many running sums to keep for each state; see `tally.partial_sums`."""
        return num_draws if self.unroll else min(64, num_draws // 4)

    def width(self, lanes: int, group_sizes: np.ndarray, costs: np.ndarray | int = 1) -> int:
        """The width for steps that cannot span the given groups of variables.

        `costs` is the work for one variable of each group, which its gaps then cost too.
        """
        width = _power_below(min(self.step_size / lanes, 2 * group_sizes.max() - 1))
        allowed = (group_sizes * costs).sum() * (1 + self.padding)
        while width > 1 and (-(-group_sizes // width) * costs).sum() * width > allowed:
            width //= 2
        return width


CPU = Tiling(2**9, 2**20, 2**22, lanes=(64, 1024), padding=0.125, unroll=False)
GPU = Tiling(2**25, 2**28, 2**28, lanes=(256, 2**20), padding=0.5, unroll=True)


def current_tiling() -> Tiling:
    return CPU if current_device().platform == "cpu" else GPU


def _power_below(number: float) -> int:
    return 1 << max(0, int(number).bit_length() - 1)
