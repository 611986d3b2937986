"""Plans for independent draws: the prior, likelihood weighting, and eliminated posteriors."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxsample.core.fixed import IMPOSSIBLE
from jaxsample.models.bayes import BayesNet
from jaxsample.models.evidence import Evidence
from jaxsample.models.factors import (
    Stack,
    Table,
    merge_logs,
    rows_by_pattern,
    select_tables,
    stack_tables,
)
from jaxsample.networks.elimination.eliminator import Eliminator
from jaxsample.networks.problem import FREE, Problem, clamp, idle_chains, impossible
from jaxsample.networks.request import Targets
from jaxsample.networks.sweep.lookups import pack_weights
from jaxsample.networks.sweep.schedule import Updates, build_schedule, slots_by_variable
from jaxsample.networks.sweep.weights import Proposal
from jaxsample.runtime.cache import cached_plan
from jaxsample.runtime.tiling import Tiling

_LARGEST_MERGED_WEIGHT = 2**12
_MIXTURE_MASS = 2**30


class ProposalTables(NamedTuple):
    """A proposal before it is laid out for a device."""

    variables: np.ndarray
    sizes: np.ndarray
    updates: Updates
    log_weights: Sequence[Stack]
    """Tables of logs, each at most 0."""
    log_bound: float
    """No weight is above this. Without `log_weights`, all equal it, and it is log P(e)."""

    @property
    def work(self) -> float:
        """The lookups in one draw and its weight, counted alike on every device."""
        mixtures = self.updates._replace(tabulated=()).work
        return self.updates.work + mixtures + sum(len(stack.ids) for stack in self.log_weights)

    def lay_out(self, tiling: Tiling, lanes: int) -> Proposal:
        schedule = build_schedule(
            self.updates, self.variables, self.sizes, lanes=lanes, tiling=tiling
        )
        slots = slots_by_variable(schedule, self.variables)
        return Proposal(schedule, pack_weights(self.log_weights, slots, lanes=lanes, tiling=tiling))


def prior(net: BayesNet, evidence: Evidence, targets: Targets) -> ProposalTables:
    """Draw from the prior, and weigh by the likelihood of what was drawn, as rejection does."""
    kept = _relevant(net, evidence, targets)
    updates = Updates(net.depths, select_tables(net.stacks, kept))
    return ProposalTables(
        np.flatnonzero(kept), net.sizes, updates, *_relative_logs(evidence.stacks, net.sizes)
    )


@cached_plan
def likelihood_weighting(net: BayesNet, evidence: Evidence, targets: Targets) -> ProposalTables:
    """Draw each variable given its parents and its own evidence, and weigh by P(that | parents)."""
    fixed, idle = np.full(len(net.sizes), FREE), idle_chains(net, evidence)
    observed = evidence.observed
    fixed[list(observed)] = list(observed.values())
    kept, tilted = _relevant(net, evidence, targets), []
    weights: list[Table] = []
    for variable, hidden in idle.items():
        fixed[hidden] = fixed[variable]
        weights += map(net.table_by_id, [*hidden, variable])
        kept[hidden] = False
    untouched = kept.copy()
    for (variable,), given in evidence.tables:
        likelihood = given / given.max()  # so that its product with the table cannot underflow
        weights.append(Table((), given.max()))
        untouched[variable] = False
        if variable in idle:
            tilted.append(Table((variable,), likelihood))
            continue
        scope, table = net.table_by_id(variable)
        joint = table * likelihood
        totals = joint.sum(axis=-1)
        # Where the parents rule the evidence out, the weight is 0, but the draw should show it.
        tilted.append(Table(scope, np.where(totals[..., None] > 0, joint, likelihood)))
        weights.append(Table(scope[:-1], totals))
    updates = Updates(net.depths, [*select_tables(net.stacks, untouched), *stack_tables(tilted)])
    clamped = clamp(stack_tables(weights), fixed)
    return ProposalTables(
        np.flatnonzero(kept), net.sizes, updates, *_relative_logs(clamped, net.sizes)
    )


def eliminated(
    eliminator: Eliminator, most_entries: float = math.inf, *, tighten: bool = False
) -> ProposalTables:
    """Draw from the conditionals, last bucket first, and then the barren variables."""
    problem, found = eliminator.problem, eliminator.factorise(most_entries, tighten=tighten)
    whole, masses, log_weights = [], [], []
    for group, stack in found.stacks():
        if group.num_parts == 1:
            whole.append(stack)
        else:
            masses.append(stack._replace(values=_masses(stack.values, group.num_parts)))
            np.divide(stack.values, group.num_parts, out=stack.values)
            log_weights.append(stack)
    levels = found.tree.levels()
    updates = Updates(
        levels=np.where(problem.depths > 0, levels.max() + problem.depths, levels),
        tabulated=[*whole, *_certain(problem), *problem.barren],
        terms=masses,
    )
    return ProposalTables(
        problem.variables, problem.sizes, updates, log_weights, float(found.log_bound)
    )


def _relevant(net: BayesNet, evidence: Evidence, targets: Targets) -> np.ndarray:
    """Which variables must be drawn."""
    if targets is None:
        return np.ones(len(net.sizes), bool)
    return net.ancestors([*targets, *evidence.variables])


def _masses(logs: np.ndarray, num_parts: int) -> np.ndarray:
    """A part's share of a mixture. A state that any part rules out is never worth drawing."""
    masses = (np.exp(logs) * (_MIXTURE_MASS // num_parts)).astype(np.int32) + 1
    masses[logs == -np.inf] = IMPOSSIBLE
    return masses


def _certain(problem: Problem) -> Iterator[Stack]:
    """Tables for the variables that are fixed."""
    fixed = np.flatnonzero(problem.kept & (problem.fixed != FREE) & (problem.depths == 0))
    for (size,), rows in rows_by_pattern(problem.sizes[fixed, None]):
        ids = fixed[rows]
        yield Stack(ids, ids[:, None], (problem.fixed[ids, None] == np.arange(size)).astype(float))


def _relative_logs(weights: Iterable[Stack], sizes: np.ndarray) -> tuple[list[Stack], float]:
    """Weights as logs relative to their bound, and that bound.

    Small tables are merged first, which saves lookups and tightens the bound.
    """
    logs = (table for stack in weights for table in stack.log().tables())
    merged = merge_logs(logs, sizes, _LARGEST_MERGED_WEIGHT)
    peaks = [float(table.values.max()) for table in merged]
    if -math.inf in peaks:
        raise impossible()
    relative = [Table(t.scope, t.values - p) for t, p in zip(merged, peaks, strict=True) if t.scope]
    return stack_tables(relative), sum(peaks)
