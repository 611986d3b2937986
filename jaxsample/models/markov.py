"""Markov networks."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from jaxsample.core import portable
from jaxsample.core.errors import ArgumentError, ModelError
from jaxsample.models.evidence import is_labelled
from jaxsample.models.factors import Stack, Table, as_floats, as_indices, log, stack_tables
from jaxsample.models.network import Network, check_scopes, names_in_order, shape_error
from jaxsample.models.variables import State, Variables

_MOST_ROUNDED = 2**10
_OWNER = "The factor over {scope}"
_LARGEST_LOG = 700  # exp of it, and of its negative, is still a normal float64


@dataclass(frozen=True)
class Factor:
    """Non-negative potentials, with an axis for each of `variables`, in order.

    With `log=True` the table holds their natural logs, of any size, and -inf for a zero.
    """

    variables: Sequence[str]
    table: Any
    log: bool = False


class MarkovNet(Network):
    """P(x) = prod_f f(x) / Z, from each variable's states and a list of factors.

    >>> net = MarkovNet({"a": [-1, 1], "b": [-1, 1]}, [Factor(["a", "b"], [[3, 1], [1, 3]])])
    >>> net.states("a")
    (-1, 1)
    """

    def __init__(self, states: Mapping[str, Sequence[State]], factors: Iterable[Factor]) -> None:
        if not isinstance(states, Mapping):
            raise ModelError("A MarkovNet's first argument maps each variable to its states.")
        domain = Variables.declare(states.keys(), states.values())
        factors = list(factors)
        tables = [_table_of(domain, factor) for factor in factors]
        if in_logs := any(factor.log for factor in factors):
            pairs = zip(factors, tables, strict=True)
            tables = [table if factor.log else _log_of(domain, table) for factor, table in pairs]
        self._build(domain, stack_tables(tables), in_logs)

    @classmethod
    def from_arrays(
        cls,
        num_states: Any,
        factors: Iterable[tuple[Any, Any]],
        *,
        names: Iterable[str] | None = None,
        states: Iterable[Iterable[State]] | None = None,
        log: bool = False,
    ) -> Self:
        """A network from each variable's number of states and batches of factors.

        A batch is a pair: variable indices of shape `(F, A)`, and either `F` tables of `A` axes
        each or one table that all of them share. With `log=True` the tables hold logs.
        """
        sizes = as_indices(num_states, "num_states")
        if sizes.ndim != 1:
            raise ModelError("num_states must hold one number for each variable.")
        stacks, count = [], 0
        for given_scopes, given_tables in factors:
            scopes = as_indices(given_scopes, "The scopes of a batch")
            values = as_floats(given_tables, "The tables of a batch").copy()
            if scopes.ndim == 2 and values.ndim == scopes.shape[1]:
                values = np.broadcast_to(values, (len(scopes), *values.shape))
            if not (values.ndim > 1 and scopes.shape == (len(values), values.ndim - 1)):
                raise ModelError(
                    "A batch needs scopes of shape (F, A), and F tables or one table of A axes; "
                    f"got shapes {scopes.shape} and {np.shape(given_tables)}."
                )
            if len(scopes):
                stacks.append(Stack(count + np.arange(len(scopes)), scopes, values))
            count += len(scopes)
        return cls.__new__(cls)._build(Variables.of_sizes(sizes, names, states), stacks, log)

    def _build(self, domain: Variables, stacks: Sequence[Stack], in_logs: bool) -> Self:
        for stack in stacks:
            check_scopes(domain, stack, _OWNER)
            _check_potentials(domain, stack, in_logs)
        if in_logs and all(map(_fits_floats, stacks)):
            stacks, in_logs = [s._replace(values=_exp(s.values)) for s in stacks], False
        vars(self).update(in_logs=in_logs)
        self._freeze(domain, domain.sizes, stacks)
        return self

    @property
    def factors(self) -> tuple[Factor, ...]:
        """The factors in the order given, with read-only tables: logs only if they must be."""
        tables = (self._stacks[stack].table(row) for stack, row in self._places)
        return tuple(
            Factor(tuple(self.variables[v] for v in scope), values, self.in_logs)
            for scope, values in tables
        )


def _table_of(domain: Variables, factor: Factor) -> Table:
    if not isinstance(factor, Factor):
        raise ModelError(f"A MarkovNet's factors are js.Factor, not {factor!r}.")
    names = names_in_order(factor.variables, "A factor's variables")
    what = _OWNER.format(scope=names)
    if not names:
        raise ModelError("A factor needs at least one variable.")
    if is_labelled(factor.table):
        raise ModelError(f"{what} must be a plain array, in the order of the states.")
    try:
        table = Table(tuple(map(domain.index, names)), as_floats(factor.table, what))
    except ArgumentError as error:
        raise ModelError(f"{what}: {error}") from None
    if table.values.ndim != len(names):
        raise shape_error(domain, what, table)
    return table


def _log_of(domain: Variables, table: Table) -> Table:
    _check_potentials(domain, stack_tables([table])[0], in_logs=False)
    return table._replace(values=log(table.values))


def _exp(logs: np.ndarray) -> np.ndarray:
    """With the same bits on every machine, and once for a table that a batch shares.

    A small shared table is rounded as by `np.exp`, so a grid still matches its old checkpoints.
    """
    if logs.strides[0] and (logs != logs[0]).any():
        return portable.exp(logs)
    exp = portable.nearest_exp if logs[0].size <= _MOST_ROUNDED else portable.exp
    return np.broadcast_to(exp(logs[:1]), logs.shape)


def _fits_floats(logs: Stack) -> bool:
    return bool(np.abs(logs.values).max(initial=0, where=logs.values > -np.inf) <= _LARGEST_LOG)


def _check_potentials(domain: Variables, stack: Stack, in_logs: bool) -> None:
    zero = -np.inf if in_logs else 0
    if (wrong := ~((stack.values >= zero) & (stack.values < np.inf))).any():
        row, *codes = np.argwhere(wrong)[0]
        place = f"{domain.describe(stack.scopes[row], codes)} is {stack.values[(row, *codes)]:g}"
        raise ModelError(
            f"The log-potential at {place}. It must be finite, or -inf for a zero."
            if in_logs
            else f"The potential at {place}. Potentials must be finite and not negative; "
            "for log-potentials, pass log=True."
        )
    if (empty := (stack.flat() == zero).all(axis=1)).any():
        names = [domain.names[variable] for variable in stack.scopes[empty.argmax()]]
        raise ModelError(f"{_OWNER.format(scope=names)} is zero everywhere.")
