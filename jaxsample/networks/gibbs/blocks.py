"""Join variables that single-site updates cannot move apart: those tied by zeros or near-zeros."""

import collections
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxsample.models.factors import Stack
from jaxsample.networks.problem import FREE, Problem

_STRONG = 2.0
"""The strength of a tie from which its pair is joined: |J| of 1 for two spins."""
_FLOOR = -69.0
"""How far below the least finite log a zero is taken to lie."""


class Blocks(NamedTuple):
    leaders: np.ndarray
    """For each variable, one member of its block, the same for all of them."""
    complete: bool
    """Whether every strongly tied pair lies within a block."""


class Ties(NamedTuple):
    pairs: Int[np.ndarray, "tie 2"]
    strengths: Float[np.ndarray, " tie"]
    """The range of the pair's interaction in one table, in nats."""


def find_blocks(problem: Problem, ties: Ties, clamped: Sequence[Stack], limit: int) -> Blocks:
    """Join the strongest ties first, while a block and its blanket have at most `limit` states."""
    leaders, strong = np.arange(len(problem.sizes)), ties.strengths >= _STRONG
    pairs = ties.pairs[strong][np.argsort(-ties.strengths[strong], kind="stable")].tolist()
    if not pairs:
        return Blocks(leaders, complete=True)
    tied, sizes = set(itertools.chain.from_iterable(pairs)), problem.sizes.tolist()
    reach = collections.defaultdict(set)  # a block's members and blanket, by its leader
    for stack in clamped:
        for scope in stack.scopes.tolist():
            for variable in tied.intersection(scope):
                reach[variable].update(scope)
    members, complete = {variable: [variable] for variable in tied}, True
    for pair in pairs:
        first, second = leaders[pair].tolist()
        if first == second:
            continue
        too_many = max(len(reach[first]), len(reach[second])) > limit.bit_length()
        if too_many or math.prod(sizes[v] for v in reach[first] | reach[second]) > limit:
            complete = False
            continue
        reach[first] |= reach.pop(second)
        leaders[members[second]] = first
        members[first] += members.pop(second)
    return Blocks(leaders, complete)


def find_ties(problem: Problem) -> Ties:
    """Of free variables. They are judged before clamping, so that the evidence's values cannot
    change the blocks, and with them the compiled kernel."""
    pairs, strengths = [np.empty((0, 2), np.int64)], [np.empty(0)]
    for stack in problem.coupled:
        logs = stack.relative().values
        logs = np.maximum(logs, logs.min(initial=0, where=logs > -np.inf) + _FLOOR)
        for first, second in itertools.combinations(range(len(stack.shape)), 2):
            interaction = logs - logs.mean(axis=1 + first, keepdims=True)
            interaction -= interaction.mean(axis=1 + second, keepdims=True)
            strength = np.ptp(interaction.reshape(len(logs), -1), axis=1).round(6)
            ends = stack.scopes[:, [first, second]]
            free = (problem.fixed[ends] == FREE).all(axis=1)
            pairs.append(ends[free])
            strengths.append(strength[free])
    return Ties(np.concatenate(pairs), np.concatenate(strengths))
