"""A model and its evidence, pruned to what can affect the variables of interest."""

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxsample.core.errors import ImpossibleEvidenceError
from jaxsample.models.bayes import BayesNet
from jaxsample.models.evidence import Evidence
from jaxsample.models.factors import (
    Stack,
    merge_stacks,
    rows_by_pattern,
    select_tables,
)
from jaxsample.models.network import Network

FREE = -1

_FEWEST_ROUNDS, _PROPAGATION_WORK = 8, 2**26


@dataclass(frozen=True, eq=False)
class Problem:
    """The posterior: the product of the `coupled` tables, and then the `barren` ones.

    A barren variable has no evidence at or below it, so it is drawn forward from its own table
    once the others are known. Masks and per-variable arrays cover the whole model.
    """

    sizes: Int[np.ndarray, " variable"]
    kept: Bool[np.ndarray, " variable"]
    fixed: Int[np.ndarray, " variable"]
    """The one state that a variable can be in, or `FREE`."""
    coupled: Sequence[Stack]
    """As logs, since energies may be past the range of a float."""
    barren: Sequence[Stack]
    depths: Int[np.ndarray, " variable"]
    """Positive for a barren variable, and greater than for its parents. Otherwise 0."""
    sweep: Float[np.ndarray, " variable"]
    """Each variable's place in the model's own order."""

    @classmethod
    def of(cls, net: Network, evidence: Evidence, targets: Iterable[int] | None = None) -> Self:
        """The problem of drawing `targets`, or every variable, given the evidence."""
        fixed = np.where(net.sizes == 1, 0, FREE)
        observed = evidence.observed
        fixed[list(observed)] = list(observed.values())
        likelihoods = [stack.log() for stack in evidence.stacks]
        everything = np.ones(len(net.sizes), bool)
        sweep = np.arange(len(net.sizes), dtype=np.float64)
        if not isinstance(net, BayesNet):
            coupled, depths = [*net.log_stacks, *likelihoods], np.zeros(len(net.sizes), np.int64)
            return cls(net.sizes, everything, fixed, coupled, (), depths, sweep)

        for noisy in net.noisy_nodes.values():
            sweep[noisy.hidden] = (
                np.sort(noisy.parents)[1:] - 0.5
            )  # just before the parent it meets
        relevant = net.ancestors(evidence.variables)
        kept = everything if targets is None else relevant | net.ancestors(targets)
        barren = select_tables(net.stacks, kept & ~relevant)
        for variable, hidden in idle_chains(net, evidence).items():
            fixed[hidden], kept[hidden] = observed[variable], False
        return cls(
            sizes=net.sizes,
            kept=kept,
            fixed=fixed,
            coupled=[*map(Stack.log, select_tables(net.stacks, relevant)), *likelihoods],
            barren=barren,
            depths=np.where(relevant, 0, 1 + net.depths),
            sweep=sweep,
        )

    @property
    def variables(self) -> np.ndarray:
        return np.flatnonzero(self.kept)

    @property
    def unknown(self) -> np.ndarray:
        """The variables that are neither fixed nor barren."""
        return np.flatnonzero(self.kept & (self.fixed == FREE) & (self.depths == 0))

    def joined(self) -> "Problem":
        """The same distribution, with the barren variables treated like the others."""
        coupled = merge_stacks([*self.coupled, *map(Stack.log, self.barren)])
        depths = np.zeros_like(self.depths)
        return dataclasses.replace(self, coupled=coupled, barren=(), depths=depths)

    def support(self) -> "Problem":
        """A distribution with the same zeros, and otherwise flat."""
        coupled = [
            stack._replace(values=np.where(stack.values > -np.inf, 0.0, -np.inf))
            for stack in with_zeros(self.coupled)
        ]
        barren = [s._replace(values=(s.values > 0).astype(np.float64)) for s in self.barren]
        return dataclasses.replace(self, coupled=coupled, barren=barren)

    def clamped(self) -> tuple[list[Stack], float]:
        """The coupled logs without the fixed variables, and the sum of what became constant."""
        return clamp_logs(self.coupled, self.fixed)

    def propagated(self) -> "Problem":
        """The same distribution, with every variable fixed that zeros leave one state."""
        fixed, constraints = self.fixed.copy(), with_zeros(self.coupled)
        entries = sum(stack.values.size for stack in constraints)
        # A long chain of zeros yields one variable a round, so the rounds are limited.
        for _ in range(max(_FEWEST_ROUNDS, _PROPAGATION_WORK // (1 + entries))):
            constraints = with_zeros(stack for stack in clamp(constraints, fixed) if stack.shape)
            before = fixed.copy()
            for stack in constraints:
                for axis, variables in enumerate(stack.scopes.T, start=1):
                    others = tuple(set(range(1, stack.values.ndim)) - {axis})
                    possible = stack.values.max(axis=others) > -np.inf
                    forced = possible.sum(axis=1) == 1
                    fixed[variables[forced]] = possible[forced].argmax(axis=1)
            if np.array_equal(fixed, before):
                break
        return dataclasses.replace(self, fixed=fixed)


def idle_chains(net: BayesNet, evidence: Evidence) -> dict[int, range]:
    """The hidden variables of each noisy node that is seen in its lowest state.

    No cause acted, so they are all in that state too, and need not be drawn.
    """
    observed = evidence.observed if net.noisy_nodes else {}
    return {
        variable: noisy.hidden
        for variable, noisy in sorted(net.noisy_nodes.items())
        if variable in observed and noisy.effects.ranks[observed[variable]] == 0
    }


def clamp(stacks: Iterable[Stack], fixed: np.ndarray) -> list[Stack]:
    """Slice each table at the states of its fixed variables."""
    sliced = []
    for stack in stacks:
        for free, rows in rows_by_pattern(fixed[stack.scopes] == FREE):
            if all(free) and len(rows) == len(stack.ids):
                sliced.append(stack)
                continue
            scopes = stack.scopes[rows]
            index = (slice(None) if f else fixed[v] for f, v in zip(free, scopes.T, strict=True))
            sliced.append(Stack(stack.ids[rows], scopes[:, free], stack.values[(rows, *index)]))
    return merge_stacks(sliced)


def with_zeros(logs: Iterable[Stack]) -> list[Stack]:
    return merge_stacks(stack.select(stack.flat().min(axis=1) == -np.inf) for stack in logs)


def clamp_logs(logs: Iterable[Stack], fixed: np.ndarray) -> tuple[list[Stack], float]:
    """The tables that keep a free variable, and the sum of the others, if all are possible."""
    stacks = clamp(logs, fixed)
    if any(stack.flat().max(axis=1).min() == -np.inf for stack in stacks):
        raise impossible()
    constant = sum(stack.values.sum() for stack in stacks if not stack.shape)
    return [stack for stack in stacks if stack.shape], float(constant)


def impossible() -> ImpossibleEvidenceError:
    return ImpossibleEvidenceError(
        "The evidence is proved impossible: every state of the model that agrees with it has "
        "probability 0. Check the findings against the zeros in the tables."
    )
