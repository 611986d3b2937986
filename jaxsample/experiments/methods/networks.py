"""Samplers, queries and searches on a model."""

import math
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field, StrictBool, model_validator

import jaxsample as js
from jaxsample.core.archive import fingerprint
from jaxsample.core.bits import key_from_seed
from jaxsample.core.errors import ArgumentError, TooLargeError
from jaxsample.experiments.methods.base import Method, rounded
from jaxsample.experiments.schema import Count, Measures, Share, Size, one_of
from jaxsample.models.network import Network
from jaxsample.networks import arguments
from jaxsample.networks.arguments import METHODS, NUM_CHAINS, PROPOSALS, UPDATES
from jaxsample.networks.request import Request


class GivenEvidence(Method):
    evidence: dict[str, Any] | None = None
    do: dict[str, Any] | None = None

    def check(self, net: Network) -> None:
        Request.of(net, self.evidence, self.do)


class Estimating(GivenEvidence):
    """A method whose marginals are compared with the exact ones."""

    score: StrictBool = Field(True, exclude=True)

    def scorer(self, net: Network) -> Callable[[Any], Measures]:
        exact = self._exact_answer(net) if self.score else None

        def scores(result: Any) -> Measures:
            found = self._counts(result) | ({"reliable": result.verdict.ok} if self.score else {})
            if exact:
                gaps = (result.marginal(name) - exact.marginal(name) for name in exact.variables)
                found["error"] = max((float(gap.abs().max()) for gap in gaps), default=0.0)
                if isinstance(net, js.BayesNet):
                    found["evidence_probability"] = math.exp(exact.log_evidence or 0.0)
            return found

        return scores

    def _counts(self, result: Any) -> Measures:
        return {"total_draws": len(result)}

    def _exact_answer(self, net: Network) -> "js.Answer | None":
        try:
            return js.query(
                key_from_seed(0), net, evidence=self.evidence, do=self.do, method="exact"
            )
        except TooLargeError:
            return None


class NetworkSampler(Estimating):
    num_draws: Size | None = None
    total_draws: Size | None = Field(None, exclude=True)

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

    def num_values(self, draws: "js.Samples") -> int:
        return self._num_sweeps(draws) * (len(draws.domain) - len(draws.observed))

    def _num_sweeps(self, draws: "js.Samples") -> int:
        return len(draws)


class Forward(NetworkSampler):
    calls = "forward"

    def check(self, net: Network) -> None:
        arguments.require_no_evidence(self.evidence)
        arguments.require_bayes(net, "Forward sampling")
        super().check(net)


class Importance(NetworkSampler):
    calls = "importance"

    proposal: Annotated[str, one_of(PROPOSALS)] | None = None
    memory_budget: Size | None = None


class Rejection(Importance):
    calls = "rejection"

    estimator: Annotated[str, one_of(("fraction", "ratio"))] | None = None
    max_draws: Size | None = None

    def _counts(self, result: Any) -> Measures:
        return super()._counts(result) | {"tries_per_draw": 1 / result.acceptance_rate}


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


class Tempered(NetworkSampler):
    calls = "sample"
    always: ClassVar = {"method": "tempering", "allow_partial": True}

    max_draws: Size | None = None
    memory_budget: Size | None = None


class Query(Estimating):
    calls = "query"
    always: ClassVar = {"allow_partial": True}

    query_method: Annotated[str, one_of(METHODS)] | None = Field(None, serialization_alias="method")
    tolerance: Share | None = None
    max_draws: Size | None = None
    memory_budget: Size | None = None

    def digest(self, answer: "js.Answer") -> str:
        return fingerprint(rounded(answer.probabilities))

    def _counts(self, result: Any) -> Measures:
        totals = ("log_evidence", "log_evidence_stderr") if self.score else ()
        return {"total_draws": result.num_draws} | {name: getattr(result, name) for name in totals}


class Anneal(GivenEvidence):
    calls = "anneal"

    num_chains: Size | None = None
    num_sweeps: Size | None = None

    def num_values(self, found: "js.Annealed") -> int:
        return found.values.size * len(found.betas)

    def scorer(self, net: Network) -> Callable[["js.Annealed"], Measures]:
        return lambda found: {
            "best_log_weight": found.log_weight,
            "mean_log_weight": float(found.log_weights.mean(where=found.log_weights > -np.inf)),
        }


class MostProbable(GivenEvidence):
    calls = "most_probable"

    memory_budget: Size | None = None

    def scorer(self, net: Network) -> Callable[["js.Explanation"], Measures]:
        return lambda best: {"best_log_weight": best.log_weight, "gap": best.gap}
