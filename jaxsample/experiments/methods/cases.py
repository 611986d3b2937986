"""Methods on a table of cases, which a model draws and then scores them against."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
from pydantic import Field

import jaxsample as js
from jaxsample.core.archive import fingerprint
from jaxsample.core.bits import Purpose, derive, host_uniforms, key_from_seed
from jaxsample.core.checks import require_between
from jaxsample.core.errors import ArgumentError
from jaxsample.experiments.methods.base import Method, rounded
from jaxsample.experiments.schema import Count, Measures, Positive, Size, checked_by
from jaxsample.networks.arguments import require_bayes


def _share_or_none(name: str, share: Any) -> float:
    return 0.0 if share == 0 else require_between(name, share, high=1)


class OnCases(Method):
    num_cases: Size | None = Field(None, exclude=True)
    missing: Annotated[float, checked_by(_share_or_none)] = Field(0.0, exclude=True)

    def check(self, net: "js.BayesNet") -> None:
        require_bayes(net, "Drawing cases")
        if not self.num_cases:
            raise ArgumentError("To draw its cases, this method needs the setting num_cases.")

    def _complete_cases(self, net: "js.BayesNet") -> pd.DataFrame:
        """The same for every seed, and more cases begin with the fewer."""
        return js.forward(key_from_seed(0), net, self.num_cases or 0).to_pandas()

    def _cases(self, net: "js.BayesNet") -> pd.DataFrame:
        cases = self._complete_cases(net)
        if not self.missing:
            return cases
        chances = host_uniforms(derive(key_from_seed(0), Purpose.GENERATE), 0, cases.shape)
        return cases.mask(chances < self.missing)


class LearnStructure(OnCases):
    calls = "learn_structure"
    takes = "cases", "model"

    max_parents: Count | None = None
    equivalent_sample_size: Positive | None = None
    arc_odds: Positive | None = None
    effort: Positive | None = None

    def check(self, given: "js.BayesNet | Path") -> None:
        if not isinstance(given, Path):
            super().check(given)
        elif self.num_cases or self.missing:
            raise ArgumentError("num_cases and missing are for a model's cases, not a file's.")

    def inputs(self, given: "js.BayesNet | Path") -> tuple[pd.DataFrame | Path]:
        return (given if isinstance(given, Path) else self._cases(given),)

    def digest(self, found: "js.LearnedStructure") -> str:
        return fingerprint(found.posterior.best, rounded(found.posterior.probabilities))

    def scorer(self, given: "js.BayesNet | Path") -> Callable[["js.LearnedStructure"], Measures]:
        def scores(found: "js.LearnedStructure") -> Measures:
            measures = {"reliable": found.verdict.ok, "graph_score": found.score}
            if not isinstance(given, Path):
                measures["wrong_edges"] = len(_edges(given) ^ _edges(found.best))
            return measures

        return scores


class Predict(OnCases):
    calls = "predict"

    target: str
    max_draws: Size | None = None
    memory_budget: Size | None = None

    def check(self, net: "js.BayesNet") -> None:
        super().check(net)
        net.domain.index(self.target)

    def inputs(self, net: "js.BayesNet") -> tuple["js.BayesNet", pd.DataFrame]:
        return net, self._cases(net)

    def digest(self, likeliest: pd.Series) -> str:
        return fingerprint(likeliest.cat.codes.astype("int32"))

    def scorer(self, net: "js.BayesNet") -> Callable[[pd.Series], Measures]:
        truth = self._complete_cases(net)[self.target]
        return lambda likeliest: {"accuracy": float((likeliest == truth).mean())}


def _edges(net: "js.BayesNet") -> set[frozenset[str]]:
    """Arcs without their directions, which cases often cannot tell."""
    return {frozenset([parent, child]) for child in net.variables for parent in net.parents(child)}
