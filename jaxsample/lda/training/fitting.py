"""Fit a topic model to a corpus, or carry on with one."""

import dataclasses
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
from jax.sharding import Mesh

from jaxsample.core.bits import host_key
from jaxsample.core.checks import require_count
from jaxsample.core.files import PathLike
from jaxsample.lda.corpus.documents import Corpus, require_corpus
from jaxsample.lda.model.topic_model import TopicModel, require_model
from jaxsample.lda.training.arguments import (
    MOST_SWEEPS,
    choose_settings,
    require_prior,
    require_room,
)
from jaxsample.lda.training.running import advance
from jaxsample.lda.training.seeds import SEED_STRENGTH, seed_topics
from jaxsample.lda.training.state import Chain, FitState, Sampler
from jaxsample.runtime.checkpoints import CHECKPOINT_SECONDS
from jaxsample.runtime.devices import using


def fit(
    key: Any,
    corpus: Corpus,
    num_topics: int,
    num_sweeps: int = 200,
    *,
    alpha: float | Sequence[float] | np.ndarray = 0.1,
    beta: float = 0.01,
    learn_priors: bool = True,
    seeds: Mapping[str, Iterable[Hashable]] | None = None,
    seed_strength: float = SEED_STRENGTH,
    sampler: Literal["auto"] | Sampler = "auto",
    num_chains: int = 1,
    warm_up: int | None = None,
    burn_in: int | None = None,
    thin: int | None = None,
    trace_every: int | None = None,
    stop_after: int | None = None,
    mesh: Mesh | None = None,
    checkpoint: PathLike | None = None,
    checkpoint_seconds: float = CHECKPOINT_SECONDS,
) -> TopicModel:
    """Fit latent Dirichlet allocation by Gibbs sampling, on all cores or on the GPU.

    With a collapsed sampler the same key gives the same assignments on any hardware.

    Args:
        key: A JAX random key.
        corpus: The documents.
        num_topics: K.
        num_sweeps: How many times each token is redrawn, warm-up and burn-in included.
        alpha: The prior count of each topic in a document, not the sum over topics. One number,
            or one for each topic. It is only a starting value, unless `learn_priors` is False.
        beta: The prior count of each word in a topic, and likewise a starting value.
        learn_priors: Start from `alpha` and `beta`, and move them towards the maximum of the
            collapsed likelihood every ten sweeps after the warm-up. False keeps them fixed.
        seeds: Names for the first topics, in order, each with keywords that draw it towards a
            theme. The other topics are free. A word that the corpus lacks gives a warning.
        seed_strength: The sampler sees this many more tokens of a seed word in its topic for each
            one in the corpus. No count, estimate or score includes them.
        sampler: "exact" is the textbook collapsed sampler. "stepped" redraws up to 1/32 of the
            tokens at once, which is a close approximation and far faster. "full" also draws the
            proportions and the topics. "auto" is "exact" up to 50,000 tokens, and then "stepped".
        num_chains: Independent chains. The model's estimates come from the first.
        warm_up: The first sweeps, during which beta is held above its target. That finds
            better topics sooner. The default is three quarters of the run; 0 turns it off.
        burn_in: The sweeps before any is kept for the estimates. The default is the warm-up or
            half of the run, whichever is longer.
        thin: Keep every `thin`-th sweep after the burn-in. The default is 10, less in short runs.
        trace_every: Record the log joint every so many sweeps, with a default like that of `thin`.
        stop_after: Return after this many of the sweeps. `resume` runs the rest.
        mesh: The devices that share the documents of a stepped chain. The default is all local.
        checkpoint: A file to which the run is saved every `checkpoint_seconds` and at its end.
            The same call then goes on from there, on any devices, with the same result.
    """
    require_corpus(corpus)
    settings = choose_settings(
        corpus.num_tokens,
        num_topics,
        num_sweeps,
        sampler=sampler,
        warm_up=warm_up,
        burn_in=burn_in,
        thin=thin,
        trace_every=trace_every,
        learn_priors=learn_priors,
    )
    seeded = seed_topics({} if seeds is None else seeds, seed_strength, corpus, settings.num_topics)
    num_chains, last = require_count("num_chains", num_chains, least=1), settings.num_sweeps
    if stop_after is not None:
        last = min(last, require_count("stop_after", stop_after, least=1))
    require_room(corpus.counts, settings, num_chains)
    alphas = require_prior("alpha", alpha, settings.num_topics)
    chain = Chain.unstarted(corpus.counts, alphas, float(require_prior("beta", beta)))
    start = FitState(settings, host_key(key), 0, corpus.counts, (chain,) * num_chains, seeded)
    with using(mesh):
        return TopicModel(advance(start, last, checkpoint, checkpoint_seconds), corpus)


def resume(
    model: TopicModel,
    num_sweeps: int | None = None,
    *,
    mesh: Mesh | None = None,
    checkpoint: PathLike | None = None,
    checkpoint_seconds: float = CHECKPOINT_SECONDS,
) -> TopicModel:
    """Carry on training until `num_sweeps` sweeps are done in all, on the model's own schedule.

    The default finishes the run that `fit` planned. The result is, bit for bit, that of a run
    with the same schedule that never stopped. `model` itself does not change. The options are
    those of `fit`.
    """
    require_model(model)
    state = model.state
    if num_sweeps is None:
        num_sweeps = max(state.sweep, state.settings.num_sweeps)
    name = "num_sweeps, which includes the sweeps already done,"
    last = require_count(name, num_sweeps, least=state.sweep, most=MOST_SWEEPS)
    with using(mesh):
        if last > state.sweep:
            require_room(state.counts, state.settings, len(state.chains))
            state = advance(state, last, checkpoint, checkpoint_seconds)
    return dataclasses.replace(model, state=state)
