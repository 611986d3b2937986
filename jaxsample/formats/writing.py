"""What every writer needs: names that the format can hold, and exact numbers."""

import re
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from jaxsample.core.errors import FileError, TooLargeError
from jaxsample.core.files import PathLike, created
from jaxsample.formats.limits import MAX_FILE_BYTES, EntryBudget
from jaxsample.formats.parsing import naming_file
from jaxsample.models.bayes import BayesNet, Node
from jaxsample.models.factors import Table
from jaxsample.models.network import Network
from jaxsample.models.noisy import NoisyMax

ANY = re.compile(r".*"), "may hold anything"
IDENTIFIER = re.compile(r"[A-Za-z_]\w*", re.ASCII), "must be an ASCII identifier, such as x_1"

Rule = tuple[re.Pattern[str], str]
"""A pattern that a name must match, and the same in words."""

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def write_lines(path: PathLike, lines: Iterable[str]) -> None:
    """Write the whole file or nothing, and only one that is small enough to be read again."""
    data = bytearray()
    with naming_file(path):
        for line in lines:
            data += f"{line}\n".encode()
            if len(data) > MAX_FILE_BYTES:
                raise TooLargeError(f"The file would pass the limit of {MAX_FILE_BYTES:,} bytes.")
    with created(path) as file:
        file.write(data)


def text_states(net: Network, variable: str) -> list[str]:
    """A variable's states as text, which is all that files and pyAgrum hold."""
    states = [str(state) for state in net.states(variable)]
    if len(set(states)) < len(states):
        raise FileError(f"The states {net.states(variable)} of {variable!r} are the same as text.")
    return states


def full_tables(net: Network) -> Iterator[Table]:
    """Tables over the named variables alone: each variable's in order, or else the factors."""
    if isinstance(net, BayesNet):
        for name in net.variables:
            yield Table(tuple(map(net.domain.index, [*net.parents(name), name])), net.table(name))
    else:
        yield from map(net.table_by_id, range(sum(len(stack.ids) for stack in net.stacks)))


def writable_nodes(
    net: Network,
    format_name: str,
    *,
    variables: Rule,
    states: Rule,
    stays_noisy: Callable[[Node], bool] = lambda node: False,
) -> list[Node]:
    """The nodes with states as text, if the format can hold this network under its own names."""
    if not isinstance(net, BayesNet):
        raise FileError(f"{format_name} cannot hold a Markov network. Save it as .uai.")
    nodes, budget = [], EntryBudget()
    for node in net.nodes:
        name, table, texts = node.name, node.table, text_states(net, node.name)
        _check_name(name, variables, f"{format_name} cannot hold the variable {name!r}")
        for text in texts:
            _check_name(text, states, f"{format_name} cannot hold {name}={text!r}")
        if not (isinstance(table, NoisyMax) and stays_noisy(node)):
            shape = [len(net.states(variable)) for variable in (*node.parents, name)]
            budget.spend(shape, f"The full table of {name!r}")
            table = net.table(name)
        nodes.append(Node(name, texts, table, node.parents))
    return nodes


def _check_name(name: str, rule: Rule, refusal: str) -> None:
    if _CONTROL.search(name):
        raise FileError(f"{refusal}: a name may not hold control characters. Rename it.")
    if not rule[0].fullmatch(name):
        raise FileError(f"{refusal}: the name {rule[1]}. Rename it, or choose another format.")


def number_rows(table: np.ndarray, separator: str = " ") -> Iterator[str]:
    """Each row along the last axis, in the shortest digits that read back to the same floats."""
    return (separator.join(map(repr, row)) for row in table.reshape(-1, table.shape[-1]).tolist())
