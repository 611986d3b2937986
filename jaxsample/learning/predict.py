"""The likeliest state of one variable, for each row of a table."""

import dataclasses
from typing import Any, Literal, overload

import numpy as np
import pandas as pd

from jaxsample.core.errors import ArgumentError
from jaxsample.formats.cases import beside
from jaxsample.learning.cases.query import CaseAnswers, query_cases
from jaxsample.learning.cases.table import Cases, CaseTable
from jaxsample.learning.tables.posterior import LearnedTables
from jaxsample.networks.arguments import MEMORY_BUDGET
from jaxsample.networks.request import Interventions, Request
from jaxsample.results import frames
from jaxsample.results.estimate import warn_unreliable

_MOST_COMPONENTS = 32
_TIE = 1e-12
"""Closer probabilities differ by rounding alone, and the first of their states is taken."""


@overload
def predict(
    key: Any, net: Any, cases: Cases, target: str, *, probability: Literal[False] = ...,
    **options: Any,
) -> pd.Series: ...  # fmt: skip
@overload
def predict(
    key: Any, net: Any, cases: Cases, target: str, *, probability: Literal[True], **options: Any
) -> pd.DataFrame: ...
def predict(  # type: ignore[misc]
    key: Any,
    net: Any,
    cases: Cases,
    target: str,
    *,
    probability: bool = False,
    do: Interventions | None = None,
    tolerance: float = 0.01,
    memory_budget: int = MEMORY_BUDGET,
    max_draws: int | None = None,
) -> pd.Series | pd.DataFrame:
    """The likeliest state of `target` given each row's other cells. Its own column is not read.

    `net` is a network, or what `learn` or `learn_structure` returns. With `probability`, the result
    is a data frame of the cases' other columns, the state, its `probability` and the row's
    `status`. The other options are those of `query_cases`.

    >>> import jax, pandas, jaxsample as js
    >>> cases = pandas.DataFrame({"xray": ["yes", "no"], "dysp": ["yes", None]})
    >>> predict(jax.random.key(0), js.load("asia"), cases, "lung").tolist()
    ['yes', 'no']
    """
    if not isinstance(target, str):
        raise ArgumentError(f"target must name one variable, not {target!r}. See most_probable.")
    is_mixture = isinstance(net, LearnedTables)
    first, *others = net.components(_MOST_COMPONENTS) if is_mixture else [getattr(net, "best", net)]
    table = CaseTable.of(first, cases, do, unread=[target])
    answers = [
        query_cases(
            key, each, dataclasses.replace(table, net=each), target, tolerance=tolerance,
            memory_budget=memory_budget, max_draws=max_draws,
        )
        for each in (table.net, *(Request.of(other, do=do).net for other in others))
    ]  # fmt: skip
    marginals, domain = _mixed(answers), table.net.domain
    highest = marginals.max(axis=1)
    codes = np.where(np.isnan(highest), -1, (marginals >= highest[:, None] - _TIE).argmax(axis=1))
    states = frames.state_index(domain.states[domain.index(target)])
    likeliest = pd.Series(pd.Categorical.from_codes(codes, states), table.index, name=target)
    if probability:
        extra = {"probability": highest, **answers[0].outcomes.columns()}
        named = {name + "_" * (name == target): column for name, column in extra.items()}
        return beside(table.others, likeliest.to_frame().assign(**named))
    if len(failed := table.index[codes < 0]):
        warn_unreliable(
            f"{len(failed):,} of {len(table):,} rows have no prediction, first of all row "
            f"{failed[0]}. With probability=True, the column status says why."
        )
    return likeliest


def _mixed(answers: list[CaseAnswers]) -> np.ndarray:
    """For each row, every network counts in proportion to its P(cells)."""
    if len(answers) == 1:
        return answers[0].probabilities
    logs = np.array([each.outcomes.log_totals for each in answers])
    with np.errstate(invalid="ignore"):  # an impossible row has no marginals
        shares = np.exp(logs - logs.max(axis=0))
        total = sum(s[:, None] * a.probabilities for s, a in zip(shares, answers, strict=True))
        return total / shares.sum(axis=0)[:, None]
