"""Checks and defaults that the conveniences share."""

from collections.abc import Iterable, Mapping, Sized
from typing import Any

import numpy as np

from jaxsample.core.bits import NUM_COUNTERS
from jaxsample.core.checks import require_count, require_memory
from jaxsample.core.errors import ArgumentError
from jaxsample.models.bayes import BayesNet
from jaxsample.models.network import Network, require_network

METHODS = ("auto", "exact", "forward", "rejection", "importance", "gibbs", "tempering")
PROPOSALS = ("auto", "exact", "prior")
UPDATES = ("auto", "single-site")
NUM_CHAINS = 64
MEMORY_BUDGET = 3 * 2**30
"""The default cap, in bytes, on the tables that elimination, proposals and Gibbs blocks build."""
MOST_STORED_VALUES = 2**30
"""The cap on the values of draws that a method holds for its own ends."""

_DEFAULT_WORK = 3 * 10**10
"""The table lookups that a search or a query may spend by default."""


def require_bayes(net: Any, what: str) -> BayesNet:
    require_network(net, what)
    if not isinstance(net, BayesNet):
        raise ArgumentError(
            f"{what} needs a Bayesian network. For a Markov network, use importance with its "
            "default proposal, gibbs, sample or query."
        )
    return net


def require_no_evidence(evidence: object) -> None:
    if evidence is not None and (not isinstance(evidence, Sized) or len(evidence)):
        raise ArgumentError(
            "Forward sampling takes no evidence. Use rejection, importance or gibbs, or leave the "
            "method to sample or query. To intervene rather than observe, use do."
        )


def require_draws(net: Network, num_draws: Any, *, copies: int = 1, least: int = 1) -> int:
    """A count of draws, if `copies` times so many fit in memory."""
    require_network(net)
    advice = "Ask for fewer, or use query, which stores none."
    return require_room(len(net), net.domain.dtype.itemsize, num_draws, advice, copies, least)


def require_room(
    width: int, itemsize: int, num_draws: Any, advice: str, copies: int = 1, least: int = 1
) -> int:
    """The same for draws of `width` values, each of `itemsize` bytes."""
    count = require_count("The number of draws", num_draws, least=least)
    what = f"{count * copies:,} draws of {width:,} variables"
    require_memory(count * copies * (width * itemsize + 8), what, advice)
    return require_count("The number of draws", count, most=NUM_COUNTERS)


def targets(net: Network, names: str | Iterable[str]) -> list[int]:
    if isinstance(names, Mapping):  # its states would be dropped, and the prior given
        raise ArgumentError("Targets are names of variables. Pass observations as evidence=.")
    if not (indices := net.domain.indices(names)):
        raise ArgumentError("Name at least one target, or pass None for all the variables.")
    return indices


def budget_in_bytes(memory_budget: Any) -> int:
    return require_count("memory_budget", memory_budget, least=1)


def draw_budget(max_draws: Any, work: float, at_least: int = 2**17) -> int:
    """The most draws to spend, where each takes `work` table lookups."""
    if max_draws is None:
        return int(np.clip(_DEFAULT_WORK / max(work, 1), at_least, NUM_COUNTERS))
    return require_count("max_draws", max_draws, least=1, most=NUM_COUNTERS)
