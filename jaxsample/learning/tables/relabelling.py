"""Give the states of a latent variable the same meaning in every draw.

Renaming the states of a variable that is never observed leaves the likelihood as it was. Under a
prior that treats them alike, chains settle on different names, and a plain average of their tables
would blur the states into one. Predictions for the other variables are the same under any names.
"""

from collections.abc import Iterable

import numpy as np
from jaxtyping import Float

from jaxsample.learning.tables.entries import Entries
from jaxsample.models.factors import spread


def interchangeable(entries: Entries, prior: np.ndarray, latent: Iterable[int]) -> list[int]:
    """The latent variables whose states the prior cannot tell apart, children before parents."""

    def symmetric(variable: int) -> bool:
        mentions = entries.mentions(variable)
        return not any(np.ptp(entries.table(prior, owner), axis).any() for owner, axis in mentions)

    return sorted(filter(symmetric, latent), key=lambda variable: -entries.depths[variable])


def relabel(entries: Entries, counts: Float[np.ndarray, "draw entry"], latent: list[int]) -> None:
    """Permute each draw's states, in place, so that its counts are closest to the last draw's."""
    from scipy.optimize import linear_sum_assignment

    for turn, variable in enumerate(latent):
        mentions, profiles = list(entries.mentions(variable)), []
        for owner, axis in mentions:
            scope = entries.scopes[owner]
            unsettled = tuple(1 + i for i, other in enumerate(scope) if other in latent[turn + 1 :])
            summed = entries.table(counts, owner).sum(axis=unsettled, keepdims=True)
            profiles.append(
                np.moveaxis(summed, axis, 1).reshape(len(counts), summed.shape[axis], -1)
            )
        roots = np.sqrt(np.concatenate(profiles, axis=-1))  # for the Hellinger distance
        likenesses = roots[-1] @ roots.transpose(0, 2, 1)
        orders = np.array([linear_sum_assignment(each, maximize=True)[1] for each in likenesses])
        for owner, axis in mentions:
            table = entries.table(counts, owner)
            along_axis = spread(orders, [0, table.ndim + axis], table.ndim)
            table[...] = np.take_along_axis(table, along_axis, axis)
