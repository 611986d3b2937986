"""What a structure is learned from: the cases, the prior and the constraints."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float64, Int

from jaxsample.core.checks import require_count
from jaxsample.core.errors import ArgumentError, ModelError, TooLargeError
from jaxsample.learning.coding import arc_rows
from jaxsample.learning.structure.counting import MOST_CELLS, MOST_MEMBERS
from jaxsample.learning.structure.dags import Graph, reachable, scope
from jaxsample.models.graphs import topological_depths
from jaxsample.models.variables import Variables

Arcs: TypeAlias = Iterable[tuple[str, str]] | pd.DataFrame
Tiers: TypeAlias = Iterable[str | Iterable[str]]


class Constraints(NamedTuple):
    """Which graphs are considered."""

    allowed: Graph
    required: Graph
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
        for name, own in zip(names, needed.T, strict=True):
            if math.prod(domain.sizes[own].tolist()) > MOST_CELLS:
                raise TooLargeError(
                    f"The required parents of {name!r} have over {MOST_CELLS:,} joint states."
                )
        banned = np.logical_or.reduce([*bans.values(), reachable(needed).T])
        return cls(needed | (~banned & (counts < max_parents)), needed, max_parents, depths)

    def without(self, variables: Bool[np.ndarray, " variable"]) -> Self:
        """With no arc to or from these variables, unless it is required."""
        return self._replace(
            allowed=self.allowed & np.outer(~variables, ~variables) | self.required
        )


class StructureProblem(NamedTuple):
    domain: Variables
    constraints: Constraints
    codes: Int[np.ndarray, "variable case"]
    """Only cases without blanks can be counted."""
    weights: Float64[np.ndarray, " case"]
    ess: float
    """BDeu's equivalent sample size."""
    log_odds: float
    """What each arc adds to a graph's log prior."""
    effort: float

    def permits(self, graph: Graph) -> bool:
        allowed, required, max_parents, _ = self.constraints
        cells = np.where(graph, self.domain.sizes[:, None], 1.0).prod(axis=0)
        return bool(
            ((required <= graph) & (graph <= allowed)).all()
            and graph.sum(axis=0).max() <= max_parents
            and cells.max() <= MOST_CELLS
            and not (graph & reachable(graph).T).any()
        )

    def posterior_counts(
        self, graph: Graph, children: Iterable[int] = (), is_used: Any = True
    ) -> list[Any]:
        """The Dirichlet posterior of some tables, by default of all."""
        tables, weights = [], self.weights * is_used
        for child in children or range(len(graph)):
            shape = self.domain.sizes[family := scope(graph, child)]
            cells = np.ravel_multi_index(tuple(self.codes[family]), shape)
            counts = np.bincount(cells, weights, shape.prod())
            tables.append(counts.reshape(shape) + self.ess / shape.prod())
        return tables


def _matrix(domain: Variables, name: str, arcs: Any) -> Graph:
    matrix = np.zeros((len(domain), len(domain)), bool)
    for arc in _listed(name, arc_rows(arcs)):
        if not isinstance(arc, tuple | list | np.ndarray) or len(arc) != 2:
            raise ArgumentError(f"{name} must be a list of (parent, child), but holds {arc!r}.")
        matrix[domain.index(arc[0]), domain.index(arc[1])] = True
    return matrix


def _backwards(domain: Variables, tiers: Tiers) -> Graph:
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
