"""Search for a proposal: mini-buckets of growing size, each judged by a pilot run."""

import math
from typing import NamedTuple

import numpy as np

from jaxsample.models.bayes import BayesNet
from jaxsample.networks.elimination.eliminator import (
    CHEAP_ENTRIES,
    Eliminator,
    eliminator_for_draws,
)
from jaxsample.networks.elimination.ordering import MOST_SEARCHED
from jaxsample.networks.independent import proposals
from jaxsample.networks.independent.proposals import ProposalTables
from jaxsample.networks.independent.running import ProposalRunner
from jaxsample.networks.request import Request, cached_by_request
from jaxsample.results.weights import WeightSums

_PILOT_KEY = np.array([0x6A617873, 0x616D706C], np.uint32)
_PILOT_DRAWS = 2**14
_GROWTH = 8
_GOOD_ENOUGH = 2**20
"""A proposal is not improved further once so many draws would meet the default tolerance."""
_USEFUL_GAP, _HOPELESS_GAP = 16.0, 60.0
"""Nats between the bound and the mean weight that draws can bridge, and that no table closes."""


class Candidate(NamedTuple):
    """A proposal, and how it did in a pilot run with a key of its own."""

    tables: ProposalTables
    runner: ProposalRunner
    pilot: WeightSums | None
    """None if no draw had any weight."""

    @property
    def exact(self) -> bool:
        return not self.runner.weighted

    @property
    def is_good(self) -> bool:
        return self.exact or self.draws_needed() <= _GOOD_ENOUGH

    @property
    def gap(self) -> float:
        """Minus the log of the rate at which rejection sampling would accept its draws."""
        return self.pilot.log_bound - self.pilot.log_evidence.value if self.pilot else math.inf

    def draws_needed(self, tolerance: float = 0.01) -> float:
        """Roughly how many draws would bring every marginal within the tolerance."""
        if self.pilot is None:
            return math.inf
        spread, unseen = 1 / self.pilot.ess, self.pilot.unseen_share
        return self.pilot.count * max(4 * spread / tolerance / tolerance, 8 * unseen / tolerance)


@cached_by_request
def cheap_proposal(request: Request) -> Candidate | None:
    """From tables that take no time to build. None if the variables are too many."""
    eliminator = eliminator_for_draws(request)
    return _eliminated(eliminator, CHEAP_ENTRIES) if eliminator.within_reach else None


@cached_by_request
def best_proposal(request: Request) -> Candidate | None:
    """From ever larger tables until one is good, or likelihood weighting if that is better."""
    eliminator = eliminator_for_draws(request)
    if best := cheap_proposal(request):
        best = _enlarged(best, eliminator)
    if isinstance(request.net, BayesNet) and not (best and best.is_good):
        tables = proposals.likelihood_weighting(request.net, request.evidence, request.targets)
        weighting = _try(tables, "likelihood weighting")
        best = min(best or weighting, weighting, key=Candidate.draws_needed)
    return best


def _enlarged(best: Candidate, eliminator: Eliminator) -> Candidate:
    most_entries = eliminator.most_entries
    size, promising = CHEAP_ENTRIES, not _HOPELESS_GAP < best.gap < math.inf
    while size < most_entries and not best.is_good and (promising or eliminator.fits):
        size, before = size * _GROWTH if promising else most_entries, best.gap
        best = min(best, _eliminated(eliminator, size), key=Candidate.draws_needed)
        # Each step costs eight times the last, so twice the last gain must be enough.
        gain = max(0.0, before - best.gap)
        promising = best.pilot is not None and best.gap - 2 * gain <= _USEFUL_GAP
    return best


def _eliminated(eliminator: Eliminator, most_entries: int) -> Candidate:
    tables = proposals.eliminated(eliminator, most_entries, tighten=True)
    return _try(tables, "a mini-bucket proposal" if tables.log_weights else "the exact posterior")


def _try(tables: ProposalTables, description: str) -> Candidate:
    runner, logs = ProposalRunner(tables, description), np.array([tables.log_bound])
    if runner.weighted:
        count = _PILOT_DRAWS * MOST_SEARCHED // max(MOST_SEARCHED, len(tables.variables))
        logs = runner.draw(_PILOT_KEY, range(count), 0, np.dtype(np.uint8))[1]
    weighed = WeightSums.of(logs, tables.log_bound)
    return Candidate(tables, runner, weighed[0] if weighed else None)
