"""Pilot runs decide which path weighs each mode, and in how many steps.

Any path gives an unbiased estimate of the mass of any mode. But one that seldom reaches the mode
nearly always says too little, and by Markov's inequality none often says far too much. So a mode
goes to the path with the highest lower bound on its mass.
"""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float64, Int, UInt

from jaxsample.core import portable
from jaxsample.networks.tempering.references import References, classify
from jaxsample.networks.tempering.running import MOST_STEPS, Annealer, Path

FEWEST_BLOCKS = 16

_FEWEST_STEPS, _STEPS_PER_LENGTH = 12, 2
_PILOT_POPULATIONS = 8
_NEGLIGIBLE = 10.0
"""Nats below the total."""
_HEAD_START = 1.5
"""For the plain path over the others, and for those over one that holds a variable. The less a
path leans, the less of a mode it can leave out."""
_NUM_WEIGHED, _REACH = 32, 5.0
"""So many standard deviations above the log weights of so many particles, a path never gets."""
_MOST_VARIANCE = 0.1
"""Of one population's estimate of Z, over Z squared. Beyond it, steps are doubled."""


class Strata(NamedTuple):
    references: References
    paths: list[Path]
    """The first starts from the uniform distribution."""
    copies: list[int]
    """Each path's populations in one independent *block*."""
    owners: Int[np.ndarray, " mode"]
    """The path whose particles count in each mode."""
    log_peak: float
    """The highest estimate of Z by any population of a pilot run."""
    num_unreached: int
    """Stray witnesses that far outweigh the particles of every path."""


class _Pilot(NamedTuple):
    path: Path
    log_unit: float
    masses: Float64[np.ndarray, "population mode"]
    floors: Float64[np.ndarray, " mode"]
    """About two standard errors below the mean masses, going by the families in each mode."""
    some: UInt[np.ndarray, "variable particle"]

    @classmethod
    def of(cls, annealer: Annealer, references: References, path: Path, count: int) -> "_Pilot":
        run, target = annealer.run(path, count), annealer.target
        values, log_unit = next(run.snapshots), run.log_totals.max()
        weights = portable.exp(run.log_totals - log_unit).repeat(annealer.size) / annealer.size
        shape = count, annealer.size, len(references.scores)
        places = run.families * shape[2] + classify(target, references.scores, values)
        masses = np.bincount(places, weights * target.possible(values), math.prod(shape))
        totals, squares = (part.reshape(-1, shape[2]).sum(axis=0) for part in (masses, masses**2))
        floors = totals / count * portable.exp(-2 * np.sqrt(squares) / (totals + 1e-300))
        some = values[:, :: max(1, len(weights) // _NUM_WEIGHED)]
        return cls(run.path, log_unit, masses.reshape(shape).sum(axis=1), floors, some)


def stratify(annealer: Annealer, references: References, budget: float) -> Strata:
    """`budget` is the sweeps of all particles, of which the pilots take a small part."""
    affordable = budget / (annealer.size * annealer.sweeps_per_step * FEWEST_BLOCKS)
    most_steps = int(np.clip(affordable / 4, _FEWEST_STEPS, MOST_STEPS))
    peaks = [-math.inf]

    def pilot(path: Path, count: int, num_steps: float = 0) -> _Pilot:
        num_steps = max(num_steps, _STEPS_PER_LENGTH * path.lengths.sum(), _FEWEST_STEPS)
        path = path.in_steps(int(min(num_steps, most_steps)))
        found = _Pilot.of(annealer, references, path, count)
        if highest := found.masses.sum(axis=1).max():
            peaks.append(found.log_unit + math.log(highest))
        return found

    rough = [pilot(Path.of(counts), 1) for counts in references.counts]
    pilots = [pilot(pilot(rough[0].path, 1).path, _PILOT_POPULATIONS)]
    for path, log_total, *_ in rough[1:]:
        shortfall = np.square(path.lengths).sum()  # of an estimate from such long steps
        if log_total + shortfall > max(peaks) - _NEGLIGIBLE:
            pilots.append(pilot(path, 2))
    while True:  # slower annealing may lose a mode or gain one, so the owners are chosen again
        used, owners, shares, variances = _assign(pilots)
        steps = np.array([pilots[number].path.num_steps for number in used])
        variances *= 2 * steps * min(len(used), 4) <= most_steps
        if variances.max() <= _MOST_VARIANCE:
            break
        worst = used[variances.argmax()]
        pilots[worst] = pilot(pilots[worst].path, _PILOT_POPULATIONS, 2 * steps[variances.argmax()])

    logs = [annealer.target.log_weights(pilots[number].some) for number in used]
    reach = max(some.mean() + _REACH * (some.std() + 1) for some in logs)
    if len(used) == 1:
        references = references._replace(counts=references.counts[:1], scores=references.scores[:1])
    return Strata(
        references=references,
        paths=[pilots[n].path.in_steps(count) for n, count in zip(used, steps, strict=True)],
        copies=np.rint(shares * (1.5 * len(used) - 0.5)).clip(1).astype(int).tolist(),
        owners=owners[: len(references.counts)],
        log_peak=max(peaks),
        num_unreached=int((references.strays > reach).sum()),
    )


def _assign(pilots: list[_Pilot]) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The pilots that are used, each mode's place among them, and their shares and variances."""
    log_units = np.array([pilot.log_unit for pilot in pilots])
    scales = portable.exp(log_units - log_units.max())
    floors = np.array([pilot.floors for pilot in pilots]) * scales[:, None]
    negligible = math.exp(-_NEGLIGIBLE) * floors.max(axis=0).sum()
    floors[[not pilot.path.counts.all() for pilot in pilots]] /= _HEAD_START
    floors[0] = _HEAD_START * floors[0] + negligible
    floors[1:, 0] = 0  # the first mode is whatever no reference describes
    used, places = np.unique(np.append(0, floors.argmax(axis=0)), return_inverse=True)
    owned = [scales[n] * pilots[n].masses[:, places[1:] == at].sum(1) for at, n in enumerate(used)]
    means, variances = np.array([(masses.mean(), masses.var(ddof=1)) for masses in owned]).T
    return used, places[1:], means / (means.sum() or 1), variances / (means * means.sum() + 1e-300)
