"""Fitting a topic model to a corpus."""

from collections.abc import Callable
from typing import Annotated

from pydantic import Field, StrictBool, StrictInt

import jaxsample as js
from jaxsample.core.archive import fingerprint
from jaxsample.core.bits import key_from_seed
from jaxsample.experiments.methods.base import Method
from jaxsample.experiments.schema import Count, Measures, Positive, Share, Size, one_of


class Lda(Method):
    calls = "lda.fit"
    takes = ("corpus",)

    num_topics: Size
    num_sweeps: Size | None = None
    num_chains: Size | None = None
    alpha: Positive | None = None
    beta: Positive | None = None
    learn_priors: StrictBool | None = None
    seed_words: dict[str, list[str | StrictInt]] | None = Field(None, serialization_alias="seeds")
    seed_strength: Positive | None = None
    sampler: Annotated[str, one_of(("auto", "exact", "stepped", "full"))] | None = None
    warm_up: Count | None = None
    burn_in: Count | None = None
    thin: Size | None = None
    held_out: Share | None = Field(None, exclude=True)

    def check(self, corpus: "js.lda.Corpus") -> None:
        from jaxsample.lda.training.seeds import SEED_STRENGTH, seed_topics

        if self.seed_words:
            strength = self.seed_strength or SEED_STRENGTH
            seed_topics(self.seed_words, strength, *self.inputs(corpus), self.num_topics)

    def inputs(self, corpus: "js.lda.Corpus") -> tuple["js.lda.Corpus"]:
        return (self._split(corpus)[0] if self.held_out else corpus,)

    def digest(self, model: "js.lda.TopicModel") -> str:
        chains = map(model.chain, range(len(model.state.chains)))
        return fingerprint(*(t for c in chains for t in (c.topic_word_counts, c.doc_topic_counts)))

    def num_values(self, model: "js.lda.TopicModel") -> int:
        return int(model.state.counts.sum()) * model.state.sweep * len(model.state.chains)

    def scorer(self, corpus: "js.lda.Corpus") -> Callable[["js.lda.TopicModel"], Measures]:
        from jaxsample.lda.model.evaluation import perplexity_of

        unseen = self._split(corpus)[1].counts if self.held_out else None

        def scores(model: "js.lda.TopicModel") -> Measures:
            found = {}
            if unseen is not None:
                found["perplexity"] = perplexity_of(model.doc_topic, model.topic_word, unseen)
            if (self.num_chains or 1) > 1:
                found["agreement"] = float(model.stability()["agreement"].mean())
            return found

        return scores

    def _split(self, corpus: "js.lda.Corpus") -> tuple["js.lda.Corpus", "js.lda.Corpus"]:
        """The same tokens are held out for every seed."""
        return js.lda.split_tokens(key_from_seed(0), corpus, self.held_out or 0)
