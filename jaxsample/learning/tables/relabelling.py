"""Give the states of a latent variable the same meaning in every draw.

Renaming the states of a variable that is never observed leaves the likelihood as it was. Under a
prior that treats them alike, chains settle on different names, and a plain average of their tables
would blur the states into one. Predictions for the other variables are the same under any names.

Where the prior or a few filled cells tell the states apart, each naming is a mode of its own
weight, which data augmentation never leaves. `LatentLabels.switch` moves between them.
"""

import functools
from collections.abc import Iterable

import numpy as np
import scipy
from jaxtyping import Bool, Float

from jaxsample.formats.matching import BLANK
from jaxsample.learning.tables.completions import Completions
from jaxsample.learning.tables.inputs import TrainingSet
from jaxsample.learning.tables.parameters import ByChain
from jaxsample.models.factors import spread

_SCARCE, _SCARCE_PAIR = 0.4, 0.05
"""Filled cells for each blank: of all a variable's states, and of the two that fill fewest."""


class LatentLabels:
    """The states of the variables that have no filled cell, or few.

    The prior tells apart the states of those that are *named*, and treats alike those of the
    *nameless*. Those of the *scarce* are named by a few filled cells.
    """

    def __init__(
        self,
        data: TrainingSet,
        is_informed: Bool[np.ndarray, "variable case"],
        plan: Completions,
        prior: np.ndarray,
    ) -> None:
        self._parameters, self._plan, self._prior = (parameters := data.parameters), plan, prior
        needed = np.einsum("vc,c", is_informed, data.weights)
        filled = np.einsum("vc,c", data.codes != BLANK, data.weights)
        latent = np.flatnonzero((needed > 0) & (filled == 0)).tolist()
        partly = np.flatnonzero((filled > 0) & (filled < needed)).tolist()
        scarce = [v for v in partly if _is_scarce(data, v, needed[v] - filled[v])]
        self._mentions = {v: list(parameters.mentions(v)) for v in (*latent, *scarce)}
        nameless = filter(self._is_symmetric, latent)
        self._nameless = sorted(nameless, key=lambda v: -parameters.depths[v])  # children first
        self._named = [v for v in latent if v not in self._nameless]
        self._scarce = [v for v in scarce if parameters.domain.sizes[v] > 1]

    def switch(self, rng: np.random.RandomState, log_tables: ByChain) -> ByChain:
        """Metropolis moves that swap two states of a variable in every table that mentions it.

        Only the prior judges the swaps of named variables. Those of scarce ones need the
        likelihood too, which costs about a sweep.
        """
        for variables, needs_cases in ((self._named, False), (self._scarce, True)):
            if variables:
                # Linked variables may have to swap together, so some proposals take several.
                count = min(rng.geometric(0.7), len(variables))
                proposed = self._swapped(rng, log_tables, rng.choice(variables, count, False))
                gain = self._log_density(proposed, needs_cases)
                gain -= self._log_density(log_tables, needs_cases)
                accepted = -rng.standard_exponential(len(gain)) < gain
                log_tables = np.where(accepted[:, None], proposed, log_tables)
        return log_tables

    def align(self, counts: Float[np.ndarray, "draw entry"]) -> None:
        """Permute each draw's nameless states, in place, to be closest to the last draw's."""
        parameters = self._parameters
        for turn, variable in enumerate(self._nameless):
            later, profiles = self._nameless[turn + 1 :], []
            for owner, axis in self._mentions[variable]:
                unsettled = [1 + i for i, v in enumerate(parameters.scopes[owner]) if v in later]
                summed = parameters.table(counts, owner).sum(tuple(unsettled), keepdims=True)
                by_state = np.moveaxis(summed, axis, 1)
                profiles.append(by_state.reshape(*by_state.shape[:2], -1))
            roots = np.sqrt(np.concatenate(profiles, axis=-1))  # for the Hellinger distance
            match = functools.partial(scipy.optimize.linear_sum_assignment, maximize=True)
            orders = np.array([match(each)[1] for each in roots[-1] @ roots.transpose(0, 2, 1)])
            for owner, axis in self._mentions[variable]:
                table = parameters.table(counts, owner)
                along_axis = spread(orders, [0, table.ndim + axis], table.ndim)
                table[...] = np.take_along_axis(table, along_axis, axis)

    def _is_symmetric(self, variable: int) -> bool:
        return not any(
            np.ptp(self._parameters.table(self._prior, owner), axis).any()
            for owner, axis in self._mentions[variable]
        )

    def _swapped(
        self, rng: np.random.RandomState, log_tables: ByChain, variables: Iterable[int]
    ) -> ByChain:
        swapped = log_tables.copy()
        for variable in variables:
            # Two independent states, which may be the same: a sure swap would be periodic.
            order = np.arange(self._parameters.domain.sizes[variable])
            pair = rng.randint(len(order), size=2)
            order[pair] = pair[::-1]
            for owner, axis in self._mentions[variable]:
                table = self._parameters.table(swapped, owner)
                table[...] = table.take(order, axis)
        return swapped

    def _log_density(self, log_tables: ByChain, with_cases: bool) -> Float[np.ndarray, " chain"]:
        """Up to terms that no swap changes. It is -inf if a zero of the prior has moved."""
        allowed = self._prior > 0
        logs = log_tables[:, allowed] @ self._prior[allowed]
        return logs + self._plan.log_likelihood(log_tables) if with_cases else logs


def _is_scarce(data: TrainingSet, variable: int, num_blanks: float) -> bool:
    """Whether so few cells are filled that the blanks can hold states to each other's names."""
    codes, size = data.codes[variable], data.parameters.domain.sizes[variable]
    filled = np.bincount(codes[codes != BLANK], data.weights[codes != BLANK], size)
    return bool(min(filled.sum() / _SCARCE, np.sort(filled)[:2].sum() / _SCARCE_PAIR) < num_blanks)
