"""The posterior over a network's tables, from cases that may have blanks."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxsample.core.bits import host_key
from jaxsample.core.checks import require_count
from jaxsample.core.errors import ArgumentError, ImpossibleEvidenceError
from jaxsample.formats.matching import BLANK
from jaxsample.learning.cases.table import Cases
from jaxsample.learning.tables.augmentation import AugmentationPlan, Augmenter
from jaxsample.learning.tables.completions import Completions, informed, plan_completions
from jaxsample.learning.tables.inputs import Arcs, Prior, TrainingSet, prior_counts
from jaxsample.learning.tables.posterior import LearnedTables, require_room
from jaxsample.learning.tables.relabelling import LatentLabels
from jaxsample.models.bayes import BayesNet
from jaxsample.networks import arguments
from jaxsample.networks.arguments import MEMORY_BUDGET
from jaxsample.runtime.thinning import Thinning

_DEFAULT_WORK = 10**10
"""The links that all the chains together may visit by default, if they have not mixed sooner."""
_MOST_DEFAULT_SWEEPS = 2**14


def learn(
    key: Any,
    net: BayesNet | Arcs,
    cases: Cases,
    *,
    prior: Prior = 1.0,
    equivalent_sample_size: float | None = None,
    weights: str | ArrayLike | None = None,
    num_draws: int = 250,
    num_chains: int = 4,
    burn_in: int = 50,
    thin: int = 1,
    max_sweeps: int | None = None,
    memory_budget: int = MEMORY_BUDGET,
) -> LearnedTables:
    """The posterior over the tables of `net`, of which only the structure is read.

    In place of a network, give its (parent, child) arcs; the states then come from the cases.
    `cases` is a data frame or a CSV or Parquet file. Blank cells are taken to be missing at
    random, and a network's variable without a column is latent. `weights` says how many cases
    each row stands for, or names the column that does.

    `prior` is the Dirichlet count of every table entry, or maps variables to counts that
    broadcast to their tables; 0 rules an entry out. `"bdeu"` spreads `equivalent_sample_size`
    cases, by default 1, evenly over each table.

    Complete data has a closed form. Otherwise each chain keeps `num_draws`, one every `thin` sweeps
    after `burn_in`. While the verdict is bad and `max_sweeps` allows, all the sweeps so far become
    burn-in and `thin` doubles.

    >>> import jax, pandas, jaxsample as js
    >>> cases = pandas.DataFrame({"smoke": ["yes", "yes", "no", None]})
    >>> learn(jax.random.key(0), js.load("asia"), cases).mean().table("smoke")
    array([0.6, 0.4])
    """
    key = host_key(key)
    num_draws = require_count("num_draws", num_draws, least=1)
    num_chains = require_count("num_chains", num_chains, least=1)
    burn_in, thin = require_count("burn_in", burn_in), require_count("thin", thin, least=1)
    max_sweeps = None if max_sweeps is None else require_count("max_sweeps", max_sweeps)
    budget, data = arguments.budget_in_bytes(memory_budget), TrainingSet.of(net, cases, weights)
    parameters, shape = data.parameters, (num_chains, num_draws)
    alphas = prior_counts(parameters, prior, equivalent_sample_size)

    is_informed = informed(parameters, data.codes)
    _require_whole(data, (is_informed & (data.codes == BLANK)).any(axis=0))
    plan = plan_completions(parameters, data.codes, data.weights, budget)
    if not alphas.all():
        _require_possible(data, alphas > 0, plan, budget)
    if not plan.stages:
        mixture = (alphas + plan.roots)[None, None]
        return LearnedTables(key, parameters, mixture, shape, 0, data.remarks)

    require_room(parameters, num_chains * num_draws)
    labels = LatentLabels(data, is_informed, plan, alphas)
    chains = Augmenter(key, AugmentationPlan(parameters, plan, alphas, labels), num_chains)
    if max_sweeps is None:
        max_sweeps = min(_DEFAULT_WORK // chains.work, _MOST_DEFAULT_SWEEPS)
    while True:
        mixture = chains.record(Thinning(num_draws, burn_in, thin))
        labels.align(mixture.reshape(-1, len(parameters)))
        mixture += alphas
        fit = LearnedTables(key, parameters, mixture, shape, chains.num_steps, data.remarks)
        burn_in, thin = chains.num_steps, 2 * thin
        if chains.num_steps + num_draws * thin > max_sweeps or fit.verdict:
            return fit


def _require_whole(data: TrainingSet, is_completed: np.ndarray) -> None:
    """A fractional weight raises a likelihood to a power, but part of a case cannot be drawn."""
    if len(rows := np.flatnonzero(is_completed & (data.weights % 1 != 0))):
        raise ArgumentError(
            f"Row {data.labels[rows[0]]} has the weight {data.weights[rows[0]]:g}, and blanks that "
            "must be drawn. Such a row must stand for a whole number of cases: round its weight."
        )


def _require_possible(
    data: TrainingSet, allowed: np.ndarray, plan: Completions, budget: int
) -> None:
    """Refuse cases that the prior's zeros rule out, and find the first by bisection."""
    log_tables = np.where(allowed, 0, -np.inf)[None]
    if plan.log_likelihood(log_tables) > -np.inf:
        return
    rows = np.arange(len(data.labels))
    while len(rows) > 1:
        first, second = np.array_split(rows, 2)
        plan = plan_completions(data.parameters, data.codes[:, first], data.weights[first], budget)
        rows = second if plan.log_likelihood(log_tables) > -np.inf else first
    raise ImpossibleEvidenceError(
        f"The case in row {data.labels[rows[0]]} is proved impossible: every way to fill its "
        "blanks needs a table entry whose prior count is 0."
    )
