"""The order in which a kernel draws variables, and the tables that it draws them from.

One structure serves every sampler. Forward sampling draws each variable from its own table, exact
and importance sampling from the tables that elimination built, and Gibbs from blanket conditionals.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jax.tree import static
from jax.typing import ArrayLike
from jaxtyping import Bool, Int32, UInt32

from jaxsample.core.categorical import to_thresholds
from jaxsample.models.factors import Stack
from jaxsample.networks.sweep.lookups import Lookups, pack_lookups, rank_among_equals
from jaxsample.runtime.tiling import Tiling

Plan = TypeVar("Plan")


class Updates(NamedTuple):
    """How to draw some variables. Every table's last axis is the variable that it is for."""

    levels: np.ndarray
    """When each variable of the model is drawn. Those of one level must not read each other."""
    tabulated: Sequence[Stack]
    """For variables with a single table: their conditional probabilities."""
    terms: Sequence[Stack] = ()
    """For the others: several tables of integers each, which the kernel sums."""
    fraction_bits: int | None = None
    """Terms are costs in units of 2^-fraction_bits or, without it, the masses of a mixture."""

    @property
    def work(self) -> float:
        """The table lookups that drawing every variable once takes, roughly."""
        searches = sum(len(s.ids) * (1 + len(s.shape) / 8) for s in self.tabulated)
        return searches + sum(len(s.ids) * (s.shape[-1] / 2 + len(s.shape) / 8) for s in self.terms)

    @property
    def num_turns(self) -> int:
        """The turns of loops that it takes on the widest device, roughly. A term costs two."""
        levels, level_of = np.unique(self.levels, return_inverse=True)
        most_terms = np.zeros(len(levels), np.int64)
        if self.terms:
            owners = np.concatenate([stack.scopes[:, -1] for stack in self.terms])
            np.maximum.at(most_terms, level_of, np.bincount(owners, minlength=len(level_of)))
        return len(levels) + 2 * int(most_terms.sum())


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Schedule:
    """Step `s` draws `width` variables into the slots from `s * width` on."""

    lookups: Lookups
    first_term: Int32[ArrayLike, " step"]
    num_terms: Int32[ArrayLike, " step"]
    summed: Bool[ArrayLike, " step"]
    """Whether a step sums terms, rather than searching one table of thresholds."""
    most_states: Int32[ArrayLike, " step"]
    num_states: Int32[ArrayLike, "step width"]
    streams: UInt32[ArrayLike, "step width"]
    """Each variable's index in the whole model, which selects its random bits."""
    slots: Int32[ArrayLike, " variable"]
    """The slot of each variable that the schedule covers."""
    holders: Int32[ArrayLike, " slot"]
    """The position in `slots` of the variable in each slot."""
    fraction_bits: Int32[ArrayLike, ""] | None
    most_summed_states: int = static()
    unroll_depth: int | None = static()
    dtype: np.dtype = static()
    in_fours: bool = static()
    """Whether the lanes are promised to be 4i, 4i + 1, 4i + 2, 4i + 3, and so on for other i."""


def in_fours(plan: Plan) -> Plan:
    """The plan for lanes that come in fours, each of which then shares a call of the generator."""

    def promised(node: Any) -> Any:
        return dataclasses.replace(node, in_fours=True) if isinstance(node, Schedule) else node

    return jax.tree.map(promised, plan, is_leaf=lambda node: isinstance(node, Schedule))


def build_schedule(
    updates: Updates, variables: np.ndarray, sizes: np.ndarray, *, lanes: int, tiling: Tiling
) -> Schedule:
    """Lay out the updates for a state that holds `variables`. Those without one never change."""
    stacks = [stack._replace(values=to_thresholds(stack.values)) for stack in updates.tabulated]
    stacks += updates.terms
    owners = np.concatenate([stack.scopes[:, -1] for stack in stacks] or [variables[:0]])
    num_terms = np.bincount(owners, minlength=len(sizes))
    summed, arity = np.zeros((2, len(sizes)), np.int64)
    for number, stack in enumerate(stacks):
        summed[stack.scopes[:, -1]] = number >= len(updates.tabulated)
        arity[stack.scopes[:, -1]] = len(stack.shape)

    # A step takes as long as its hardest variable, so like goes with like.
    drawn = np.flatnonzero(num_terms)
    groups = 2 * updates.levels + summed
    drawn = drawn[np.lexsort([key[drawn] for key in (arity, sizes, num_terms, groups)])]
    group_sizes = np.unique(groups[drawn], return_counts=True)[1]
    most_terms = num_terms[drawn][np.cumsum(group_sizes) - 1]
    width = tiling.width(lanes, group_sizes, most_terms) if len(drawn) else 1
    column = rank_among_equals(groups[drawn]) % width
    step = np.cumsum(column == 0) - 1
    num_steps = int((column == 0).sum())

    slots = np.zeros(len(sizes), np.int64)
    slots[drawn] = step * width + column
    constant = variables[num_terms[variables] == 0]
    slots[constant] = num_steps * width + np.arange(len(constant))
    holders = np.zeros(num_steps * width + len(constant), np.int32)
    holders[slots[variables]] = np.arange(len(variables))

    def by_step(values: np.ndarray, gap: int = 0) -> np.ndarray:
        grid = np.full((num_steps, width), gap, np.int32)
        grid[step, column] = values[drawn]
        return grid

    step_terms = by_step(num_terms).max(axis=1)
    first_term = np.cumsum(step_terms, dtype=np.int32) - step_terms
    term_step, term_column = np.divmod(slots[owners], width)
    cells = (first_term[term_step] + rank_among_equals(owners)) * width + term_column
    ends = np.cumsum([len(stack.ids) for stack in stacks], dtype=np.int64)
    lookups = pack_lookups(
        stacks,
        np.split(cells, ends)[:-1],
        slots,
        shape=(int(step_terms.sum()), width),
        free_axes=1,
        tiling=tiling,
    )
    most_states = int(sizes[variables].max())
    return Schedule(
        lookups=lookups,
        first_term=first_term,
        num_terms=step_terms,
        summed=by_step(summed).any(axis=1),
        most_states=by_step(sizes).max(axis=1),
        num_states=by_step(sizes, gap=1),
        streams=by_step(np.arange(len(sizes))).astype(np.uint32),
        slots=slots[variables].astype(np.int32),
        holders=holders,
        fraction_bits=None if updates.fraction_bits is None else np.int32(updates.fraction_bits),
        most_summed_states=int(sizes[summed > 0].max(initial=0)),
        unroll_depth=(most_states - 1).bit_length() if tiling.unroll else None,
        dtype=np.min_scalar_type(most_states - 1),
        in_fours=False,
    )


def slots_by_variable(schedule: Schedule, variables: np.ndarray) -> np.ndarray:
    """The slots of a schedule, indexed by a variable's number in the whole model."""
    slots = np.zeros(variables.max() + 1, np.int64)
    slots[variables] = schedule.slots
    return slots
