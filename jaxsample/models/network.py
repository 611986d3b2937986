"""What Bayesian and Markov networks share: named variables and a product of tables."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jaxsample.core.display import MOST_SHOWN, counted, first_of, html_table, listed, shortened
from jaxsample.core.errors import ArgumentError, ModelError
from jaxsample.models.codes import sum_tables, weigh
from jaxsample.models.factors import Stack, Table
from jaxsample.models.variables import Model, Variables


class Network(Model):
    """A distribution that is proportional to the product of the tables in `stacks`."""

    _stacks: tuple[Stack, ...]
    in_logs = False
    """Whether the tables are kept as logs, because some are past the range of a float."""
    sizes: np.ndarray
    """The number of states of each named variable, and then of each hidden one (see `noisy`)."""

    def _freeze(self, domain: Variables, sizes: np.ndarray, stacks: Iterable[Stack]) -> None:
        """Take ownership of `stacks`, whose arrays nobody else may hold."""
        vars(self).update(domain=domain, sizes=sizes, _stacks=tuple(stacks))
        for stack in self._stacks:
            for array in stack:
                array.flags.writeable = False

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)  # a copy is as immutable as its original
        self._freeze(self.domain, self.sizes, self._stacks)

    def __repr__(self) -> str:
        return f"<{self._title}: {listed(self.variables)}>"

    def _repr_html_(self) -> str:
        heading, related = self._related(min(len(self), MOST_SHOWN))
        rows = [
            (shortened(name), listed(states), listed(others))
            for name, states, others in zip(
                self.variables, self.domain.states, related, strict=False
            )
        ]
        note = first_of(len(rows), len(self), "variable")
        return html_table(self._title, ("variable", "states", heading), rows, note)

    @property
    def stacks(self) -> tuple[Stack, ...]:
        if self.in_logs:
            raise ModelError(
                "This network's potentials are past the range of a float, so they exist only as "
                "logs, which files and other libraries do not take. Read them from net.factors."
            )
        return self._stacks

    @functools.cached_property
    def log_stacks(self) -> tuple[Stack, ...]:
        """The natural logs of the tables, with -inf for a zero."""
        return self._stacks if self.in_logs else tuple(stack.log() for stack in self._stacks)

    def log_weight(self, codes: Any) -> Any:
        """The log of the product of the tables, for the joint states on the last axis of `codes`.

        For a Bayesian network that is log P(x). A NumPy array or a list gives float64.
        """
        return weigh(codes, self.domain.sizes, self._log_weight)

    def _log_weight(self, xp: Any, rows: Any) -> Any:
        return sum_tables(xp, (stack[1:] for stack in self.log_stacks), rows)

    @property
    def arrays(self) -> list[np.ndarray]:
        """All the numbers that define the distribution, as a fingerprint of it needs."""
        mark = [np.array(True)] if self.in_logs else []
        return [self.sizes, *(part for stack in self._stacks for part in stack), *mark]

    @property
    def _title(self) -> str:
        entries = sum(stack.values.size for stack in self._stacks)
        variables = counted(len(self), "variable")
        return f"{type(self).__name__} of {variables} and {entries:,} table entries"

    def _related(self, count: int) -> tuple[str, list[Sequence[str]]]:
        """What the first `count` variables are each joined to, and the word for that."""
        return "neighbours", [self._neighbours(variable) for variable in range(count)]

    def _neighbours(self, variable: int) -> list[str]:
        scopes = (stack.scopes[(stack.scopes == variable).any(axis=1)] for stack in self._stacks)
        others = {other for part in scopes for other in part.ravel().tolist()} - {variable}
        return [self.variables[other] for other in sorted(others)]

    def table_by_id(self, number: int) -> Table:
        stack, row = self._places[number]
        return self.stacks[stack].table(row)

    @functools.cached_property
    def _places(self) -> np.ndarray:
        """The stack and the row of each table."""
        places = np.empty((sum(len(stack.ids) for stack in self._stacks), 2), np.int64)
        for number, stack in enumerate(self._stacks):
            places[stack.ids, 0], places[stack.ids, 1] = number, np.arange(len(stack.ids))
        return places


def names_in_order(names: Any, what: str) -> list[str]:
    """The variables along a table's axes. A set will not do, since its order is arbitrary."""
    if isinstance(names, set | frozenset) or not isinstance(names, Iterable):
        raise ModelError(f"{what} must be a list in the order of the table's axes, not {names!r}.")
    return [names] if isinstance(names, str) else list(names)


def refuse_continuous(net: object, what: str) -> None:
    """For the methods that work on tables alone: say what to use for the other models."""
    if refusal := getattr(type(net), "refusal", None):
        raise ArgumentError(f"{what} cannot handle {refusal}")


def require_network(net: Any, what: str = "This method") -> Network:
    """A network as it is, or an energy model's."""
    refuse_continuous(net, what)
    if hasattr(type(net), "to_network"):
        return net.to_network()
    if not isinstance(net, Network):
        raise ArgumentError(
            f"The model must be a network or an energy model, such as js.load('asia'), not {net!r}."
        )
    return net


def require_variables(indices: np.ndarray, count: int) -> None:
    if (absent := indices[(indices < 0) | (indices >= count)]).size:
        raise ModelError(f"There is no variable {absent[0]}: they run from 0 to {count - 1}.")


def check_scopes(domain: Variables, stack: Stack, owner: str) -> None:
    """Check that scopes name distinct variables, whose sizes give the tables' shape.

    `owner` introduces a table in messages, and may use `{last}` and `{scope}`.
    """
    scopes = stack.scopes
    require_variables(scopes, len(domain))

    def introduce(row: int) -> str:
        names = [domain.names[variable] for variable in scopes[row]]
        return owner.format(last=repr(names[-1]), scope=names)

    ordered = np.sort(scopes, axis=1)
    if (repeats := ordered[:, 1:] == ordered[:, :-1]).any():
        row, axis = np.argwhere(repeats)[0]
        raise ModelError(f"{introduce(row)} uses {domain.names[ordered[row, axis]]!r} twice.")
    if (misfits := (domain.sizes[scopes] != stack.shape).any(axis=1)).any():
        row = misfits.argmax()
        raise shape_error(domain, introduce(row), stack.table(row))


def shape_error(domain: Variables, what: str, table: Table) -> ModelError:
    expected = tuple(len(domain.states[variable]) for variable in table.scope)
    axes = ", ".join(domain.names[variable] for variable in table.scope)
    return ModelError(
        f"{what} has shape {table.values.shape}, but needs shape {expected}: "
        f"one axis for each of {axes}, in that order."
    )
