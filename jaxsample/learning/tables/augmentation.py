"""Data augmentation (Tanner and Wong 1987): draw the blanks given the tables, then the reverse.

All the blanks of a case are drawn together and exactly, so zeros cannot trap a chain. Only the
counts are needed, so the cases that share a choice are split among its options in one multinomial
draw. That graph is sparse and irregular, so it runs on the host, in float64.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxsample.core import dirichlet
from jaxsample.core.bits import Purpose, host_generator
from jaxsample.learning.tables.completions import Completions
from jaxsample.learning.tables.parameters import ByChain, Parameters
from jaxsample.learning.tables.relabelling import LatentLabels
from jaxsample.runtime.chains import ChainDriver
from jaxsample.runtime.groups import HostGroups
from jaxsample.runtime.kernel import Kernel
from jaxsample.runtime.thinning import Thinning

_TINY = np.finfo(np.float64).smallest_subnormal
_LINKS_PER_STAGE = 2**13  # Python's overhead for a stage, in links
_LINKS_PER_ENTRY = 8
_LINKS_PER_GROUP = 2**18
_LINKS_PER_STRETCH = 2**25


class AugmentationPlan(NamedTuple):
    parameters: Parameters
    completions: Completions
    prior: Float[np.ndarray, " entry"]
    labels: LatentLabels


class AugmentationState(NamedTuple):
    counts: ByChain
    """Of the completed cases."""
    rng: np.random.RandomState
    """The group's own, which each step uses up."""


def init(key: np.ndarray, plan: AugmentationPlan, chains: np.ndarray) -> AugmentationState:
    """The families seen whole, and a count more so that no table begins extreme."""
    counts = plan.completions.roots[: len(plan.parameters)] + (plan.prior > 0)
    rng = host_generator(key, Purpose.SWEEP, int(chains[0]))
    return AugmentationState(np.tile(counts, (len(chains), 1)), rng)


def step(
    _: np.ndarray, plan: AugmentationPlan, state: AugmentationState
) -> tuple[AugmentationState, None]:
    counts, rng = state
    log_tables = draw_log_tables(rng, plan.parameters, plan.prior + counts)
    log_tables = plan.labels.switch(rng, log_tables)
    return AugmentationState(draw_counts(rng, plan.completions, log_tables), rng), None


class Augmenter(ChainDriver):
    """Its groups follow from the problem alone, so the number of cores cannot change a draw."""

    def __init__(self, key: np.ndarray, plan: AugmentationPlan, num_chains: int) -> None:
        links = plan.completions.num_links + _LINKS_PER_ENTRY * len(plan.parameters)
        lanes = max(1, _LINKS_PER_GROUP // links)
        stages = math.ceil(num_chains / lanes) * len(plan.completions.stages)
        self.work = num_chains * links + stages * _LINKS_PER_STAGE
        """For one sweep of all the chains."""
        groups = HostGroups(num_chains, lanes, max(1, _LINKS_PER_STRETCH // self.work))
        super().__init__(key, Kernel(init, step, AugmentationState(0, None)), plan, groups)  # type: ignore[arg-type]

    def record(self, thinning: Thinning) -> Float[np.ndarray, "chain draw entry"]:
        """The counts at each draw of `thinning`, which counts from the chains' start."""
        kept = np.empty((self.groups.num_chains, thinning.num_draws, len(self.plan.parameters)))
        for sweeps, found in self.follow(
            "Learning", thinning.num_steps, _counts, thinning=thinning
        ):
            draws = range(thinning.kept_by(sweeps.start), thinning.kept_by(sweeps.stop))
            for chains, rows in zip(self.groups.spans, found, strict=True):
                for draw, counts in zip(draws, rows, strict=False):
                    kept[chains, draw] = counts
        return kept


def _counts(_: AugmentationPlan, state: AugmentationState) -> ByChain:
    return state.counts


def draw_log_tables(
    rng: np.random.RandomState, parameters: Parameters, weights: ByChain
) -> ByChain:
    """The logs of a Dirichlet draw for each row of each table. A weight of 0 gives -inf."""
    logs = dirichlet.log_weights(
        weights,
        log_gammas=np.log(rng.standard_gamma(weights + 1)),
        log_uniforms=-rng.standard_exponential(weights.shape),
        row_max=lambda logs: parameters.by_row(np.maximum, logs),
    )
    return logs - np.log(parameters.by_row(np.add, np.exp(logs)))


def draw_counts(rng: np.random.RandomState, plan: Completions, log_tables: ByChain) -> ByChain:
    """Complete every case, and count how often each entry is used."""
    num_chains, num_entries = log_tables.shape
    found, _ = plan.upward(log_tables)
    taken = np.zeros((plan.entry_uses.shape[1], num_chains))
    for stage, chances in zip(plan.stages[::-1], found[::-1], strict=True):
        arrivals = (plan.roots[stage.choices, None] + stage.uses @ taken).ravel()
        reached = np.flatnonzero(arrivals > 0)
        drawn = _multinomial(rng, arrivals[reached].astype(np.int64), chances.take(reached, axis=1))
        taken[stage.options].reshape(chances.shape)[:, reached] = drawn
    return plan.roots[:num_entries] + (plan.entry_uses @ taken).T


def _multinomial(
    rng: np.random.RandomState, counts: np.ndarray, chances: Float[np.ndarray, "state choice"]
) -> Float[np.ndarray, "state choice"]:
    """From the last state down, each takes a binomial share of what the others have left."""
    running = list(itertools.accumulate(chances))
    for state in range(len(chances) - 1, 0, -1):
        drawn = rng.binomial(counts, chances[state] / np.maximum(running[state], _TINY))
        chances[state], counts = drawn, counts - drawn
    chances[0] = counts
    return chances
