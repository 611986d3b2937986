"""Iterated conditional modes (Besag 1986), on the host and from many random starts at once.

Nothing points to a state that is planted in tables of three or more variables, except from the few
starts that lie near it by luck. A climb is cheap enough to try hundreds.
"""

from collections.abc import Sequence

import numpy as np
import scipy
from jaxtyping import Float, Int

from jaxsample.core.bits import host_uniforms
from jaxsample.models.codes import sum_tables
from jaxsample.models.factors import Stack

_BATCH, _MOST_BATCHES, _MOST_LOOKUPS = 32, 8, 2**23
_ROUNDS = 30
_FLOOR, _STEPS_PER_NAT = -20.0, 2**14
"""Logs are rounded, so that the last bits of the host's floats change no climb."""
_SEED = np.uint32(0), np.uint32(2)


def summits(logs: Sequence[Stack], sizes: np.ndarray) -> Int[np.ndarray, "climb variable"]:
    """Where the climbs end, highest first. The same every time."""
    logs = [
        stack._replace(values=np.rint(stack.values.clip(_FLOOR) * _STEPS_PER_NAT))
        for stack in map(Stack.relative, logs)
    ]
    fields = [_Field(stack, axis, len(sizes)) for stack in logs for axis in range(len(stack.shape))]
    absent = np.where(np.arange(sizes.max()) < sizes[:, None, None], 0, -np.inf)

    def climb(batch: int) -> np.ndarray:
        first, *rounds = host_uniforms(_SEED, batch, (1 + _ROUNDS, len(sizes), _BATCH))
        states = (first * sizes[:, None]).astype(np.int32)
        for chances in rounds:
            totals = absent.repeat(_BATCH, axis=1)
            for field in fields:
                totals[..., : field.size] += field.given(states)
            moving = chances < 0.5  # were all to move at once, they would oscillate
            states[moving] = totals.argmax(axis=2)[moving]
        return states.T

    affordable = _MOST_LOOKUPS // (_BATCH * sum(stack.scopes.size for stack in logs))
    ends = np.vstack([climb(batch) for batch in range(np.clip(affordable, 1, _MOST_BATCHES))])
    heights = sum_tables(np, [(stack.scopes, stack.values) for stack in logs], ends)
    return ends[np.argsort(-heights, kind="stable")]


class _Field:
    """What a stack of tables adds to the log weights of the variables on one of its axes."""

    def __init__(self, logs: Stack, axis: int, num_variables: int) -> None:
        count, self.size = len(logs.ids), logs.shape[axis]
        self._rows = np.moveaxis(logs.values, 1 + axis, -1).reshape(-1, self.size).astype("f4")
        self._tables = np.arange(count, dtype=np.int32)[:, None]
        self._others = [(logs.scopes[:, a], n) for a, n in enumerate(logs.shape) if a != axis]
        entries = np.ones(count, "f4"), (logs.scopes[:, axis], np.arange(count))
        self._by_variable = scipy.sparse.csr_array(entries, shape=(num_variables, count))

    def given(
        self, states: Int[np.ndarray, "variable climb"]
    ) -> Float[np.ndarray, "variable climb state"]:
        index = np.broadcast_to(self._tables, (len(self._tables), _BATCH))
        for variables, size in self._others:
            index = index * size + states.take(variables, axis=0)
        terms = self._rows.take(index, axis=0).reshape(len(index), -1)
        return (self._by_variable @ terms).reshape(*states.shape, self.size)
