"""The general energy model: tables of log-potentials, of any order, over categorical variables."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float, Int

from jaxsample.core.errors import ModelError
from jaxsample.models.codes import sum_tables
from jaxsample.models.energy.base import EnergyModel, Structure, parameter, static_indices
from jaxsample.models.variables import State, Variables


class FactorGraph(EnergyModel):
    """log_weight = sum_f table_f[x over the scope of f], where an entry of -inf forbids a state.

    `num_states` has a number for each variable. Each batch of `factors` is a pair: variable
    indices of shape `(F, A)`, and either `F` tables of `A` axes each, or one table that all of
    them share, in training too. `js.to_factor_graph` makes one from any network.

    >>> potts = FactorGraph([3, 3, 3], [([[0, 1], [1, 2]], 2 * np.eye(3))])
    >>> print(potts.log_weight([2, 2, 0]))
    2.0
    """

    tables: tuple[Float[ArrayLike, "..."], ...]
    _PARAMETERS = ("tables",)
    _TAKES_ZEROS = True

    def __init__(
        self,
        num_states: Any,
        factors: Iterable[tuple[Any, Any]],
        *,
        names: Iterable[str] | None = None,
        states: Iterable[Iterable[State]] | None = None,
    ) -> None:
        sizes, batches = static_indices("The numbers of states", num_states), list(factors)
        if sizes.ndim != 1 or (sizes < 1).any():
            raise ModelError("num_states must hold one positive number for each variable.")
        if not all(isinstance(batch, tuple | list) and len(batch) == 2 for batch in batches):
            raise ModelError("factors must be a list of pairs: scopes, and their tables.")
        scopes = [static_indices("The scopes", given) for given, _ in batches]
        if any(batch.ndim != 2 or not batch.size for batch in scopes):
            raise ModelError("The scopes of a batch must have shape (F, A), and not be empty.")
        domain = None
        if names is not None or states is not None:
            names = map(str, range(len(sizes))) if names is None else names
            domain = Variables.of_sizes(sizes, names, states)
        tables = (parameter("Log-potentials", given, zeros=True) for _, given in batches)
        self._set(Structure(sizes, scopes, domain), tuple(tables))
        for batch, table, shape in zip(scopes, self.tables, self._shapes, strict=True):
            if np.shape(table) != shape or (sizes[batch] != sizes[batch[0]]).any():
                raise ModelError(
                    f"The batch that starts with the scope {batch[0].tolist()} needs tables of "
                    f"shape {shape}, and like numbers of states in every scope; "
                    f"its tables have shape {np.shape(table)}."
                )

    @property
    def scopes(self) -> tuple[Int[np.ndarray, "factor order"], ...]:
        return self.structure.scopes

    @property
    def _shapes(self) -> list[tuple[int, ...]]:
        return [
            batch.shape[: np.ndim(table) > batch.shape[1]]
            + tuple(self.structure.sizes[batch[0]].tolist())
            for batch, table in zip(self.scopes, self.tables, strict=True)
        ]

    def _log_weight(self, xp: Any, rows: Any) -> Any:
        return sum_tables(xp, self.log_tables(), rows)

    def log_tables(self) -> list[tuple[np.ndarray, Any]]:
        return list(zip(self.scopes, self.tables, strict=True))
