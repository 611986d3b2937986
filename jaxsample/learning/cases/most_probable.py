"""The most probable explanation of one case, or of each row of a table."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, overload

from jaxsample.core.bits import host_key
from jaxsample.core.errors import ArgumentError
from jaxsample.core.imports import pd
from jaxsample.models.energy.base import EnergyModel
from jaxsample.models.evidence import Findings
from jaxsample.models.network import Network
from jaxsample.networks import arguments
from jaxsample.networks.arguments import MEMORY_BUDGET
from jaxsample.networks.explain import explain
from jaxsample.networks.request import Request
from jaxsample.results.explanation import Explanation

if TYPE_CHECKING:
    from jaxsample.learning.cases.table import Cases


@overload
def most_probable(
    key: Any, net: Network | EnergyModel, targets: str | Iterable[str] | None = ..., *,
    evidence: Findings | None = ..., do: Mapping[str, Any] | None = ..., memory_budget: int = ...,
) -> Explanation: ...  # fmt: skip
@overload
def most_probable(
    key: Any, net: Network | EnergyModel, targets: str | Iterable[str] | None = ..., *,
    cases: Cases, do: Mapping[str, Any] | None = ..., memory_budget: int = ...,
) -> pd.DataFrame: ...  # fmt: skip
def most_probable(
    key: Any,
    net: Network | EnergyModel,
    targets: str | Iterable[str] | None = None,
    *,
    evidence: Findings | None = None,
    cases: Cases | None = None,
    do: Mapping[str, Any] | None = None,
    memory_budget: int = MEMORY_BUDGET,
) -> Explanation | pd.DataFrame:
    """The likeliest joint state of all the variables, given the evidence.

    It is exact if max-elimination fits in `memory_budget`. Otherwise it is the best state that
    mini-buckets or annealing find, and `gap` bounds how much better any could be. With `targets`
    the other variables are summed out (the marginal MAP), which is exact or a `TooLargeError`.

    With a table of `cases` in place of `evidence`, the result is a data frame of each row's
    states, `log_weight`, `log_bound` and `status`.

    >>> import jax, jaxsample as js
    >>> best = most_probable(jax.random.key(0), js.load("asia"), evidence={"xray": "yes"})
    >>> best.states["lung"], best.method
    ('yes', 'exact')
    """
    key, request = host_key(key), Request.of(net, evidence, do, memory_budget)
    if targets is not None:
        request = request._replace(targets=tuple(arguments.targets(request.net, targets)))
    if cases is None:
        return explain(key, request, evidence)
    if evidence is not None:
        raise ArgumentError("Give either evidence or cases. Shared findings can be a column.")
    from jaxsample.learning.cases.explain import explain_cases  # with pandas, which is slow to load

    return explain_cases(key, request, cases, unread=do or ())
