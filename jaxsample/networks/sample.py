"""Unweighted posterior draws by whichever method suits the model, at once or in chunks."""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from jax.sharding import Mesh

from jaxsample.core.bits import NUM_COUNTERS, Purpose, derive_on_host, host_key
from jaxsample.core.checks import require_choice, require_count
from jaxsample.core.errors import BudgetError, UnreliableAnswerError
from jaxsample.models.evidence import Findings
from jaxsample.models.network import Network
from jaxsample.networks import arguments, choose
from jaxsample.networks.arguments import MEMORY_BUDGET, METHODS, NUM_CHAINS
from jaxsample.networks.gibbs.running import GibbsChains, chain_layout
from jaxsample.networks.independent import planning, samplers, search
from jaxsample.networks.independent.acceptance import Acceptance
from jaxsample.networks.independent.running import Numbers
from jaxsample.networks.request import Interventions, Request
from jaxsample.networks.tempering.sampler import Tempering
from jaxsample.results.estimate import warn_unreliable
from jaxsample.results.samples import Samples
from jaxsample.runtime.devices import using
from jaxsample.runtime.thinning import Thinning
from jaxsample.runtime.workers import spans

_BYTES_PER_CHUNK = 2**25
_BYTES_PER_DRAW = 16
"""Beside its values, for its number and its weight."""
_MOST_STORED_VALUES = 2**30
_FEWEST_DRAWS_DIAGNOSED = 200
_FEWEST_PROPOSED = 2**14
_THIN_GROWTH = 4
_TYPICAL_LOOKUPS = 4
"""For each variable of a draw, in the hard models that run out of budget."""


def sample(
    key: Any,
    net: Network,
    num_draws: int,
    *,
    evidence: Findings | None = None,
    do: Interventions | None = None,
    method: str = "auto",
    memory_budget: int = MEMORY_BUDGET,
    max_draws: int | None = None,
    allow_partial: bool = False,
    mesh: Mesh | None = None,
) -> Samples:
    """Exactly `num_draws` unweighted draws from the posterior, whatever the method.

    `"auto"` gives exact independent draws wherever elimination or rejection can. Otherwise it
    thins Gibbs chains until they pass their diagnostics, and tries tempering if they disagree.
    Draws that fail within `max_draws` raise `UnreliableAnswerError`, unless `allow_partial` is
    set. The result's `method` says which it was.
    """
    key, request = host_key(key), Request.of(net, evidence, do, memory_budget)
    sampler = _Sampler(key, request, method, max_draws, allow_partial, mesh)
    if not (count := arguments.require_draws(request.net, num_draws, least=0)):
        domain = request.net.domain
        return Samples(domain, np.empty((0, len(domain)), domain.dtype), frozenset())
    with using(mesh):
        method, draws = sampler.settle(count, count)
        if method == "forward":
            draws = samplers.unweighted(key, request, planning.for_forward(request), range(count))
        elif draws is None:
            draws = samplers.accepted(key, request, sampler.test(method), count, max_draws)
    return dataclasses.replace(draws, method=method)


def stream(
    key: Any,
    net: Network,
    num_draws: int,
    *,
    evidence: Findings | None = None,
    do: Interventions | None = None,
    method: str = "auto",
    chunk_size: int | None = None,
    memory_budget: int = MEMORY_BUDGET,
    max_draws: int | None = None,
    allow_partial: bool = False,
    mesh: Mesh | None = None,
) -> Iterator[Samples]:
    """`num_draws` unweighted draws in chunks of at most `chunk_size`, in constant memory.

    A chunk takes about 32 MB by default, and its size changes no draw. Independent draws are
    those of `sample`. The other methods must hold their draws to diagnose them, so they
    make a separate run for each 32 MB, of which the first is that of `sample`.

    >>> import jax, jaxsample as js
    >>> [len(chunk) for chunk in stream(jax.random.key(0), js.load("asia"), 250, chunk_size=100)]
    [100, 100, 50]
    """
    key, request = host_key(key), Request.of(net, evidence, do, memory_budget)
    sampler, net = _Sampler(key, request, method, max_draws, allow_partial, mesh), request.net
    count = require_count("The number of draws", num_draws, most=NUM_COUNTERS)
    usual = max(1, _BYTES_PER_CHUNK // (len(net) * net.domain.dtype.itemsize + _BYTES_PER_DRAW))
    size = usual if chunk_size is None else require_count("chunk_size", chunk_size, least=1)
    if not arguments.require_draws(net, min(count, size), least=0):
        return iter(())
    run_size = min(count, max(usual, _FEWEST_DRAWS_DIAGNOSED * NUM_CHAINS))
    with using(mesh):
        method, first = sampler.settle(count, run_size)
        if first is None:
            chunks = sampler.independent_chunks(method, count, size)
        else:
            runs = itertools.chain(iter([first]), sampler.later_runs(method, count, run_size))
            chunks = (run.part(span) for run in runs for span in spans(0, len(run), size))
    return (dataclasses.replace(chunk, method=method) for chunk in chunks)


@dataclasses.dataclass
class _Sampler:
    """The steps that `sample` and `stream` share."""

    key: np.ndarray
    request: Request
    method: str
    max_draws: int | None
    allow_partial: bool
    mesh: Mesh | None

    def __post_init__(self) -> None:
        require_choice("method", self.method, METHODS)
        work = _TYPICAL_LOOKUPS * len(self.request.net.sizes)
        self._budget = arguments.draw_budget(self.max_draws, work)
        self._seen: np.ndarray | None = None  # where chains that disagreed have ended

    def settle(self, count: int, run_size: int) -> tuple[str, Samples | None]:
        """The method for `count` draws and, if they must be diagnosed, its first run."""

        def affordable(proposal: search.Candidate) -> bool:
            return 2 * count <= math.exp(-proposal.gap) * self._budget

        auto = self.method == "auto"
        draws, tempers = None, auto and choose.can_temper(self.max_draws)
        for method in choose.for_draws(self.request, affordable) if auto else [self.method]:
            if method == "exact" and choose.is_prior(self.request):
                return "forward", None
            if method not in ("importance", "gibbs", "tempering"):
                return method, None
            if draws is None or method != "tempering":
                part = choose.FIRST_TRY if tempers and draws is None and method == "gibbs" else 1
                draws = self._run(method, self.key, run_size, count, part)
            elif tempers:
                self._seen = draws.unpooled.values[:, -1]
                with contextlib.suppress(BudgetError):
                    draws = self._run(method, self.key, run_size, count)
            else:
                return "gibbs", self._trusted(draws)
            if draws.verdict:
                break
        assert draws is not None
        return method, self._trusted(draws)

    def test(self, method: str) -> Acceptance:
        """For exact draws, one that all pass."""
        if self.method != "auto":
            named = "exact" if method == "exact" else arguments.usual_rejection(self.request.net)
            return Acceptance(self.request, named)
        best = search.best_proposal(self.request)
        suits = best is not None and (best.exact or method == "rejection")
        return Acceptance(self.request, "auto" if suits else "exact")

    def independent_chunks(self, method: str, count: int, size: int) -> Iterator[Samples]:
        chunks: Iterable[Numbers]
        if method == "forward":
            runner, chunks = planning.for_forward(self.request), spans(0, count, size)
        else:
            test = self.test(method)
            runner, chunks = (
                test.whole,
                _regrouped(test.first(self.key, count, self.max_draws), size),
            )
        return (samplers.unweighted(self.key, self.request, runner, chunk) for chunk in chunks)

    def later_runs(self, method: str, count: int, size: int) -> Iterator[Samples]:
        for number, span in enumerate(spans(size, count, size), start=1):
            key = derive_on_host(self.key, Purpose.REPLICATE, number)
            with using(self.mesh):
                draws = self._run(method, key, len(span), count)
            yield self._trusted(draws)

    def _run(self, method: str, key: np.ndarray, size: int, count: int, part: int = 1) -> Samples:
        """`size` of `count` draws. Runs share out a budget that the caller set."""
        budget = -(-self._budget * size // count) if self.max_draws else self._budget
        if method == "gibbs":
            return _pooled(key, self.request, size, budget // part)
        if method == "importance":
            draws, worth = _weighted(key, self.request, size, budget)
        else:
            tempering = Tempering(key, self.request, self.max_draws and budget, self._seen)
            draws, worth = tempering.particles(size)
        if draws.verdict and worth < size / 2:
            warn_unreliable(
                f"{size:,} rows are worth only {worth:,.0f} independent draws, so many are "
                "repeats or relatives. Raise max_draws or memory_budget, or try another method."
            )
        return draws.resample(key, size)

    def _trusted(self, draws: Samples) -> Samples:
        if draws.verdict or self.allow_partial:
            return draws
        raise UnreliableAnswerError(
            f"The draws cannot be trusted. {draws.verdict} Raise max_draws (now {self._budget:,}) "
            "or memory_budget, or try another method. allow_partial=True returns them as they are.",
            draws,
        )


def _weighted(key: np.ndarray, request: Request, count: int, budget: int) -> tuple[Samples, float]:
    """Weighted draws that are worth at least `count`, if the budget allows; and their worth."""
    most = min(budget, max(count, _MOST_STORED_VALUES // len(request.net)))
    proposed = min(most, max(count, _FEWEST_PROPOSED))
    while True:
        draws = samplers.weighted(
            key, request, "auto", arguments.require_draws(request.net, proposed)
        )
        if (draws.verdict and draws.ess >= count * (1 - 1e-9)) or proposed == most:
            return draws, draws.ess
        proposed = min(most, max(2 * proposed, int(1.2 * proposed * count / draws.ess)))


def _pooled(key: np.ndarray, request: Request, count: int, budget: int) -> Samples:
    """Run chains long enough to diagnose, thinned more until they pass."""
    length, thin = max(_FEWEST_DRAWS_DIAGNOSED, -(-count // NUM_CHAINS)), 1
    arguments.require_draws(request.net, length, copies=NUM_CHAINS)
    layout = chain_layout(request, "auto", NUM_CHAINS)
    while True:
        thinning = Thinning(length, _FEWEST_DRAWS_DIAGNOSED * thin, thin)
        chains = GibbsChains(key, layout).draws(thinning)
        thin *= _THIN_GROWTH
        if chains.verdict or layout.traits.trap or 2 * length * thin * NUM_CHAINS > budget:
            return chains.pooled(count)


def _regrouped(parts: Iterable[np.ndarray], size: int) -> Iterator[np.ndarray]:
    """The same numbers, `size` at a time."""
    held, count = [], 0
    for part in filter(len, parts):
        held.append(part)
        count += len(part)
        if count >= size:
            *full, rest = np.split(np.concatenate(held), range(size, count + 1, size))
            yield from full
            held, count = [rest], len(rest)
    if count:
        yield np.concatenate(held)
