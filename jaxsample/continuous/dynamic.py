"""Dynamic Bayesian networks: a first slice, and one for every later time step."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import numpy as np

from jaxsample.continuous.network import (
    AnyNode,
    HybridNet,
    checked_nodes,
    domain_of,
    parents_of,
    uniform_root,
)
from jaxsample.continuous.nodes import Custom, Gaussian
from jaxsample.core.checks import require_count
from jaxsample.core.errors import ModelError
from jaxsample.models.bayes import BayesNet, Node
from jaxsample.models.factors import Stack
from jaxsample.models.noisy import NoisyMax, NoisyOr
from jaxsample.models.variables import Model, State, Variables

PREVIOUS = "[t-1]"
"""The ending of a parent's name that refers to the step before."""

_MOST_UNROLLED = 10**7


class DynamicNet(Model):
    """P(x_0) prod_t P(x_t | x_{t-1}), from the nodes of time 0 and those of all later times.

    In `transition`, the parent `"x[t-1]"` is x at the step before. A variable with no such parent
    may be left out of `initial`, and is then the same there.

    >>> walk = DynamicNet(
    ...     initial=[Gaussian("x")],
    ...     transition=[Gaussian("x", slopes={"x[t-1]": 1}), Gaussian("y", slopes={"x": 1})],
    ... )
    >>> walk.unroll(2).variables
    ('x[0]', 'y[0]', 'x[1]', 'y[1]')
    """

    refusal: ClassVar = "a DynamicNet. Use js.particle_filter, or pass net.unroll(num_steps)."

    first: HybridNet
    later: HybridNet
    """The variables of a later step, and then roots that stand in for the `carried` ones."""
    carried: tuple[int, ...]
    """The variables that the next step reads."""

    def __init__(self, initial: Iterable[AnyNode], transition: Iterable[AnyNode]) -> None:
        initial, transition = checked_nodes(initial), checked_nodes(transition)
        domain, read = domain_of(transition), {p for node in transition for p in parents_of(node)}
        if late := [name for name in domain.names if name.endswith(PREVIOUS)]:
            raise ModelError(
                f"Only a parent's name may end in {PREVIOUS}, not the node {late[0]!r}."
            )
        carried = tuple(v for v, name in enumerate(domain.names) if name + PREVIOUS in read)
        roots = [_stand_in(domain.names[v] + PREVIOUS, domain.states[v]) for v in carried]
        later = HybridNet([*transition, *roots])
        first = HybridNet(_first_nodes(initial, transition))
        for name, states in zip(domain.names, domain.states, strict=True):
            if first.states(name) != states:
                raise ModelError(
                    f"{name!r} must have the same states in both slices, but has "
                    f"{first.states(name) or 'none'} and then {states or 'none'}."
                )
        vars(self).update(domain=first.domain, first=first, later=later, carried=carried)

    def __repr__(self) -> str:
        return f"<DynamicNet of {len(self):,} variables a step>"

    def intervene(self, interventions: Mapping[str, Any]) -> "DynamicNet":
        """The network after do(...) at every step, as `HybridNet.intervene` takes it."""
        first, later = (net.intervene(interventions) for net in (self.first, self.later))
        return DynamicNet(first.nodes, later.nodes[: len(self)])

    def unroll(self, num_steps: int) -> BayesNet | HybridNet:
        """The network over `x[0]`, `x[1]`...: a `BayesNet` if every node is a table."""
        count = require_count("num_steps", num_steps, least=1, most=_MOST_UNROLLED // len(self))
        if all(map(_is_plain, (self.first, self.later))):
            return self._tiled(count)
        later = self.later.nodes[: len(self)]
        nodes = [_at_time(node, 0) for node in self.first.nodes]
        nodes += [_at_time(node, time) for time in range(1, count) for node in later]
        tables = [node for node in nodes if isinstance(node, Node)]
        return BayesNet(tables) if len(tables) == len(nodes) else HybridNet(nodes)

    def _tiled(self, count: int) -> BayesNet:
        """`unroll` for plain tables: each is repeated as one array, with no object for a step."""
        size = len(self)
        shifts = np.array([*range(size), *(variable - size for variable in self.carried)])
        stacks = []
        for net, times in (self.first, np.arange(1)), (self.later, np.arange(1, count)):
            for node in (node for node in net.conditionals if node.variable < size):
                scopes = size * times[:, None] + shifts[[*node.given, node.variable]]
                tables = np.broadcast_to(node.table, (len(times), *node.table.shape))
                stacks += [Stack(scopes[:, -1], scopes, tables)] if len(times) else []
        names = tuple(f"{name}[{time}]" for time in range(count) for name in self.variables)
        return BayesNet.of_stacks(Variables(names, self.domain.states * count), stacks)


def _name_at(name: str, time: int) -> str:
    """A variable's or a parent's name in the unrolled network."""
    return f"{name.removesuffix(PREVIOUS)}[{time - name.endswith(PREVIOUS)}]"


def _is_plain(net: HybridNet) -> bool:
    return all(
        isinstance(n, Node) and not isinstance(n.table, NoisyOr | NoisyMax) for n in net.nodes
    )


def _stand_in(name: str, states: tuple[State, ...]) -> AnyNode:
    return uniform_root(name, states) if states else Gaussian(name)


def _first_nodes(initial: tuple[AnyNode, ...], transition: tuple[AnyNode, ...]) -> list[AnyNode]:
    """The nodes of time 0, in the order of `transition`."""
    given = dict(zip(domain_of(initial).names, initial, strict=True)) if initial else {}
    nodes = [given.pop(node.name, node) for node in transition]
    if given:
        name = next(iter(given))
        raise ModelError(f"{name!r} is in `initial`, so it needs a node in `transition` too.")
    for node in nodes:
        if early := [parent for parent in parents_of(node) if str(parent).endswith(PREVIOUS)]:
            raise ModelError(
                f"{node.name!r} reads {early[0]!r}, which does not exist at time 0. "
                "Give it a node without that parent in `initial`."
            )
    return nodes


def _at_time(node: AnyNode, time: int) -> AnyNode:
    name, parents = f"{node.name}[{time}]", [_name_at(parent, time) for parent in parents_of(node)]
    if isinstance(node, Node):
        return Node(name, node.states, node.table, tuple(parents))
    if isinstance(node, Custom):
        return Custom(name, node.sample, tuple(parents), node.log_density, node.states)
    slopes = dict(zip(parents[len(node.given) :], node.slopes.values(), strict=True))
    return Gaussian(name, node.intercept, node.sd, slopes, tuple(parents[: len(node.given)]))
