"""Give the states of a latent variable the same meaning in every draw.

Renaming the states of a variable that is never observed leaves the likelihood as it was. Under a
prior that treats them alike, chains settle on different names, and a plain average of their tables
would blur the states into one. Predictions for the other variables are the same under any names.

Where the prior or a few filled cells tell the states apart, each naming is a mode of its own
weight, which data augmentation never leaves. `LabelSwitch` moves between them.
"""

from collections.abc import Iterable

import numpy as np
import scipy
from jaxtyping import Float

from jaxsample.learning.tables.augmentation import ByChain, log_likelihood
from jaxsample.learning.tables.completions import Completions
from jaxsample.learning.tables.parameters import Parameters
from jaxsample.models.factors import spread


class LabelSwitch:
    """Metropolis moves that swap two states of a variable in every table that mentions it.

    `latent` variables have no filled cell, so only the prior judges their swaps. Those of `scarce`
    ones need the likelihood too, which costs about a sweep.
    """

    def __init__(
        self,
        parameters: Parameters,
        plan: Completions,
        prior: np.ndarray,
        latent: list[int],
        scarce: list[int],
    ) -> None:
        self._parameters, self._plan, self._prior = parameters, plan, prior
        self._latent, self._scarce = (
            [v for v in some if parameters.domain.sizes[v] > 1] for some in (latent, scarce)
        )
        self._mentions = {v: list(parameters.mentions(v)) for v in (*latent, *scarce)}

    def __call__(self, rng: np.random.RandomState, log_tables: ByChain) -> ByChain:
        for variables, needs_cases in ((self._latent, False), (self._scarce, True)):
            if variables:
                # Linked variables may have to swap together, so some proposals take several.
                count = min(rng.geometric(0.7), len(variables))
                proposed = self._swapped(rng, log_tables, rng.choice(variables, count, False))
                gain = self._log_density(proposed, needs_cases)
                gain -= self._log_density(log_tables, needs_cases)
                accepted = -rng.standard_exponential(len(gain)) < gain
                log_tables = np.where(accepted[:, None], proposed, log_tables)
        return log_tables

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
        return logs + log_likelihood(self._plan, log_tables) if with_cases else logs


def interchangeable(parameters: Parameters, prior: np.ndarray, latent: Iterable[int]) -> list[int]:
    """The latent variables whose states the prior cannot tell apart, children before parents."""

    def symmetric(variable: int) -> bool:
        mentions = parameters.mentions(variable)
        return not any(
            np.ptp(parameters.table(prior, owner), axis).any() for owner, axis in mentions
        )

    return sorted(filter(symmetric, latent), key=lambda variable: -parameters.depths[variable])


def relabel(
    parameters: Parameters, counts: Float[np.ndarray, "draw entry"], latent: list[int]
) -> None:
    """Permute each draw's states, in place, so that its counts are closest to the last draw's."""
    for turn, variable in enumerate(latent):
        mentions, profiles = list(parameters.mentions(variable)), []
        for owner, axis in mentions:
            scope = parameters.scopes[owner]
            unsettled = tuple(1 + i for i, other in enumerate(scope) if other in latent[turn + 1 :])
            summed = parameters.table(counts, owner).sum(axis=unsettled, keepdims=True)
            profiles.append(
                np.moveaxis(summed, axis, 1).reshape(len(counts), summed.shape[axis], -1)
            )
        roots = np.sqrt(np.concatenate(profiles, axis=-1))  # for the Hellinger distance
        likenesses = roots[-1] @ roots.transpose(0, 2, 1)
        orders = np.array(
            [scipy.optimize.linear_sum_assignment(each, maximize=True)[1] for each in likenesses]
        )
        for owner, axis in mentions:
            table = parameters.table(counts, owner)
            along_axis = spread(orders, [0, table.ndim + axis], table.ndim)
            table[...] = np.take_along_axis(table, along_axis, axis)
