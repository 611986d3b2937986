"""Unweighted posterior draws by whichever method suits the model, at once or in chunks."""

import contextlib
import dataclasses
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, cast

import numpy as np
from jax.sharding import Mesh

from jaxsample.core.bits import NUM_COUNTERS, Purpose, derive, host_key
from jaxsample.core.checks import require_choice, require_count
from jaxsample.core.errors import UnreliableAnswerError, UnreliableWarning
from jaxsample.models.bayes import BayesNet
from jaxsample.models.evidence import Findings, parse_evidence
from jaxsample.models.network import Network, require_network
from jaxsample.networks import arguments
from jaxsample.networks import choose as planning
from jaxsample.networks.arguments import MEMORY_BUDGET, METHODS
from jaxsample.networks.elimination.posterior import Eliminator
from jaxsample.networks.gibbs.api import NUM_CHAINS, gibbs
from jaxsample.networks.independent.api import (
    accepted_numbers,
    forward,
    importance,
    rejection,
    rejection_batches,
)
from jaxsample.networks.independent.running import Batches, Numbers
from jaxsample.networks.problem import Problem
from jaxsample.results.chains import DiscreteChains
from jaxsample.results.samples import Samples
from jaxsample.runtime.devices import using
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
    method: str = "auto",
    memory_budget: int = MEMORY_BUDGET,
    max_draws: int | None = None,
    allow_partial: bool = False,
    mesh: Mesh | None = None,
) -> Samples:
    """Exactly `num_draws` unweighted draws from the posterior, whatever the method.

    `"auto"` gives exact independent draws wherever elimination or rejection can. Otherwise it
    thins Gibbs chains until they pass their diagnostics. Draws that fail them within `max_draws`
    raise `UnreliableAnswerError`, unless `allow_partial` is set. The result's `method` says
    which it was.
    """
    key = host_key(key)
    count = arguments.require_draws(net, num_draws, least=0)
    request = _Request(net, evidence, method, memory_budget, max_draws, allow_partial, mesh)
    if not count:
        return Samples(net.domain, np.empty((0, len(net)), net.domain.dtype), frozenset())
    chosen, proposal = request.choose(count)
    if chosen == "forward":
        draws = forward(key, request.bayes, count, mesh=mesh)
    elif chosen in ("exact", "rejection"):
        draws = rejection(
            key, net, count, proposal=proposal, max_draws=max_draws, **request.options
        )
    else:
        draws = request.diagnosed(key, count, request.budget)
    return dataclasses.replace(draws, method=chosen)


def stream(
    key: Any,
    net: Network,
    num_draws: int,
    *,
    evidence: Findings | None = None,
    method: str = "auto",
    chunk_size: int | None = None,
    memory_budget: int = MEMORY_BUDGET,
    max_draws: int | None = None,
    allow_partial: bool = False,
    mesh: Mesh | None = None,
) -> Iterator[Samples]:
    """`num_draws` unweighted draws in chunks of at most `chunk_size`, in constant memory.

    A chunk takes about 32 MB by default, and its size changes no draw. Independent draws are
    those of `sample`. Gibbs and importance sampling must hold their draws to diagnose them, so
    they make a separate run for each 32 MB, of which the first is that of `sample`.

    >>> import jax, jaxsample as js
    >>> [len(chunk) for chunk in stream(jax.random.key(0), js.load("asia"), 250, chunk_size=100)]
    [100, 100, 50]
    """
    key = host_key(key)
    request = _Request(net, evidence, method, memory_budget, max_draws, allow_partial, mesh)
    count = require_count("The number of draws", num_draws, most=NUM_COUNTERS)
    usual = max(1, _BYTES_PER_CHUNK // (len(net) * net.domain.dtype.itemsize + _BYTES_PER_DRAW))
    size = usual if chunk_size is None else require_count("chunk_size", chunk_size, least=1)
    if not arguments.require_draws(net, min(count, size), least=0):
        return iter(())
    chosen, proposal = request.choose(count)
    if chosen == "forward":
        with using(mesh):
            prior = planning.prior(request.bayes, None)
        chunks = request.numbered(key, prior, spans(0, count, size))
    elif chosen in ("exact", "rejection"):
        with using(mesh):
            findings, test, full = rejection_batches(key, net, evidence, proposal, memory_budget)
        accepted = accepted_numbers(key, net, findings, test, count, max_draws)
        chunks = request.numbered(key, full, _regrouped(accepted, size))
    else:
        runs = request.runs(key, count, max(usual, _FEWEST_DRAWS_DIAGNOSED * NUM_CHAINS))
        chunks = (run.part(span) for run in runs for span in spans(0, len(run), size))
    return (dataclasses.replace(chunk, method=chosen) for chunk in chunks)


class _Request:
    """Checked arguments, and the sampler that they call for."""

    def __init__(
        self,
        net: Network,
        evidence: Findings | None,
        method: str,
        memory_budget: int,
        max_draws: int | None,
        allow_partial: bool,
        mesh: Mesh | None,
    ) -> None:
        require_network(net)
        require_choice("method", method, METHODS)
        self._net, self._method, self._mesh = net, method, mesh
        self._findings = parse_evidence(net.domain, evidence)
        self._memory_budget = arguments.budget_in_bytes(memory_budget)
        self._max_draws, self._allow_partial = max_draws, allow_partial
        self.budget = arguments.draw_budget(max_draws, _TYPICAL_LOOKUPS * len(net.sizes))
        self.options: Mapping[str, Any] = {
            "evidence": evidence,
            "memory_budget": self._memory_budget,
            "mesh": mesh,
        }

    @property
    def bayes(self) -> BayesNet:
        arguments.require_no_evidence(self._findings)
        return arguments.require_bayes(self._net, "Forward sampling")

    def choose(self, count: int) -> tuple[str, str]:
        """The method, and the proposal from which it rejects, if it does."""
        net, findings, method = self._net, self._findings, self._method
        is_bayes = isinstance(net, BayesNet)
        if method not in ("auto", "exact"):
            return method, "prior" if is_bayes else "auto"
        if is_bayes and not findings:
            return "forward", "prior"
        if method == "exact":
            return "exact", "exact"
        with using(self._mesh), contextlib.suppress(planning.OutOfReachError):
            best = planning.best_proposal(net, findings, None, self._memory_budget)
            if best.exact or 2 * count <= best.acceptance_rate * self.budget:
                return "exact" if best.exact else "rejection", "auto"
            if Eliminator(Problem.of(net, findings), self._memory_budget).fits:
                return "exact", "exact"
        return "gibbs", "auto"

    def numbered(
        self, key: np.ndarray, batches: Batches, chunks: Iterable[Numbers]
    ) -> Iterator[Samples]:
        domain, observed = self._net.domain, frozenset(self._findings.observed)
        for numbers in chunks:
            values, _ = batches.draw(key, numbers, len(domain), domain.dtype)
            yield Samples(domain, values.T, observed)

    def runs(self, key: np.ndarray, count: int, size: int) -> Iterator[Samples]:
        """Independent runs of `size` draws. They share out a budget that the caller set."""
        for number, span in enumerate(spans(0, count, size)):
            own_key = np.array(derive(key, Purpose.REPLICATE, np.uint32(number))) if number else key
            share = -(-self.budget * len(span) // count) if self._max_draws else self.budget
            yield self.diagnosed(own_key, len(span), share)

    def diagnosed(self, key: np.ndarray, count: int, budget: int) -> Samples:
        run = _resampled if self._method == "importance" else _pooled
        draws = run(key, self._net, count, budget, self.options)
        if draws.verdict or self._allow_partial:
            return draws
        raise UnreliableAnswerError(
            f"The draws cannot be trusted. {draws.verdict} Raise max_draws (now {self.budget:,}) "
            "or memory_budget, or try another method. allow_partial=True returns them as they are.",
            draws,
        )


def _resampled(
    key: np.ndarray, net: Network, count: int, budget: int, options: Mapping[str, Any]
) -> Samples:
    """Resample from weighted draws that are worth at least as many, if the budget allows."""
    most = min(budget, max(count, _MOST_STORED_VALUES // len(net)))
    proposed = min(most, max(count, _FEWEST_PROPOSED))
    while True:
        draws = importance(key, net, proposed, **options)
        if (draws.verdict and draws.ess >= count * (1 - 1e-9)) or proposed == most:
            if draws.verdict and draws.ess < count / 2:
                warnings.warn(
                    f"{count:,} rows are worth only {draws.ess:,.0f} independent draws, so many "
                    "are repeats. Raise max_draws or memory_budget, or try another method.",
                    UnreliableWarning,
                    stacklevel=4,
                )
            return draws.resample(key, count)
        proposed = min(most, max(2 * proposed, int(1.2 * proposed * count / draws.ess)))


def _pooled(
    key: np.ndarray, net: Network, count: int, budget: int, options: Mapping[str, Any]
) -> Samples:
    """Run chains long enough to diagnose, thinned more until they pass."""
    length, thin = max(_FEWEST_DRAWS_DIAGNOSED, -(-count // NUM_CHAINS)), 1
    while True:
        with warnings.catch_warnings(action="ignore", category=UnreliableWarning):
            burn_in = _FEWEST_DRAWS_DIAGNOSED * thin
            chains = gibbs(key, net, length, burn_in=burn_in, thin=thin, **options)
        thin *= _THIN_GROWTH
        trap = cast(DiscreteChains, chains.estimator).sweeping.trap
        if chains.verdict or trap or 2 * length * thin * NUM_CHAINS > budget:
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
