"""Gibbs sampling of graphs: draw the parents of two variables jointly (Goudie and Mukherjee 2016).

Take away all the arcs into u and v. Their new parents may then be any sets without descendants of
their own, unless u's set holds a descendant of v while v's holds one of u. So each variable's sets
are `free` of both, or `bound` to the other, and there are three ways to combine them. One draw can
add, drop or reverse an arc and rewire both of its ends.

The chains' states are graphs and not orders, so every graph has the same prior probability.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Int32, UInt32

from jaxsample.core import fixed, portable
from jaxsample.core.bits import Purpose, derive, philox, random_bits, uniform_below
from jaxsample.core.fixed import IMPOSSIBLE, Cost
from jaxsample.core.indexing import at, put, repeat, take
from jaxsample.learning.structure.families import ParentSets
from jaxsample.learning.structure.scores import BIT, NAT
from jaxsample.runtime.kernel import Kernel

MOST_SETS = 2**10
"""For each variable."""

_MANTISSA_BITS = 20  # so that the weights of all of a variable's sets add up within a word
_NUM_PARTNERS = 2**7
_WORD = 32


class GraphPlan(NamedTuple):
    """A set weighs `mantissa / 2^exponent`. Each variable's sets come heaviest first."""

    masks: UInt32[Array, "variable*set word"]
    """A bit for each parent."""
    exponents: Int32[Array, " variable*set"]
    mantissas: UInt32[Array, " variable*set"]
    num_sets: Int32[Array, " variable"]
    partners: Int32[Array, "variable partner"]
    """Who is drawn together with each variable. The likelier an arc, the more often."""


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
    rows = jnp.arange(len(chosen), dtype=jnp.int32)[:, None] * MOST_SETS + chosen
    return GraphState(chosen, take(plan.masks, rows).swapaxes(1, 2), chains, jnp.uint32(0))


def step(key: Array, plan: GraphPlan, state: GraphState) -> tuple[GraphState, None]:
    """Draw each variable's parents together with a partner's, which all the chains share."""
    seed = derive(key, Purpose.STRUCTURE, state.num_sweeps)

    def move(u: Array, state: GraphState) -> GraphState:
        stream, zero = u.astype(jnp.uint32), jnp.uint32(0)
        v = at(at(plan.partners, u), random_bits(seed, zero, stream) % _NUM_PARTNERS)
        bits = philox(seed, state.chains, stream, zero, zero)
        chosen, parents = state.chosen, state.parents
        for variable in u, v:
            parents = put(parents, variable, jnp.zeros_like(parents[:1]))
        below = _descendants(parents, jnp.stack([u, v]))
        pair = (u, below), (v, below[::-1])
        weights = [_weigh(plan, *one) for one in pair]
        for one, weight, is_bound, own_bits in zip(
            pair, weights, _combine(bits[2], *weights), bits, strict=False
        ):
            weight = _Weight(*(jnp.where(is_bound, x[1], x[0]) for x in weight))
            drawn = _draw(own_bits, plan, *one, is_bound, weight)
            chosen = put(chosen, one[0], drawn[None])
            parents = put(parents, one[0], take(plan.masks, one[0] * MOST_SETS + drawn).T[None])
        return state._replace(chosen=chosen, parents=parents)

    state = repeat(len(plan.num_sets), move, state)
    return state._replace(num_sweeps=state.num_sweeps + 1), None


KERNEL = Kernel(init, step, GraphState(1, 2, 0, None))  # type: ignore[arg-type]


def _descendants(parents: Array, roots: Array) -> UInt32[Array, "root word chain"]:
    """The roots and all that they reach. Each pass takes in the children of what is reached."""
    count, num_words, num_chains = parents.shape
    words = jnp.arange(num_words, dtype=jnp.int32)[:, None]

    def bit_of(variable: Array) -> Array:
        bit = jnp.uint32(1) << (variable & (_WORD - 1)).astype(jnp.uint32)
        return jnp.where(words == variable >> 5, bit, 0)

    def visit(variable: Array, reached: Array) -> Array:
        shared = at(parents, variable) & reached
        is_child = sum(shared[:, word : word + 1] != 0 for word in range(num_words)) > 0
        return reached | jnp.where(is_child, bit_of(variable), 0)

    def grow(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        reached = repeat(count, visit, carry[0])
        return reached, (reached != carry[0]).any()

    start = jnp.broadcast_to(bit_of(roots[:, None, None]), (len(roots), num_words, num_chains))
    return lax.while_loop(lambda carry: carry[1], grow, (start, jnp.bool_(True)))[0]


def _kinds(plan: GraphPlan, row: Array, below: Array) -> tuple[Array, Array]:
    """Whether a set makes no cycle by itself, and whether it is bound to the partner."""
    shared = at(plan.masks, row)[:, None] & below
    own, other = (sum(words != 0) for words in shared)
    return jnp.equal(own, 0), jnp.greater(other, 0)


def _share(plan: GraphPlan, row: Array, exponent: Array) -> Array:
    return at(plan.mantissas, row) >> (at(plan.exponents, row) - exponent).astype(jnp.uint32)


def _weigh(plan: GraphPlan, variable: Array, below: Array) -> _Weight:
    """The weight of a variable's free sets, and of its bound ones."""
    kinds = jnp.array([False, True])[:, None]

    def add(number: Array, weight: _Weight) -> _Weight:
        row = variable * MOST_SETS + number
        is_valid, is_bound = _kinds(plan, row, below)
        belongs = is_valid & (is_bound == kinds)
        exponent = jnp.where(weight.total == 0, at(plan.exponents, row), weight.exponent)
        return _Weight(weight.total + jnp.where(belongs, _share(plan, row, exponent), 0), exponent)

    zeros = jnp.zeros((2, below.shape[-1]), jnp.int32)
    return repeat(at(plan.num_sets, variable), add, _Weight(zeros.astype(jnp.uint32), zeros))


def _combine(bits: Array, u: _Weight, v: _Weight) -> tuple[Bool[Array, " chain"], ...]:
    """Whether u takes a bound set, and whether v does. Both cannot."""
    free_u, bound_u, free_v, bound_v = (
        Cost(*kind) for one in (u, v) for kind in zip(*one.cost, strict=True)
    )
    ways = free_u.plus(free_v), bound_u.plus(free_v), free_u.plus(bound_v)
    least = jnp.minimum(jnp.minimum(ways[0].whole, ways[1].whole), ways[2].whole)
    neither, only_u, only_v = (
        Cost(w.whole - least + 2, w.fraction).exp2() * w.possible for w in ways
    )
    point = uniform_below(bits, neither + only_u + only_v)
    return point < only_u, point >= only_u + neither


def _draw(
    bits: Array, plan: GraphPlan, variable: Array, below: Array, bound: Array, weight: _Weight
) -> Int32[Array, " chain"]:
    """One of the sets of the kind that each chain chose, by its weight."""

    def subtract(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        number, rest, drawn = carry
        row = variable * MOST_SETS + number
        is_valid, is_bound = _kinds(plan, row, below)
        share = jnp.where(is_valid & (is_bound == bound), _share(plan, row, weight.exponent), 0)
        rest -= share.astype(jnp.int32)
        return number + 1, rest, drawn + (rest >= 0)

    point = uniform_below(bits, weight.total).astype(jnp.int32)
    start = jnp.int32(0), point, jnp.zeros_like(point)
    return lax.while_loop(lambda carry: (carry[1] >= 0).any(), subtract, start)[2]


def plan_graphs(sets: list[ParentSets], arcs: np.ndarray, sharpness: float = 1) -> GraphPlan:
    """For graphs in proportion to their posterior probability to the power of `sharpness`.

    `arcs` is a guess at how likely each is.
    """
    count = len(sets)
    members = np.zeros((count, MOST_SETS, _WORD * (count // _WORD + 1)), bool)
    costs = np.zeros((count, MOST_SETS), np.int64)
    for child, (parents, scores) in enumerate(sets):
        np.put_along_axis(members[child, : len(scores)], parents, True, axis=1)
        costs[child, : len(scores)] = np.minimum(sharpness * (scores[0] - scores), 2**28 * BIT)
    members[..., count] = False
    masks = np.packbits(members[..., : _WORD * -(-count // _WORD)], -1, "little").view("<u4")
    exponents, fractions = np.divmod(costs.ravel(), BIT)
    mantissas = np.rint(portable.exp(-fractions / NAT) * 2**_MANTISSA_BITS)

    affinities = np.cumsum((np.sqrt(arcs + arcs.T) + 0.1 / count) * ~np.eye(count, dtype=bool), 1)
    points = (np.arange(_NUM_PARTNERS) + 0.5) / _NUM_PARTNERS
    fields: Any = (
        masks.reshape(count * MOST_SETS, -1),
        exponents.astype(np.int32),
        mantissas.astype(np.uint32),
        np.array([len(each.scores) for each in sets], np.int32),
        np.array([np.searchsorted(row, points * row[-1]) for row in affinities], np.int32),
    )
    return GraphPlan(*fields)
