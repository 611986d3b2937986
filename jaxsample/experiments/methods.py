"""The methods that an experiment can name: their settings, their call, and what is measured.

To add one, write its class and enter it in `METHODS`.
"""

import math
import operator
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from jax.sharding import Mesh
from pydantic import Field, StrictBool, model_validator

import jaxsample as js
from jaxsample.core.archive import fingerprint
from jaxsample.core.bits import key_from_seed
from jaxsample.core.checks import require_between, require_count
from jaxsample.core.errors import ArgumentError, TooLargeError
from jaxsample.experiments.schema import Count, Measures, Positive, Size, Table, checked_by, one_of
from jaxsample.models.evidence import parse_evidence
from jaxsample.models.network import Network
from jaxsample.networks import arguments
from jaxsample.networks.arguments import NUM_CHAINS, PROPOSALS, UPDATES

_Devices = Annotated[int, checked_by(require_count, least=1, most=64)]
_Share = Annotated[float, checked_by(require_between, high=1)]


class Method(Table):
    calls: ClassVar[str]
    """The public function that is timed, as `f(key, input, mesh=mesh, **arguments)`."""
    takes: ClassVar[str] = "model"
    """The setting that names its input."""

    devices: _Devices | None = Field(None, exclude=True)

    def check(self, given: Any) -> None:
        """Refuse settings that do not fit the input. This comes before any cell runs."""

    def bind(self, given: Any, mesh: Mesh) -> Callable[[int], Any]:
        """The call on this input, from a seed to a result."""
        function = operator.attrgetter(self.calls)(js)
        return lambda seed: function(key_from_seed(seed), given, mesh=mesh, **self.arguments)

    def digest(self, result: Any) -> str:
        return fingerprint(np.moveaxis(result.values, 0, -1))  # as they lie in memory: no copy

    def num_values(self, result: Any) -> int:
        """How many values of variables, or topics of tokens, were drawn, whether kept or not."""
        raise NotImplementedError

    def scorer(self, given: Any) -> Callable[[Any], Measures]:
        """From a result to the measures of its quality."""
        return lambda _: {}


class NetworkSampler(Method):
    num_draws: Size | None = None
    total_draws: Size | None = Field(None, exclude=True)
    evidence: dict[str, Any] | None = None
    score: StrictBool = Field(True, exclude=True)

    @model_validator(mode="after")
    def _share_total_draws(self) -> Self:
        if self.total_draws:
            each = -(-self.total_draws // self._num_chains())
            if self.num_draws not in (None, each):
                raise ArgumentError("Set num_draws or total_draws, not both.")
            self.num_draws = each
        if not self.num_draws:
            raise ArgumentError("This method needs the setting num_draws, or total_draws.")
        return self

    def _num_chains(self) -> int:
        return 1

    def check(self, net: Network) -> None:
        parse_evidence(net.domain, self.evidence)

    def num_values(self, draws: "js.Samples") -> int:
        return self._num_sweeps(draws) * (len(draws.domain) - len(draws.observed))

    def _num_sweeps(self, draws: "js.Samples") -> int:
        return len(draws)

    def scorer(self, net: Network) -> Callable[["js.Samples"], Measures]:
        exact = self._exact_answer(net) if self.score else None

        def scores(draws: "js.Samples") -> Measures:
            found = self._counts(draws) | ({"reliable": draws.verdict.ok} if self.score else {})
            if exact:
                gaps = (draws.marginal(name) - exact.marginal(name) for name in exact.variables)
                found["error"] = max((float(gap.abs().max()) for gap in gaps), default=0.0)
                if isinstance(net, js.BayesNet):
                    found["evidence_probability"] = math.exp(exact.log_evidence or 0.0)
            return found

        return scores

    def _counts(self, draws: Any) -> Measures:
        return {"total_draws": len(draws)}

    def _exact_answer(self, net: Network) -> "js.Answer | None":
        try:
            return js.query(key_from_seed(0), net, evidence=self.evidence, method="exact")
        except TooLargeError:
            return None


class Forward(NetworkSampler):
    calls = "forward"

    def check(self, net: Network) -> None:
        arguments.require_no_evidence(self.evidence)
        arguments.require_bayes(net, "Forward sampling")


class Importance(NetworkSampler):
    calls = "importance"

    proposal: Annotated[str, one_of(PROPOSALS)] | None = None
    memory_budget: Size | None = None


class Rejection(Importance):
    calls = "rejection"

    estimator: Annotated[str, one_of(("fraction", "ratio"))] | None = None
    max_draws: Size | None = None

    def _counts(self, draws: Any) -> Measures:
        return super()._counts(draws) | {"tries_per_draw": 1 / draws.acceptance_rate}


class Gibbs(NetworkSampler):
    calls = "gibbs"

    num_chains: Size = NUM_CHAINS
    burn_in: Count = 500
    thin: Size = 1
    updates: Annotated[str, one_of(UPDATES)] | None = None
    memory_budget: Size | None = None

    def _num_chains(self) -> int:
        return self.num_chains

    def _num_sweeps(self, draws: "js.Samples") -> int:
        return len(draws) * self.thin + self.num_chains * self.burn_in


class Tempering(NetworkSampler):
    calls = "sample"

    max_draws: Size | None = None
    memory_budget: Size | None = None

    def bind(self, net: Network, mesh: Mesh) -> Callable[[int], Any]:
        return lambda seed: js.sample(
            key_from_seed(seed), net, method="tempering", allow_partial=True, mesh=mesh,
            **self.arguments,
        )  # fmt: skip


class Anneal(Method):
    calls = "anneal"

    num_chains: Size | None = None
    num_sweeps: Size | None = None
    evidence: dict[str, Any] | None = None

    def check(self, net: Network) -> None:
        parse_evidence(net.domain, self.evidence)

    def num_values(self, found: "js.Annealed") -> int:
        return found.values.size * len(found.betas)

    def scorer(self, net: Network) -> Callable[["js.Annealed"], Measures]:
        return lambda found: {
            "best_log_weight": found.log_weight,
            "mean_log_weight": float(found.log_weights.mean(where=found.log_weights > -np.inf)),
        }


class Lda(Method):
    calls = "lda.fit"
    takes = "corpus"

    num_topics: Size
    num_sweeps: Size | None = None
    num_chains: Size | None = None
    alpha: Positive | None = None
    beta: Positive | None = None
    learn_priors: StrictBool | None = None
    sampler: Annotated[str, one_of(("auto", "exact", "stepped", "full"))] | None = None
    warm_up: Count | None = None
    burn_in: Count | None = None
    thin: Size | None = None
    held_out: _Share | None = Field(None, exclude=True)

    def bind(self, corpus: "js.lda.Corpus", mesh: Mesh) -> Callable[[int], Any]:
        return super().bind(self._split(corpus)[0] if self.held_out else corpus, mesh)

    def digest(self, model: "js.lda.TopicModel") -> str:
        chains = map(model.chain, range(len(model.state.chains)))
        return fingerprint(*(t for c in chains for t in (c.topic_word_counts, c.doc_topic_counts)))

    def num_values(self, model: "js.lda.TopicModel") -> int:
        return int(model.state.counts.sum()) * model.state.sweep * len(model.state.chains)

    def scorer(self, corpus: "js.lda.Corpus") -> Callable[["js.lda.TopicModel"], Measures]:
        from jaxsample.lda.model.evaluation import perplexity_of

        if not self.held_out:
            return super().scorer(corpus)
        unseen = self._split(corpus)[1].counts
        return lambda fit: {"perplexity": perplexity_of(fit.doc_topic, fit.topic_word, unseen)}

    def _split(self, corpus: "js.lda.Corpus") -> tuple["js.lda.Corpus", "js.lda.Corpus"]:
        """The same tokens are held out for every seed."""
        return js.lda.split_tokens(key_from_seed(0), corpus, self.held_out or 0)


METHODS: dict[str, type[Method]] = {
    "forward": Forward,
    "rejection": Rejection,
    "importance": Importance,
    "gibbs": Gibbs,
    "tempering": Tempering,
    "anneal": Anneal,
    "lda": Lda,
}
