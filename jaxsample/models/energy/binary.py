"""Energy models of binary variables: Ising models and restricted Boltzmann machines."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float, Int

from jaxsample.core.checks import require_memory
from jaxsample.core.errors import ModelError
from jaxsample.models.codes import is_traced, weigh
from jaxsample.models.energy.base import EnergyModel, Structure, parameter, static_indices
from jaxsample.models.variables import Variables

_BYTES_PER_SPIN = 64


class Ising(EnergyModel):
    """Spins s in {-1, 1}, with the codes 0 and 1, on any graph.

        log_weight = sum_e couplings[e] s[edges[e, 0]] s[edges[e, 1]] + sum_i fields[i] s[i]

    One number serves for all couplings or all fields. There is a spin for each field, or else as
    many as the edges name. Without `names`, the spins are called "0", "1" and so on.

    >>> print(Ising([[0, 1], [1, 2]], [1.0, -0.5], 0.25).log_weight([1, 1, 0]))
    1.75
    """

    couplings: Float[ArrayLike, " edge"]
    fields: Float[ArrayLike, " spin"]
    _PARAMETERS = "couplings", "fields"
    _STATES = -1, 1

    def __init__(
        self, edges: Any, couplings: Any, fields: Any = 0.0, *, names: Iterable[str] | None = None
    ) -> None:
        edges, fields = static_indices("The edges", edges), parameter("fields", fields)
        if edges.size and edges.shape[1:] != (2,):
            raise ModelError(f"The edges must have shape (E, 2), not {edges.shape}.")
        edges = edges.reshape(-1, 2)
        count = len(fields) if fields.ndim else int(edges.max(initial=-1)) + 1
        require_memory(count * _BYTES_PER_SPIN, f"{count:,} spins", "Number the spins from 0.")
        sizes = np.full(count, 2)
        domain = None if names is None else Variables.of_sizes(sizes, names, [self._STATES] * count)
        self._set(
            Structure(sizes, [edges], domain),
            parameter("couplings", couplings, (len(edges),)),
            parameter("fields", fields, (count,)),
        )

    @property
    def edges(self) -> Int[np.ndarray, "edge 2"]:
        return self.structure.scopes[0]

    @property
    def _shapes(self) -> list[tuple[int, ...]]:
        return [(len(self.edges),), (len(self),)]

    def _log_weight(self, xp: Any, rows: Any) -> Any:
        spins = (2 * rows - 1).astype(np.int8)
        bonds = spins[:, self.edges[:, 0]] * spins[:, self.edges[:, 1]]
        return _dot(xp, bonds, self.couplings) + _dot(xp, spins, self.fields)

    def log_tables(self) -> list[tuple[np.ndarray, np.ndarray]]:
        spins, biased = np.array(self._STATES), np.flatnonzero(self.fields)
        return [
            (self.edges, np.multiply.outer(self.couplings, np.outer(spins, spins))),
            (biased[:, None], np.multiply.outer(np.take(self.fields, biased), spins)),
        ]


class RBM(EnergyModel):
    """A restricted Boltzmann machine: visible units v and then hidden units h, all 0 or 1.

        log_weight = v @ weights @ h + visible_bias @ v + hidden_bias @ h

    >>> print(RBM([[1.0], [2.0]], [0.0, 0.5], -1.0).log_weight([0, 1, 1]))
    1.5
    """

    weights: Float[ArrayLike, "visible hidden"]
    visible_bias: Float[ArrayLike, " visible"]
    hidden_bias: Float[ArrayLike, " hidden"]
    _PARAMETERS = "weights", "visible_bias", "hidden_bias"
    _STATES = 0, 1

    def __init__(self, weights: Any, visible_bias: Any = 0.0, hidden_bias: Any = 0.0) -> None:
        weights = parameter("weights", weights)
        if weights.ndim != 2 or not weights.size:
            raise ModelError(f"weights must have shape (visible, hidden), not {weights.shape}.")
        self._set(
            Structure(np.full(sum(weights.shape), 2)),
            weights,
            parameter("visible_bias", visible_bias, weights.shape[:1]),
            parameter("hidden_bias", hidden_bias, weights.shape[1:]),
        )

    @property
    def num_visible(self) -> int:
        return np.shape(self.visible_bias)[-1]

    def free_energy(self, visible: Any) -> Any:
        """-log of the weight of visible codes, on the last axis, with the hidden summed out."""

        def of_rows(xp: Any, rows: Any) -> Any:
            fields = _dot(xp, rows, self.weights) + xp.asarray(self.hidden_bias)[None]
            return -_dot(xp, rows, self.visible_bias) - xp.logaddexp(0, fields).sum(axis=1)

        self.require_single()
        sizes = self.structure.sizes[: self.num_visible]
        return weigh(visible, sizes, of_rows, traced=is_traced(self))

    @property
    def _shapes(self) -> list[tuple[int, ...]]:
        visible, hidden = self.num_visible, len(self) - self.num_visible
        return [(visible, hidden), (visible,), (hidden,)]

    def _log_weight(self, xp: Any, rows: Any) -> Any:
        visible, hidden = rows[:, : self.num_visible], rows[:, self.num_visible :]
        bonds = (_dot(xp, visible, self.weights) * hidden.astype(float)).sum(axis=1)
        return bonds + _dot(xp, visible, self.visible_bias) + _dot(xp, hidden, self.hidden_bias)

    def log_tables(self) -> list[tuple[np.ndarray, np.ndarray]]:
        pairs = np.argwhere(self.weights)
        bonds = np.multiply.outer(np.asarray(self.weights)[tuple(pairs.T)], [[0, 0], [0, 1]])
        biases = np.multiply.outer(np.append(self.visible_bias, self.hidden_bias), [0, 1])
        return [
            (pairs + np.array([0, self.num_visible]), bonds),
            (np.arange(len(self))[:, None], biases),
        ]


def _dot(xp: Any, integers: Any, parameters: Any) -> Any:
    """In full precision, which is not a GPU's default."""
    options = {} if xp is np else {"precision": "highest"}
    return xp.matmul(integers.astype(float), xp.asarray(parameters, float), **options)
