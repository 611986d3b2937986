"""The posterior over a Bayesian network's graph, from cases alone."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jaxsample.core import portable
from jaxsample.core.bits import host_key
from jaxsample.core.checks import require_between, require_memory
from jaxsample.core.errors import ArgumentError, TooLargeError
from jaxsample.core.files import PathLike
from jaxsample.formats.matching import BLANK
from jaxsample.learning.coding import CodedCases, code_cases, count_blanks
from jaxsample.learning.structure.augmentation import augment
from jaxsample.learning.structure.counting import MOST_MEMBERS
from jaxsample.learning.structure.dags import compelled
from jaxsample.learning.structure.graph_chains import sample_graphs
from jaxsample.learning.structure.problem import Arcs, Constraints, StructureProblem, Tiers
from jaxsample.learning.structure.result import LearnedStructure
from jaxsample.learning.structure.search import split_key, thorough_search
from jaxsample.models.bayes import BayesNet

MOST_VARIABLES, MOST_CASES = 500, 10**9


def learn_structure(
    key: Any,
    cases: pd.DataFrame | PathLike,
    *,
    variables: Iterable[str] | None = None,
    weights: str | ArrayLike | None = None,
    required: Arcs = (),
    forbidden: Arcs = (),
    tiers: Tiers = (),
    max_parents: int = MOST_MEMBERS,
    equivalent_sample_size: float = 1.0,
    arc_odds: float | None = None,
    effort: float = 1.0,
) -> LearnedStructure:
    """The probability of each arc, and the best graph as a fitted network.

    `cases` is a data frame or a CSV or Parquet file. By default its `variables` are all but IDs,
    remarks and weights. `weights` is as for `learn`. Blanks are taken to be missing at random.

    The tables have the BDeu prior. A graph must have the `required` arcs and no `forbidden` one,
    as (parent, child), no arc back to an earlier one of `tiers`, and at most `max_parents` to a
    variable. Each arc multiplies its prior probability by `arc_odds`: by default 1 for up to ten
    variables, and 5 / (n - 5) for n. `effort` scales the limits on the work.

    >>> import jax, pandas
    >>> cases = pandas.DataFrame({"rain": [0, 0, 1, 1], "wet": [0, 1, 0, 1]})
    >>> cases["NumCases"] = [70, 10, 2, 18]
    >>> learn_structure(jax.random.key(0), cases, tiers=["rain", "wet"]).best.parents("wet")
    ('rain',)
    """
    subkeys = split_key(host_key(key))
    ess = require_between("equivalent_sample_size", equivalent_sample_size, 1e-6, MOST_CASES)
    effort = require_between("effort", effort)
    coded = code_cases(cases, variables, weights)
    domain, left_out = coded.domain, tuple(coded.others.columns)
    if len(domain) > MOST_VARIABLES:
        raise TooLargeError(
            f"A structure may have {MOST_VARIABLES} variables, not {len(domain):,}. Choose some."
        )
    constraints = Constraints.parse(domain, required, forbidden, tiers, max_parents)
    codes, counts = _weighted_cases(coded)
    # A constant says nothing about any arc, and BDeu would give it those that the prior does.
    is_constant = np.array([(row[row != BLANK] == row.max()).all() for row in codes])
    if arc_odds is None:  # with equal odds, chance arcs would grow as the square of the variables
        arc_odds = 5 / max(5, int(np.count_nonzero(~is_constant)) - 5)
    if (arc_odds := require_between("arc_odds", arc_odds, 1e-300)) > 1:
        raise ArgumentError(f"arc_odds may be at most 1, not {arc_odds}.")
    considered, log_odds = constraints.without(is_constant), portable.log(np.array(arc_odds)).item()
    problem = StructureProblem(domain, considered, codes, counts, ess, log_odds, effort)

    if blanks := count_blanks(domain, codes):
        posterior, tables = augment(next(subkeys), problem)
    else:
        posterior = sample_graphs(next(subkeys), thorough_search(next(subkeys), problem))
        tables = problem.posterior_counts(posterior.best)
    best = BayesNet.from_arrays(
        [np.flatnonzero(parents).tolist() for parents in posterior.best.T],
        [portable.normalised(table) for table in tables],
        names=domain.names,
        states=domain.states,
    )
    directed = compelled(posterior.best, constraints.allowed)
    return LearnedStructure(best, posterior, directed, float(counts.sum()), blanks, left_out)


def _weighted_cases(coded: CodedCases) -> tuple[np.ndarray, np.ndarray]:
    """A row with blanks is repeated for each case that it stands for, since they may differ."""
    codes, weights = coded.codes, coded.weights
    if weights is None:
        return codes, np.ones(codes.shape[1])
    if not 0 < weights.sum() <= MOST_CASES:
        raise ArgumentError(
            f"The weights must add up to more than 0 and at most {MOST_CASES:,} cases."
        )
    has_blanks = codes.min(axis=0) == BLANK
    if (weights[has_blanks] % 1).any():
        raise ArgumentError(
            "A row with blanks must stand for a whole number of cases. Round the weights, or make "
            "a blank a state of its own, as with frame.fillna('no answer')."
        )
    repeats = np.where(has_blanks, weights, weights > 0).astype(np.int64)
    total = repeats.sum()
    require_memory(8 * (len(codes) + 4) * total, f"Learning from {total:,} cases", "Use fewer.")
    return codes.repeat(repeats, axis=1), np.where(has_blanks, 1, weights).repeat(repeats)
