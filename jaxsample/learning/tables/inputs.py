"""What `learn` is given: a structure with its weighted cases, and a prior."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jaxsample.core.checks import require_between
from jaxsample.core.display import listed
from jaxsample.core.errors import ArgumentError
from jaxsample.formats.cases import as_weights
from jaxsample.formats.matching import BLANK, Names, means_missing
from jaxsample.formats.parsing import FileWarning
from jaxsample.learning.cases.table import Cases, CaseTable
from jaxsample.learning.coding import (
    arc_rows,
    code_cases,
    count_blanks,
    describe_blanks,
    weight_column,
)
from jaxsample.learning.tables.parameters import Parameters
from jaxsample.models.bayes import BayesNet
from jaxsample.models.evidence import is_labelled
from jaxsample.models.network import Network, refuse_continuous

Arcs: TypeAlias = Iterable[tuple[str, str] | str] | pd.DataFrame
"""Pairs of parent and child, and the names of variables without arcs; or those two columns."""
Prior: TypeAlias = float | str | Mapping[str, Any]

_PRIOR_RANGE = 1e-100, 1e100
_MOST_CASES = 2**53  # that a float counts exactly


class TrainingSet(NamedTuple):
    """The rows whose weight is not 0."""

    parameters: Parameters
    codes: Int[np.ndarray, "variable case"]
    weights: Float[np.ndarray, " case"]
    labels: pd.Index
    remarks: tuple[str, ...]
    """On columns that are not used, and on blanks where the states come from the cells."""

    @classmethod
    def of(cls, structure: BayesNet | Arcs, cases: Cases, weights: Any) -> Self:
        structure = getattr(structure, "best", structure)  # what `learn_structure` returns
        if isinstance(structure, BayesNet):
            parameters, table = Parameters.of(structure), CaseTable.of(structure, cases)
            codes, others = np.full((len(structure), len(table)), BLANK, np.int32), table.others
            codes[list(table.variables)] = table.codes.T
            _doubt_latent(table)
            blanks = {}
        else:
            parents = _parents(structure)
            coded = code_cases(cases, list(parents) or None, weights)  # type: ignore[arg-type]
            domain, codes, others = coded.domain, coded.codes.astype(np.int32), coded.others
            scopes = [domain.indices([*parents.get(v, ()), v]) for v in domain.names]
            parameters, blanks = Parameters(domain, scopes), count_blanks(domain, codes)
        column = weight_column(others, weights)
        counts = np.ones(len(others)) if column is None else as_weights(column)
        if counts.sum() > _MOST_CASES:
            raise ArgumentError(f"The weights may add up to at most {_MOST_CASES:.3g} cases.")
        unused = [str(name) for name in others if column is None or name != column.name]
        notes = {f"Columns not used: {listed(unused)}.": unused, describe_blanks(blanks): blanks}
        remarks = tuple(note for note, applies in notes.items() if applies)
        kept = slice(None) if counts.all() else counts > 0
        return cls(parameters, codes[:, kept], counts[kept], others.index[kept], remarks)


def prior_counts(parameters: Parameters, prior: Prior, sample_size: float | None) -> np.ndarray:
    """The Dirichlet count of each entry."""
    names, counts = parameters.domain.names, np.ones(len(parameters))
    if isinstance(prior, str) and prior.casefold() == "bdeu":
        total = 1 if sample_size is None else sample_size
        total = require_between("equivalent_sample_size", total, *_PRIOR_RANGE)
        return np.repeat(total / np.diff(parameters.starts), np.diff(parameters.starts))
    if sample_size is not None:
        raise ArgumentError("equivalent_sample_size belongs to prior='bdeu'.")
    by_name: Any = prior if is_labelled(prior) else dict.fromkeys(names, prior)
    for name, given in by_name.items():
        table = parameters.table(counts, parameters.domain.index(name))
        try:
            if is_labelled(given):  # its labels would be ignored
                raise TypeError
            table[...] = np.asarray(given).astype(np.float64, casting="safe")
        except (TypeError, ValueError):
            raise ArgumentError(
                f"The prior of {name!r} must be a number, or an array that broadcasts to the shape "
                f"of its table, {table.shape}, not {given!r}. The one prior with a name is 'bdeu'."
            ) from None
        in_range = (table == 0) | ((table >= _PRIOR_RANGE[0]) & (table <= _PRIOR_RANGE[1]))
        if not (in_range.all() and table.any(axis=-1).all()):
            raise ArgumentError(
                f"The prior counts of {name!r} must lie between {_PRIOR_RANGE[0]} and "
                f"{_PRIOR_RANGE[1]}. Some may be 0, but not all of a row."
            )
    return counts


def _parents(arcs: Any) -> dict[str, list[str]]:
    """Of each variable, in the order in which they are first named."""
    refuse_continuous(arcs, "Learning")
    wanted = "Learning needs a Bayesian network, or a list of (parent, child) arcs"
    # A mapping or a graph would be read as its nodes alone.
    if isinstance(arcs, str | Mapping | Network) or hasattr(arcs, "edges") or not np.iterable(arcs):
        raise ArgumentError(f"{wanted}, not a {type(arcs).__name__}.")
    parents: dict[str, list[str]] = {}
    for arc in arc_rows(arcs):
        is_pair = isinstance(arc, tuple | list | np.ndarray) and len(arc) == 2
        if not (is_pair or isinstance(arc, str)):
            raise ArgumentError(f"{wanted}. {arc!r} is no such pair.")
        *above, child = map(str, arc if is_pair else [arc])
        if child in above:
            raise ArgumentError(f"An arc from {child!r} to itself is a cycle.")
        for name in (*above, child):
            parents.setdefault(name, [])
        parents[child] += above
    if len(parents) == 2 and not any(parents.values()):
        raise ArgumentError(f"{wanted}. For one arc, write {[tuple(parents)]}.")
    return parents


def _doubt_latent(table: CaseTable) -> None:
    """A variable without a column may have one under quite another name."""
    net = table.net
    absent = sorted(set(range(len(net))) - set(table.variables))
    if not absent:
        return
    states = {net.variables[v]: Names.of_states(net, v) for v in absent}
    for label, column in table.others.items():
        cells = {str(cell) for cell in column.iloc[:1000].dropna() if not means_missing(cell)}
        fitting = (name for name, own in states.items() if all(cell in own for cell in cells))
        if len(cells) > 1 and (name := next(fitting, None)):
            doubt = (
                f"{name!r} has no column and is learned as latent, while the column {label!r} "
                "holds its states and is not used. Rename that column, or drop it."
            )
            warnings.warn(doubt, FileWarning, stacklevel=4)
