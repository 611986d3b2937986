"""Populations on the chain driver, and the schedule that a run of them suggests for the next."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float64, Int, UInt

from jaxsample.core import portable
from jaxsample.core.bits import Purpose, derive_on_host
from jaxsample.core.categorical import RANGE
from jaxsample.core.fixed import Cost
from jaxsample.models.energy.binary import RBM, Ising
from jaxsample.networks.tempering import kernel
from jaxsample.networks.tempering.kernel import PopulationInfo, PopulationPlan, PopulationState
from jaxsample.networks.tempering.target import Target
from jaxsample.runtime.chains import ChainDriver
from jaxsample.runtime.groups import Groups
from jaxsample.runtime.kernel import Kernel
from jaxsample.runtime.thinning import Thinning
from jaxsample.runtime.tiling import current_tiling

MOST_STEPS = 2**14
_MOST_SNAPSHOTS = 64
_BETA_UNIT = 2.0**-24  # so that a float32 holds the difference of two exactly
_WORK_PER_SWEEP, _SIZES = 2**19, (32, 256)
_EVEN_SHARE = 0.4
"""Of the steps. The costs vary little where a model is cold, but the sweeps are slow there."""
_AXES: Any = PopulationState(1, 0, 0, 0, None)  # type: ignore[arg-type]


class Path(NamedTuple):
    """A reference, and the way from it to the target."""

    counts: Int[np.ndarray, " cell"]
    """In proportion to each variable's probabilities in the reference."""
    betas: Float64[np.ndarray, " step+1"]
    lengths: Float64[np.ndarray, " step"]
    """Each step's rise in beta times the spread of the costs there, as far as that is known."""

    @classmethod
    def of(cls, counts: np.ndarray) -> "Path":
        """Before any run. Steps are short at first, since strong ties freeze at a small beta."""
        return cls(counts, np.append(0, 2.0 ** np.arange(-8, 1)), np.full(9, 1.0))

    @property
    def num_steps(self) -> int:
        return len(self.lengths)

    def in_steps(self, count: int) -> "Path":
        """Steps of about equal length, which give log Z the least variance (Syed et al. 2024)."""
        ends = np.append(0, np.cumsum(self.lengths))
        way = (1 - _EVEN_SHARE) * ends / (ends[-1] or 1) + _EVEN_SHARE * self.betas
        betas = np.interp(np.arange(count + 1) / count * way[-1], way, self.betas)
        betas = np.rint(betas / _BETA_UNIT) * _BETA_UNIT
        return Path(self.counts, betas, np.diff(np.interp(betas, self.betas, ends)))


class AnnealingRun(NamedTuple):
    path: Path
    """With the lengths that were measured."""
    log_totals: Float64[np.ndarray, " population"]
    """Each population's estimate of log Z."""
    families: Int[np.ndarray, " particle"]
    """Which of the first particles each descends from. They lie one population after another."""
    snapshots: Iterator[UInt[np.ndarray, "variable particle"]]
    """The particles at the end of the path, and then after each further step there."""


class Annealer:
    """Runs populations of one size. Each run has a key of its own."""

    def __init__(self, key: np.ndarray, target: Target) -> None:
        self._key, self.target, self._num_keys = key, target, 0
        self.size = int(np.clip(2 ** int(math.log2(_WORK_PER_SWEEP / target.work)), *_SIZES))
        self.sweeps_per_step = 6 if isinstance(target.model, Ising) else 2
        self.num_draws = 0
        """The sweeps of all particles so far."""
        self._kernel = Kernel(kernel.init, kernel.step, _AXES, not isinstance(target.model, RBM))

    def new_key(self) -> np.ndarray:
        self._num_keys += 1
        return derive_on_host(self._key, Purpose.TEMPER, self._num_keys)

    def run(self, path: Path, num_populations: int) -> AnnealingRun:
        target, logs = self.target, self.target.log_shares(path.counts)
        plan = self.plan(path.counts, path.betas)
        driver = self._start(plan, num_populations)
        found = self._advance(driver, path.num_steps)

        rises, origin = np.diff(path.betas)[:, None], np.zeros(len(target.sizes), np.int64)
        gains = Cost(found.whole, found.fraction).to_logs() * rises
        gains += portable.log(found.total * (kernel.WEIGHT_UNIT / self.size))
        # The kernel knows p / q but for a constant, which any one state gives.
        ratio = target.log_origin - logs[target.first_cells].sum()
        constant = ratio - plan.ratio.on_host().log_weight(origin)
        families = driver.state(lambda state: state.families)
        spreads = found.spread.mean(axis=1) * (kernel.SPREAD_UNIT / self.size)
        return AnnealingRun(
            path._replace(lengths=spreads * rises[:, 0]),
            constant + np.cumsum(gains, axis=0)[-1],
            (families + self.size * np.arange(num_populations)[:, None]).ravel(),
            self._snapshots(driver),
        )

    def follow(self, starts: UInt[np.ndarray, "variable start"]) -> Iterator[np.ndarray]:
        """Plain chains in the target, after each step. Equal weights resample nothing."""
        count, size = starts.shape[1], self.size
        driver = self._start(self.plan(np.ones(self.target.num_cells, int), []), -(-count // size))
        state = driver.state()
        values = np.take(starts, np.arange(state.families.size), axis=1, mode="wrap")
        values = values.reshape(state.values.shape).astype(state.values.dtype)
        driver.restore(state._replace(values=values), 0)
        return (values[:, :count] for values in self._snapshots(driver))

    def plan(self, counts: np.ndarray, betas: Any) -> PopulationPlan:
        target, below = self.target, np.cumsum(counts) - counts
        below -= below[target.first_cells].repeat(target.sizes)
        thresholds = below * RANGE // target.totals(counts)
        reference = target.independent(target.log_shares(counts))
        models = reference, jax.tree.map(np.subtract, target.model, reference)
        padded = np.ones(MOST_STEPS + _MOST_SNAPSHOTS, np.float32)  # so no length compiles anew
        padded[: len(betas)] = betas
        reference, ratio = jax.tree.map(lambda leaf: leaf.astype(np.float32), models)
        return PopulationPlan(
            reference=reference,
            ratio=ratio,
            thresholds=thresholds.astype(np.uint32),
            held=np.add.reduceat(counts > 0, target.first_cells) == 1,
            betas=padded,
            num_sweeps=np.int32(self.sweeps_per_step),
            particles=np.arange(self.size, dtype=np.uint32),
        )

    def _start(self, plan: PopulationPlan, num_populations: int) -> ChainDriver:
        work = self.target.work * self.size * self.sweeps_per_step
        # One population fills a core's cache, and a GPU wants as many as it can get.
        groups = Groups(num_populations, work / 16, None if current_tiling().unroll else 1, 1)
        return ChainDriver(self.new_key(), self._kernel, plan, groups)

    def _advance(self, driver: ChainDriver, num_steps: int) -> Any:
        """Each step's `PopulationInfo`, in NumPy."""
        self.num_draws += num_steps * self.sweeps_per_step * self.size * driver.groups.num_chains
        return driver.run(Thinning(num_steps, driver.num_steps, 1), keep=_info).kept

    def _snapshots(self, driver: ChainDriver) -> Iterator[np.ndarray]:
        for _ in range(_MOST_SNAPSHOTS):
            values = driver.state(lambda state: state.values)
            yield values.reshape(len(values), -1)
            self._advance(driver, 1)


def _info(_: PopulationPlan, state: PopulationState) -> PopulationInfo:
    return state.info
