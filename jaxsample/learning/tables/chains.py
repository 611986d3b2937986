"""Run data-augmentation chains, a group on each worker and a stretch of sweeps at a time."""

import functools

import numpy as np
from jaxtyping import Float

from jaxsample.core.bits import Purpose, host_generator
from jaxsample.learning.tables.augmentation import draw_counts, draw_log_tables
from jaxsample.learning.tables.completions import Completions
from jaxsample.learning.tables.parameters import Parameters
from jaxsample.learning.tables.relabelling import LabelSwitch
from jaxsample.runtime.stretches import stretches
from jaxsample.runtime.thinning import Thinning
from jaxsample.runtime.workers import in_threads, spans

_LINKS_PER_STAGE = 2**13  # Python's overhead for a stage, in links
_LINKS_PER_ENTRY = 8
_LINKS_PER_GROUP = 2**18
_LINKS_PER_STRETCH = 2**25


class Augmenter:
    """Chains whose state is the counts of the completed cases.

    Chains share a generator in groups that follow from the problem alone, so the number of cores
    cannot change a draw.
    """

    def __init__(
        self,
        key: np.ndarray,
        parameters: Parameters,
        plan: Completions,
        prior: np.ndarray,
        switch: LabelSwitch,
        count: int,
    ) -> None:
        self._parameters, self._plan, self._prior, self.num_sweeps = parameters, plan, prior, 0
        self._switch = switch
        links = plan.num_links + _LINKS_PER_ENTRY * len(parameters)
        groups = list(spans(0, count, max(1, _LINKS_PER_GROUP // links)))
        self.work = count * links + len(groups) * len(plan.stages) * _LINKS_PER_STAGE
        """For one sweep of all the chains."""
        self._groups = [
            (slice(group.start, group.stop), host_generator(key, Purpose.SWEEP, group.start))
            for group in groups
        ]
        # The start is the families seen whole, and a count more so that no table begins extreme.
        self._counts = np.tile(plan.roots[: len(parameters)] + (prior > 0), (count, 1))

    def record(self, thinning: Thinning) -> Float[np.ndarray, "chain draw entry"]:
        """The counts at each draw of `thinning`, which counts from the chains' start."""
        kept = np.empty((len(self._counts), thinning.num_draws, len(self._parameters)))

        def advance(sweeps: range, group: tuple[slice, np.random.RandomState]) -> None:
            chains, rng = group
            for sweep in sweeps:
                weights = self._prior + self._counts[chains]
                log_tables = self._switch(rng, draw_log_tables(rng, self._parameters, weights))
                self._counts[chains] = draw_counts(rng, self._plan, log_tables)
                kept[chains, thinning.kept_by(sweep)] = self._counts[chains]  # the last one stays

        rest = range(self.num_sweeps, thinning.num_steps)
        for sweeps in stretches("Learning", rest, max(1, _LINKS_PER_STRETCH // self.work)):
            list(in_threads(functools.partial(advance, sweeps), self._groups))
        self.num_sweeps = rest.stop
        return kept
