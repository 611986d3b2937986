"""Which graphs are considered: required and forbidden arcs, tiers, and a limit on parents."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int
from scipy.sparse import csr_array
from scipy.sparse.csgraph import shortest_path

from jaxsample.core.checks import require_count
from jaxsample.core.errors import ArgumentError, ModelError
from jaxsample.learning.coding import arc_rows
from jaxsample.learning.structure.counting import MOST_MEMBERS
from jaxsample.models.graphs import topological_depths
from jaxsample.models.variables import Variables

Arcs: TypeAlias = Iterable[tuple[str, str]] | pd.DataFrame
Tiers: TypeAlias = Iterable[str | Iterable[str]]


class Constraints(NamedTuple):
    allowed: Bool[np.ndarray, "parent child"]
    required: Bool[np.ndarray, "parent child"]
    max_parents: int
    depths: Int[np.ndarray, " variable"]
    """In the graph of the required arcs."""

    @classmethod
    def parse(
        cls, domain: Variables, required: Arcs, forbidden: Arcs, tiers: Tiers, max_parents: int
    ) -> Self:
        names = domain.names
        max_parents = require_count("max_parents", max_parents, most=MOST_MEMBERS)
        needed = _matrix(domain, "required", required)
        parents, children = np.nonzero(needed)
        try:
            depths = topological_depths(parents, children, len(names), names)
        except ModelError as error:
            raise ArgumentError(f"The required arcs cannot all hold. {error}") from None
        bans = {
            "is forbidden": _matrix(domain, "forbidden", forbidden),
            "leads back to an earlier tier": _backwards(domain, tiers),
        }
        for reason, banned in bans.items():
            if (needed & banned).any():
                parent, child = np.argwhere(needed & banned)[0]
                raise ArgumentError(
                    f"The arc {names[parent]!r} -> {names[child]!r} is required, but {reason}."
                )
        if (counts := needed.sum(axis=0)).max() > max_parents:
            raise ArgumentError(
                f"{names[counts.argmax()]!r} has {counts.max()} required parents, "
                f"but max_parents is {max_parents}."
            )
        banned = np.logical_or.reduce([*bans.values(), reachable(needed).T]) | (
            counts == max_parents
        )
        return cls(~banned | needed, needed, max_parents, depths)

    def without(self, variables: Bool[np.ndarray, " variable"]) -> Self:
        """With no arc to or from these variables, unless it is required."""
        return self._replace(
            allowed=self.allowed & np.outer(~variables, ~variables) | self.required
        )


def reachable(graph: Bool[np.ndarray, "parent child"]) -> Bool[np.ndarray, "source target"]:
    """Each variable reaches itself and its descendants."""
    return np.isfinite(shortest_path(csr_array(graph), unweighted=True))


def _matrix(domain: Variables, name: str, arcs: Any) -> Bool[np.ndarray, "parent child"]:
    matrix = np.zeros((len(domain), len(domain)), bool)
    for arc in _listed(name, arc_rows(arcs)):
        if not isinstance(arc, tuple | list | np.ndarray) or len(arc) != 2:
            raise ArgumentError(f"{name} must be a list of (parent, child), but holds {arc!r}.")
        matrix[domain.index(arc[0]), domain.index(arc[1])] = True
    return matrix


def _backwards(domain: Variables, tiers: Tiers) -> Bool[np.ndarray, "parent child"]:
    ranks = np.full(len(domain), np.nan)  # a variable in no tier is neither early nor late
    for rank, tier in enumerate(_listed("tiers", tiers)):
        for variable in domain.indices(tier):
            if not np.isnan(ranks[variable]):
                raise ArgumentError(f"{domain.names[variable]!r} is in two tiers.")
            ranks[variable] = rank
    return ranks[:, None] > ranks


def _listed(name: str, given: Any) -> list[Any]:
    if isinstance(given, str | dict) or not isinstance(given, Iterable | None):
        raise ArgumentError(f"{name} must be a list, not {given!r}.")
    return [] if given is None else list(given)
