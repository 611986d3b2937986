"""The posterior over a network's tables, from cases that may have blanks."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxsample.core.bits import host_key
from jaxsample.core.checks import require_count, require_memory
from jaxsample.core.errors import ArgumentError, ImpossibleEvidenceError
from jaxsample.core.files import PathLike
from jaxsample.formats.cases import WEIGHT_COLUMN, row_weights
from jaxsample.formats.matching import BLANK
from jaxsample.learning.cases.table import CaseTable
from jaxsample.learning.tables.completions import Completions, informed, plan_completions
from jaxsample.learning.tables.entries import Entries
from jaxsample.learning.tables.posterior import LearnedTables, require_room
from jaxsample.learning.tables.relabelling import LabelSwitch, interchangeable, relabel
from jaxsample.learning.tables.running import Augmenter
from jaxsample.models.bayes import BayesNet
from jaxsample.models.evidence import is_labelled
from jaxsample.models.network import require_network
from jaxsample.networks import arguments
from jaxsample.networks.arguments import MEMORY_BUDGET

if TYPE_CHECKING:
    import pandas as pd

_PRIOR_RANGE = 1e-100, 1e100
_DEFAULT_WORK = 10**10
"""The links that all the chains together may visit by default, if they have not mixed sooner."""
_MOST_DEFAULT_SWEEPS = 2**14
_SCARCE_SHARE = 0.3
"""With fewer of its cells filled, the blanks can hold a variable's states to the wrong names."""


def learn(
    key: Any,
    net: BayesNet,
    cases: pd.DataFrame | PathLike,
    *,
    prior: float | Mapping[str, Any] = 1.0,
    num_draws: int = 250,
    num_chains: int = 4,
    burn_in: int = 50,
    thin: int = 1,
    max_sweeps: int | None = None,
    memory_budget: int = MEMORY_BUDGET,
) -> LearnedTables:
    """The posterior over the tables of `net`, of which only the structure is read.

    `cases` is a data frame or a CSV or Parquet file. Blank cells are taken to be missing at
    random, and a variable without a column is latent. `prior` is the Dirichlet count of every
    table entry, or maps variables to counts that broadcast to their tables; 0 rules an entry out.

    Complete data has a closed form. Otherwise each chain keeps `num_draws`, one every `thin` sweeps
    after `burn_in`. While the verdict is bad and `max_sweeps` allows, all the sweeps so far become
    burn-in and `thin` doubles.

    >>> import jax, pandas, jaxsample as js
    >>> cases = pandas.DataFrame({"smoke": ["yes", "yes", "no", None]})
    >>> learn(jax.random.key(0), js.load("asia"), cases).mean().table("smoke")
    array([0.6, 0.4])
    """
    key = host_key(key)
    require_network(net)
    if not isinstance(net, BayesNet):
        raise ArgumentError("Learning needs a Bayesian network, not a Markov network.")
    num_draws = require_count("num_draws", num_draws, least=1)
    num_chains = require_count("num_chains", num_chains, least=1)
    burn_in, thin = require_count("burn_in", burn_in), require_count("thin", thin, least=1)
    max_sweeps = None if max_sweeps is None else require_count("max_sweeps", max_sweeps)
    budget, entries = arguments.budget_in_bytes(memory_budget), Entries(net)
    prior_counts, table = _prior_counts(entries, prior), CaseTable.of(net, cases)

    rows = _repeated_rows(table)
    codes = np.full((len(net), len(rows)), BLANK, np.int32)
    codes[list(table.variables)] = table.codes[rows].T
    plan = plan_completions(entries, codes, budget)
    if not prior_counts.all():
        _require_possible(entries, prior_counts, plan, codes, table.index[rows], budget)
    if not plan.stages:
        weights = (prior_counts + plan.roots)[None, None]
        return LearnedTables(key, entries, weights, (num_chains, num_draws), num_sweeps=0)

    require_room(entries, num_chains * num_draws)
    needed, filled = informed(entries, codes).sum(axis=1), (codes != BLANK).sum(axis=1)
    latent = np.flatnonzero((needed > 0) & (filled == 0)).tolist()
    scarce = np.flatnonzero((filled > 0) & (filled < _SCARCE_SHARE * needed)).tolist()
    nameless = interchangeable(entries, prior_counts, latent)
    named = [variable for variable in latent if variable not in nameless]
    switch = LabelSwitch(entries, plan, prior_counts, named, scarce)
    chains = Augmenter(key, entries, plan, prior_counts, switch, num_chains)
    if max_sweeps is None:
        max_sweeps = min(_DEFAULT_WORK // chains.work, _MOST_DEFAULT_SWEEPS)
    while True:
        weights = chains.record(num_draws, burn_in, thin)
        if nameless:
            relabel(entries, weights.reshape(-1, len(entries)), nameless)
        weights += prior_counts
        fit = LearnedTables(key, entries, weights, (num_chains, num_draws), chains.num_sweeps)
        burn_in, thin = 0, 2 * thin
        if chains.num_sweeps + num_draws * thin > max_sweeps or fit.verdict:
            return fit


def _repeated_rows(table: CaseTable) -> np.ndarray:
    """Each row's number, once for each case that it stands for."""
    weights = row_weights(table.others)
    counts = np.ones(len(table)) if weights is None else weights
    if (counts % 1).any():
        raise ArgumentError(f"{WEIGHT_COLUMN} must hold whole numbers of cases.")
    total = counts.sum()
    require_memory(16 * len(table.net) * total, f"Learning from {total:,.0f} cases", "Use fewer.")
    return np.arange(len(table)).repeat(counts.astype(np.int64))


def _prior_counts(entries: Entries, prior: Any) -> np.ndarray:
    names, counts = entries.domain.names, np.ones(len(entries))
    for name, given in prior.items() if is_labelled(prior) else ((name, prior) for name in names):
        table = entries.table(counts, entries.domain.index(name))
        try:
            if is_labelled(given):  # its labels would be ignored
                raise TypeError
            table[...] = np.asarray(given).astype(np.float64, casting="safe")
        except (TypeError, ValueError):
            raise ArgumentError(
                f"The prior of {name!r} must be a number, or an array that broadcasts to the shape "
                f"of its table, {table.shape}, not {given!r}."
            ) from None
        in_range = (table == 0) | ((table >= _PRIOR_RANGE[0]) & (table <= _PRIOR_RANGE[1]))
        if not (in_range.all() and table.any(axis=-1).all()):
            raise ArgumentError(
                f"The prior counts of {name!r} must lie between {_PRIOR_RANGE[0]} and "
                f"{_PRIOR_RANGE[1]}. Some may be 0, but not all of a row."
            )
    return counts


def _require_possible(
    entries: Entries,
    prior: np.ndarray,
    plan: Completions,
    codes: np.ndarray,
    index: pd.Index,
    budget: int,
) -> None:
    """Refuse cases that the prior's zeros rule out, and find the first by bisection."""
    if plan.allows(prior > 0):
        return
    rows = np.arange(len(index))
    while len(rows) > 1:
        first, second = np.array_split(rows, 2)
        possible = plan_completions(entries, codes[:, first], budget).allows(prior > 0)
        rows = second if possible else first
    raise ImpossibleEvidenceError(
        f"The case in row {index[rows[0]]} is proved impossible: every way to fill its blanks "
        "needs a table entry whose prior count is 0."
    )
