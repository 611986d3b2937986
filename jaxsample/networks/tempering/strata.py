"""Pilot runs decide which path weighs each mode, and in how many steps.

Any path gives an unbiased estimate of the mass of any mode. But one that seldom reaches the mode
nearly always says too little, and by Markov's inequality none often says far too much. So a mode
goes to the path with the highest lower bound on its mass.
"""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float64, Int

from jaxsample.core import portable
from jaxsample.networks.tempering.modes import Modes, classify
from jaxsample.networks.tempering.running import MOST_STEPS, Annealer, Path

FEWEST_BLOCKS = 16

_FEWEST_STEPS, _STEPS_PER_LENGTH = 12, 2
_PILOT_POPULATIONS = 8
_NEGLIGIBLE = 10.0
"""Nats below the total."""
_HEAD_START = 1.5
"""For the path from the uniform distribution, which leans towards no part of a mode."""
_MOST_VARIANCE = 0.1
"""Of one population's estimate of Z, over Z squared. Beyond it, steps are doubled."""


class Strata(NamedTuple):
    modes: Modes
    paths: list[Path]
    """The first starts from the uniform distribution."""
    copies: list[int]
    """Each path's populations in one independent *block*."""
    owners: Int[np.ndarray, " mode"]
    """The path whose particles count in each mode."""
    log_peak: float
    """The highest estimate of Z by any population of a pilot run."""


class _Pilot(NamedTuple):
    path: Path
    log_unit: float
    masses: Float64[np.ndarray, "population mode"]
    floors: Float64[np.ndarray, " mode"]
    """About two standard errors below the mean masses, going by the families in each mode."""

    @classmethod
    def of(cls, annealer: Annealer, modes: Modes, path: Path, count: int) -> "_Pilot":
        run, target = annealer.run(path, count), annealer.target
        values, log_unit = next(run.snapshots).reshape(len(target.sizes), -1), run.log_totals.max()
        weights = portable.exp(run.log_totals - log_unit).repeat(annealer.size) / annealer.size
        shape = count, annealer.size, len(modes.scores)
        families = (run.families + np.arange(count)[:, None] * annealer.size).ravel()
        places = families * shape[2] + classify(target, modes.scores, values)
        masses = np.bincount(places, weights * target.possible(values), math.prod(shape))
        totals, squares = (part.reshape(-1, shape[2]).sum(axis=0) for part in (masses, masses**2))
        floors = totals / count * portable.exp(-2 * np.sqrt(squares) / (totals + 1e-300))
        return cls(run.path, log_unit, masses.reshape(shape).sum(axis=1), floors)

    def scale(self, log_unit: float) -> float:
        return float(portable.exp(np.array(self.log_unit - log_unit)))


def stratify(annealer: Annealer, modes: Modes, budget: float) -> Strata:
    """`budget` is the sweeps of all particles, of which the pilots take a small part."""
    affordable = budget / (annealer.size * annealer.sweeps_per_step * FEWEST_BLOCKS)
    most_steps = int(np.clip(affordable / 4, _FEWEST_STEPS, MOST_STEPS))
    peaks = [-math.inf]

    def pilot(path: Path, count: int, num_steps: float = 0) -> _Pilot:
        num_steps = max(num_steps, _STEPS_PER_LENGTH * path.lengths.sum(), _FEWEST_STEPS)
        found = _Pilot.of(annealer, modes, path.in_steps(int(min(num_steps, most_steps))), count)
        if highest := found.masses.sum(axis=1).max():
            peaks.append(found.log_unit + math.log(highest))
        return found

    rough = [pilot(Path.of(counts), 1) for counts in modes.counts]
    pilots = {0: pilot(pilot(rough[0].path, 1).path, _PILOT_POPULATIONS)}
    for mode, (path, log_total, *_) in enumerate(rough[1:], start=1):
        shortfall = np.square(path.lengths).sum()  # of an estimate from such long steps
        if log_total + shortfall > max(peaks) - _NEGLIGIBLE:
            pilots[mode] = pilot(path, 2)

    log_unit = max(found.log_unit for found in pilots.values())
    floors = np.array([found.floors * found.scale(log_unit) for found in pilots.values()])
    floors[0] = _HEAD_START * floors[0] + math.exp(-_NEGLIGIBLE) * floors.max(axis=0).sum()
    used, owners = np.unique(np.append(0, floors.argmax(axis=0)), return_inverse=True)
    chosen, owners = [list(pilots.values())[number] for number in used], owners[1:]

    def owned(number: int) -> np.ndarray:
        found = chosen[number]
        return found.masses[:, owners == number].sum(axis=1) * found.scale(log_unit)

    def shares() -> np.ndarray:
        means = np.array([owned(number).mean() for number in range(len(chosen))])
        return means / (means.sum() or 1)

    most_steps = max(_FEWEST_STEPS, most_steps // min(len(chosen), 4))
    for number in range(len(chosen)):
        while 2 * (path := chosen[number].path).num_steps <= most_steps:
            masses = owned(number)
            if masses.var(ddof=1) * shares()[number] <= _MOST_VARIANCE * masses.mean() ** 2:
                break
            chosen[number] = pilot(path, _PILOT_POPULATIONS, 2 * path.num_steps)
    copies = np.rint(shares() * min(len(chosen) + 1, 4) * (len(chosen) > 1)).clip(1).astype(int)
    if len(chosen) == 1:
        modes = modes._replace(counts=modes.counts[:1], scores=modes.scores[:1])
    paths = [found.path.in_steps(found.path.num_steps) for found in chosen]
    return Strata(modes, paths, copies.tolist(), owners[: len(modes.counts)], max(peaks))
