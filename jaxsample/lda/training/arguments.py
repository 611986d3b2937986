"""Check the arguments of a fit, and resolve its defaults."""

from typing import Any, get_args

import numpy as np
from jaxtyping import Float64
from scipy.sparse import csr_array

from jaxsample.core.bits import NUM_COUNTERS
from jaxsample.core.checks import require_array, require_choice, require_count, require_memory
from jaxsample.core.errors import ArgumentError
from jaxsample.lda.sampler.collapsed import PRIOR_RANGE
from jaxsample.lda.sampler.tables import TopicGroups
from jaxsample.lda.training.state import Sampler, Settings
from jaxsample.runtime.workers import num_cores

MOST_SWEEPS = NUM_COUNTERS - 1
MOST_TOKENS_FOR_EXACT = 50_000
"""Up to this size the exact sampler is chosen: 200 of its sweeps take about a second."""

_BYTES_PER_TOKEN = 24


def choose_settings(
    num_tokens: int,
    num_topics: int,
    num_sweeps: int,
    *,
    sampler: Any,
    warm_up: int | None,
    burn_in: int | None,
    thin: int | None,
    trace_every: int | None,
    learn_priors: bool,
) -> Settings:
    if num_tokens == 0:
        raise ArgumentError("The corpus is empty: none of its documents has a token.")
    num_topics = require_count("num_topics", num_topics, least=1)
    num_sweeps = require_count("num_sweeps", num_sweeps, least=1, most=MOST_SWEEPS)
    require_choice("sampler", sampler, ("auto", *get_args(Sampler)))
    if not isinstance(learn_priors, bool | np.bool_):
        raise ArgumentError(f"learn_priors must be True or False, not {learn_priors!r}.")
    if sampler == "auto":
        sampler = "exact" if num_tokens <= MOST_TOKENS_FOR_EXACT else "stepped"

    def optional(name: str, value: int | None, default: int, least: int) -> int:
        return default if value is None else require_count(name, value, least=least)

    burn_in = None if burn_in is None else require_count("burn_in", burn_in)
    warm_up = optional(
        "warm_up", warm_up, min(num_sweeps * 3 // 4, num_sweeps if burn_in is None else burn_in), 0
    )
    burn_in = optional("burn_in", burn_in, max(warm_up, num_sweeps // 2), 0)
    for name, value in (("warm_up", warm_up), ("burn_in", burn_in)):
        if value >= num_sweeps:
            raise ArgumentError(
                f"{name} is {value}, which leaves none of the {num_sweeps} sweeps to keep. "
                "Lower it, or raise num_sweeps."
            )
    if burn_in < warm_up:
        raise ArgumentError(
            f"burn_in is {burn_in}, but sweeps cannot be kept during the warm-up of {warm_up}."
        )
    return Settings(
        num_topics=num_topics,
        sampler=sampler,
        num_sweeps=num_sweeps,
        warm_up=warm_up,
        burn_in=burn_in,
        thin=optional("thin", thin, min(10, max(1, (num_sweeps - burn_in) // 5)), 1),
        trace_every=optional("trace_every", trace_every, min(10, max(1, num_sweeps // 5)), 1),
        learn_priors=bool(learn_priors),
    )


def require_prior(name: str, value: Any, size: int | None = None) -> Float64[np.ndarray, "..."]:
    """`value` as one number, or, if `size` is given, as that many."""
    wanted = "a positive number" + (f", or {size:,} of them, one a topic" if size else "")
    prior = require_array(name, value, wanted)
    if prior.dtype.kind not in "iuf" or prior.shape not in ((), (size,)):
        got = f"an array of shape {prior.shape}" if prior.ndim else repr(value)
        raise ArgumentError(f"{name} must be {wanted}, not {got}.")
    low, high = PRIOR_RANGE
    prior = prior.astype(np.float64)
    outside = prior[~((prior >= low) & (prior <= high))]
    if outside.size:
        raise ArgumentError(
            f"{name} must be positive, between {low:g} and {high:g}, not {outside[0]:g}."
        )
    return prior if size is None else np.broadcast_to(prior, size).copy()


def require_room(counts: csr_array, settings: Settings, num_chains: int) -> None:
    """Refuse a model that would not fit in memory, before anything is allocated."""
    num_documents, num_words = counts.shape
    num_tokens, width = int(counts.data.sum()), TopicGroups(settings.num_topics).width
    # Each chain keeps its counts and their sums. A running one has three more tables at most.
    num_running = 1 if settings.sampler == "stepped" else min(num_chains, num_cores())
    num_tables = 2 * num_chains + num_running * (12 if settings.sampler == "full" else 3)
    require_memory(
        4 * num_tables * (num_documents + num_words) * width
        + (_BYTES_PER_TOKEN + 4 * (num_chains + num_running - 2)) * num_tokens,
        f"A model of {settings.num_topics:,} topics over {num_documents:,} documents, "
        f"{num_words:,} words and {num_tokens:,} tokens",
        "Use fewer topics or chains, or a smaller vocabulary.",
    )
