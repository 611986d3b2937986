"""Unweighted posterior draws by whichever method suits the model, at once or in chunks."""

import contextlib
import dataclasses
import itertools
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
from jaxsample.networks.arguments import MEMORY_BUDGET, METHODS, MOST_STORED_VALUES, NUM_CHAINS
from jaxsample.networks.choose import Choice
from jaxsample.networks.gibbs.running import GibbsChains, chain_layout
from jaxsample.networks.independent import planning, samplers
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
    return Sampler(key, request, method, max_draws, allow_partial, mesh).draws(num_draws)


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
    sampler = Sampler(key, request, method, max_draws, allow_partial, mesh)
    return sampler.chunks(num_draws, chunk_size)


@dataclasses.dataclass
class Sampler:
    """`sample` and `stream` for a request."""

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

    def draws(self, num_draws: Any) -> Samples:
        key, request, domain = self.key, self.request, self.request.net.domain
        if not (count := arguments.require_draws(request.net, num_draws, least=0)):
            return Samples(domain, np.empty((0, len(domain)), domain.dtype), frozenset())
        with using(self.mesh):
            choice, draws = self._settle(count, count)
            if choice.method == "forward":
                [draws] = self._independent_chunks(choice, count, count)
            elif draws is None:
                test = Acceptance(request, choice.proposal)
                draws = samplers.accepted(key, request, test, count, self.max_draws)
        return dataclasses.replace(draws, method=choice.method)

    def chunks(self, num_draws: Any, chunk_size: int | None) -> Iterator[Samples]:
        net = self.request.net
        count = require_count("The number of draws", num_draws, most=NUM_COUNTERS)
        usual = max(1, _BYTES_PER_CHUNK // (len(net) * net.domain.dtype.itemsize + _BYTES_PER_DRAW))
        size = usual if chunk_size is None else require_count("chunk_size", chunk_size, least=1)
        if not arguments.require_draws(net, min(count, size), least=0):
            return iter(())
        run_size = min(count, max(usual, _FEWEST_DRAWS_DIAGNOSED * NUM_CHAINS))
        with using(self.mesh):
            choice, first = self._settle(count, run_size)
            if first is None:
                chunks = self._independent_chunks(choice, count, size)
            else:
                later = self._later_runs(choice.method, count, run_size)
                runs = itertools.chain(iter([first]), later)
                chunks = (run.part(span) for run in runs for span in spans(0, len(run), size))
        return (dataclasses.replace(chunk, method=choice.method) for chunk in chunks)

    def _settle(self, count: int, run_size: int) -> tuple[Choice, Samples | None]:
        """The method for `count` draws and, if they must be diagnosed, its first run."""
        draws = None
        for choice in choose.for_draws(
            self.request, self.method, count, self.max_draws, self._budget
        ):
            if choice.method in ("exact", "forward", "rejection"):
                return choice, None
            if draws is None or choice.method != "tempering":
                draws = self._run(choice.method, self.key, run_size, count, choice.part)
            else:
                self._seen = draws.unpooled.values[:, -1]
                with contextlib.suppress(BudgetError):
                    draws = self._run(choice.method, self.key, run_size, count)
            if draws.verdict:
                break
        assert draws is not None
        return choice, self._trusted(draws)

    def _independent_chunks(self, choice: Choice, count: int, size: int) -> Iterator[Samples]:
        chunks: Iterable[Numbers]
        if choice.method == "forward":
            runner, chunks = planning.for_forward(self.request), spans(0, count, size)
        else:
            test = Acceptance(self.request, choice.proposal)  # which exact draws all pass
            accepted = test.first(self.key, count, self.max_draws)
            runner, chunks = test.whole, _regrouped(accepted, size)
        return (samplers.unweighted(self.key, self.request, runner, chunk) for chunk in chunks)

    def _later_runs(self, method: str, count: int, size: int) -> Iterator[Samples]:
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
    most = min(budget, max(count, MOST_STORED_VALUES // len(request.net)))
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
