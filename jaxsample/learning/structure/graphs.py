"""Gibbs sampling of graphs: draw the parents of two variables jointly (Goudie and Mukherjee 2016).

Take away all the arcs into u and v. Their new parents may then be any sets without descendants of
their own, unless u's set holds a descendant of v while v's holds one of u. So each variable's sets
are `free` of both, or `bound` to the other, and there are three ways to combine them. One draw can
add, drop or reverse an arc and rewire both of its ends.

A variable may have thousands of likely sets, so they come in groups, each a `head` and some of its
supersets. Only the heads are weighed. A member of the group is drawn next, and the draw is rejected
if its further parents make a cycle. What is accepted has the exact conditional distribution.

The chains' states are graphs and not orders, which would favour the graphs that have many.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Int32, UInt32

from jaxsample.core import fixed
from jaxsample.core.bits import Purpose, derive, random_bits, threefry4, uniform_below
from jaxsample.core.fixed import IMPOSSIBLE, Cost
from jaxsample.core.indexing import at, put, repeat, take
from jaxsample.runtime.kernel import Kernel

MOST_GROUPS, MANTISSA_BITS = 2**12 - 1, 19
"""The weights of all of a variable's groups add up within an int32."""
WORD = 32

_ATTEMPTS = 2


class GraphPlan(NamedTuple):
    """A group weighs `mantissa / 2^exponent`. Each variable's groups come heaviest first."""

    first_groups: Int32[Array, " variable+1"]
    heads: UInt32[Array, "group word"]
    """A bit for each parent."""
    exponents: Int32[Array, " group"]
    mantissas: UInt32[Array, " group"]
    members: Int32[Array, "group 2"]
    """Its first set and its last."""
    masks: UInt32[Array, "set word"]
    ends: Int32[Array, " set"]
    """The weights within a group, added up as far as its mantissa."""
    pairs: Int32[Array, "move choice 2"]
    """The variables that each move of a sweep may draw together."""
    order: Int32[Array, " variable"]
    """One that most arcs follow."""


class GraphState(NamedTuple):
    chosen: Int32[Array, "variable chain"]
    """The number of each variable's set of parents."""
    parents: UInt32[Array, "variable word chain"]
    chains: UInt32[Array, " chain"]
    num_sweeps: UInt32[Array, ""]


class _Weight(NamedTuple):
    """Of some sets together, in units that suit the heaviest."""

    total: UInt32[Array, "... chain"]
    exponent: Int32[Array, "... chain"]

    @property
    def cost(self) -> Cost:
        whole, fraction = Cost.of(-fixed.log2(self.total | 1))
        return Cost(jnp.where(self.total > 0, self.exponent + whole, IMPOSSIBLE), fraction)


def init(key: Array, plan: GraphPlan, chains: Array, starts: Array) -> GraphState:
    chosen = take(starts, chains).T
    return GraphState(chosen, take(plan.masks, chosen).swapaxes(1, 2), chains, jnp.uint32(0))


def step(key: Array, plan: GraphPlan, state: GraphState) -> tuple[GraphState, None]:
    """As many moves as variables. All the chains share each move's choice of a pair."""
    seed = derive(key, Purpose.STRUCTURE, state.num_sweeps)
    num_moves, num_choices, _ = plan.pairs.shape
    choices = random_bits(seed, jnp.arange(num_moves, dtype="u4"), jnp.uint32(0)) % num_choices

    def move(turn: Array, state: GraphState) -> GraphState:
        u, v = pair = at(at(plan.pairs, turn), at(choices, turn))
        chosen, parents = state.chosen, state.parents
        for variable in u, v:
            parents = put(parents, variable, jnp.zeros_like(parents[:1]))
        below = _descendants(plan, parents, pair)
        sides = pair, jnp.stack([below, below[::-1]])
        weights = lax.map(lambda side: _weigh(plan, *side), sides)

        def attempt(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            number, is_due, kept = carry
            bits = threefry4(seed, state.chains, turn.astype(jnp.uint32), number)
            bound = _combine(bits[2], weights)
            weight = _Weight(*(jnp.where(bound, x[:, 1], x[:, 0]) for x in weights))
            inputs = jnp.stack(bits[:2]), *sides, bound, weight
            drawn, is_valid, is_bound = lax.map(lambda side: _draw(plan, *side), inputs)
            is_acyclic = is_valid[0] & is_valid[1] & ~(is_bound[0] & is_bound[1])
            return number + 1, is_due & ~is_acyclic, jnp.where(is_due & is_acyclic, drawn, kept)

        start = jnp.uint32(0), jnp.ones(state.chains.shape, bool), take(chosen, pair)
        kept = lax.while_loop(lambda c: (c[0] < _ATTEMPTS) & c[1].any(), attempt, start)[2]
        for variable, drawn in zip((u, v), kept, strict=True):
            chosen = put(chosen, variable, drawn[None])
            parents = put(parents, variable, take(plan.masks, drawn).T[None])
        return state._replace(chosen=chosen, parents=parents)

    state = repeat(num_moves, move, state)
    return state._replace(num_sweeps=state.num_sweeps + 1), None


KERNEL = Kernel(init, step, GraphState(1, 2, 0, None))  # type: ignore[arg-type]


def _descendants(plan: GraphPlan, parents: Array, roots: Array) -> UInt32[Array, "root word chain"]:
    """The roots and all that they reach. Each pass takes in the children of what is reached."""
    count, num_words, num_chains = parents.shape
    words = jnp.arange(num_words, dtype=jnp.int32)[:, None]

    def bit_of(variable: Array) -> Array:
        bit = jnp.uint32(1) << (variable & (WORD - 1)).astype(jnp.uint32)
        return jnp.where(words == variable >> 5, bit, 0)

    def visit(place: Array, reached: Array) -> Array:
        variable = at(plan.order, place)
        shared = at(parents, variable) & reached
        is_child = sum(shared[:, word : word + 1] != 0 for word in range(num_words)) > 0
        return reached | jnp.where(is_child, bit_of(variable), 0)

    def grow(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        reached = repeat(count, visit, carry[0])
        return reached, (reached != carry[0]).any()

    start = jnp.broadcast_to(bit_of(roots[:, None, None]), (len(roots), num_words, num_chains))
    return lax.while_loop(lambda carry: carry[1], grow, (start, jnp.bool_(True)))[0]


def _kinds(mask: UInt32[Array, "word chain"], below: Array) -> tuple[Array, Array]:
    """Whether a set makes no cycle by itself, and whether it is bound to the partner."""
    own, other = (sum(words != 0) for words in mask & below)
    return jnp.equal(own, 0), jnp.greater(other, 0)


def _share(plan: GraphPlan, group: Array, exponent: Array) -> Array:
    return at(plan.mantissas, group) >> (at(plan.exponents, group) - exponent).astype(jnp.uint32)


def _weigh(plan: GraphPlan, variable: Array, below: Array) -> _Weight:
    """The weight of a variable's groups with free heads, and of those with bound ones."""
    kinds = jnp.array([False, True])[:, None]

    def add(group: Array, weight: _Weight) -> _Weight:
        is_valid, is_bound = _kinds(at(plan.heads, group)[:, None], below)
        exponent = jnp.where(weight.total == 0, at(plan.exponents, group), weight.exponent)
        share = jnp.where(is_valid & (is_bound == kinds), _share(plan, group, exponent), 0)
        return _Weight(weight.total + share, exponent)

    zeros = jnp.zeros((2, below.shape[-1]), jnp.int32)
    first, stop = at(plan.first_groups, variable), at(plan.first_groups, variable + 1)
    return lax.fori_loop(first, stop, add, _Weight(zeros.astype(jnp.uint32), zeros))


def _combine(bits: Array, weights: _Weight) -> Bool[Array, "side chain"]:
    """Whether u takes a bound head, and whether v does. Both cannot."""
    cost = weights.cost
    u, v = (Cost(*(x[side] for x in cost)) for side in range(2))
    ways = Cost(*(x[jnp.array([0, 1, 0])] for x in u)).plus(
        Cost(*(x[jnp.array([0, 0, 1])] for x in v))
    )
    least = jnp.minimum(jnp.minimum(ways.whole[0], ways.whole[1]), ways.whole[2])
    neither, only_u, only_v = Cost(ways.whole - least + 2, ways.fraction).exp2() * ways.possible
    point = uniform_below(bits, neither + only_u + only_v)
    return jnp.stack([point < only_u, point >= only_u + neither])


def _draw(
    plan: GraphPlan, bits: Array, variable: Array, below: Array, bound: Array, weight: _Weight
) -> tuple[Int32[Array, " chain"], Array, Array]:
    """A set from the groups of the kind that each chain chose, by weight, and its own `_kinds`."""

    def subtract(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        group, rest, drawn, point = carry
        is_valid, is_bound = _kinds(at(plan.heads, group)[:, None], below)
        share = jnp.where(is_valid & (is_bound == bound), _share(plan, group, weight.exponent), 0)
        left = rest - share.astype(jnp.int32)
        return group + 1, left, drawn + (left >= 0), jnp.where(rest >= 0, rest, point)

    first, point = at(plan.first_groups, variable), uniform_below(bits, weight.total).astype("i4")
    start: tuple[Array, ...] = first, point, jnp.full_like(point, first), point
    _, _, group, point = lax.while_loop(lambda carry: (carry[1] >= 0).any(), subtract, start)
    point <<= take(plan.exponents, group) - weight.exponent  # in the group's own units

    def halve(span: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (span[0] + span[1]) >> 1
        is_later = take(plan.ends, middle) <= point
        return jnp.where(is_later, middle + 1, span[0]), jnp.where(is_later, span[1], middle)

    low, high = take(plan.members, group).T
    drawn = lax.while_loop(lambda span: (span[0] < span[1]).any(), halve, (low, high))[0]
    return drawn, *_kinds(take(plan.masks, drawn).T, below)
