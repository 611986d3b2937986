"""Which numbered draws rejection sampling keeps."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from jaxsample.core.bits import NUM_COUNTERS
from jaxsample.core.errors import ArgumentError
from jaxsample.networks import arguments
from jaxsample.networks.independent import planning
from jaxsample.networks.request import Request
from jaxsample.results.columns import Draws
from jaxsample.runtime.workers import doubling, progress_bar, spans

_PROPOSALS_PER_DRAW = 100
"""By default, rejection may propose at least so many draws for each that it must accept."""
_WORK_BEFORE_REFUTING = 2**22
_CHUNKS_GATHERED = 32


class Acceptance:
    """A test of the draws from a named proposal.

    `tested` draws only what the test reads, and `whole` all of each draw that has passed it.
    """

    def __init__(self, request: Request, proposal: str, read: Iterable[int] = ()) -> None:
        """The test reads the variables of the evidence, and those in `read`."""
        self._request = request
        if proposal == "prior":
            net = arguments.require_bayes(request.net, "Rejection from the prior")
            variables = tuple(sorted({*read, *request.evidence.variables}))
            self.tested = planning.ancestors(net, variables, request.evidence)
            self.whole = planning.prior(net, request.targets)
        else:
            self.tested = self.whole = planning.for_importance(request, proposal)

    @property
    def passes_all(self) -> bool:
        return not self.tested.weighted

    def first(self, key: np.ndarray, count: int, max_draws: int | None) -> Iterator[np.ndarray]:
        """The numbers of the first `count` draws that pass, a chunk at a time."""
        at_least = min(NUM_COUNTERS, _PROPOSALS_PER_DRAW * count)
        budget = arguments.draw_budget(max_draws, self.tested.work, at_least)
        if budget < count:
            raise ArgumentError(
                f"max_draws is {budget:,}, less than the {count:,} draws asked for."
            )
        found, patience = 0, max(64, _WORK_BEFORE_REFUTING // len(self.tested.variables))
        with progress_bar("Accepting", count, "draws") as bar:
            for stage in doubling(min(4 * count + 2**12, patience), budget):
                for numbers in self._accepted(key, stage):
                    yield numbers[: count - found]
                    found += len(numbers)
                    if found >= count:
                        return
                    bar.update(len(numbers))
                if stage.start < patience <= stage.stop and not found:
                    planning.refute(self._request)
                # Stop once even a rate far above the one seen could not finish within the budget.
                if (found + 6 * math.sqrt(found) + 20) * budget < count * stage.stop:
                    break
        what = (
            f"Only {found:,} of {count:,} draws were accepted in {stage.stop:,} tries, too few to "
            f"finish in {budget:,}"
        )
        raise planning.not_found(self._request, what, "max_draws")

    def among(self, key: np.ndarray, numbers: range) -> Iterator[np.ndarray]:
        """Those that pass, in groups large enough to share out and small enough to hold."""
        for span in spans(numbers.start, numbers.stop, _CHUNKS_GATHERED * self.tested.chunk_size):
            yield np.concatenate(list(self._accepted(key, span)))

    def _accepted(self, key: np.ndarray, numbers: range) -> Iterator[np.ndarray]:
        def test(span: range) -> list[np.ndarray]:
            return [(np.flatnonzero(self._passes(key, span)) + span.start).astype(np.uint32)]

        chunks = spans(numbers.start, numbers.stop, self.tested.chunk_size)
        if self.passes_all:
            return (np.arange(span.start, span.stop, dtype=np.uint32) for span in chunks)
        return (found for (found,) in self.tested.hosts.map(test, chunks))

    def _passes(self, key: np.ndarray, numbers: range) -> np.ndarray:
        return self.tested.accepts(key, numbers)


class PredicateAcceptance(Acceptance):
    """A user's predicate, on the ancestors of the variables that it read in a trial."""

    passes_all = False

    def __init__(
        self, request: Request, proposal: str, key: np.ndarray, predicate: Callable[[Draws], Any]
    ) -> None:
        if proposal != "prior":
            raise ArgumentError("A predicate on whole draws needs proposal='prior'.")
        net = arguments.require_bayes(request.net, "Rejection from the prior")
        values, _ = planning.prior(net, None).draw(key, range(64), len(net), net.domain.dtype)
        self._predicate, trial = predicate, Draws(net.domain, values.T)
        trial.holds(predicate, (64,))
        super().__init__(request, proposal, trial.variables_read)

    def _passes(self, key: np.ndarray, numbers: range) -> np.ndarray:
        values, _ = self.tested.chunk(key, numbers)
        draws = Draws(self._request.net.domain, values.T, self.tested.variables)
        return draws.holds(self._predicate, (len(numbers),))
