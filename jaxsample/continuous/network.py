"""Bayesian networks with continuous or custom nodes, and what can be known of their variables."""

import copy
import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, TypeAlias

import numpy as np
from jaxtyping import Float64

from jaxsample.continuous.nodes import (
    Conditional,
    Custom,
    Functions,
    Gaussian,
    custom_conditional,
    gaussian_conditional,
)
from jaxsample.core.errors import ArgumentError, ModelError
from jaxsample.models.bayes import BayesNet, Node
from jaxsample.models.evidence import (
    Evidence,
    Finding,
    Findings,
    Likelihood,
    continuous_finding,
    is_labelled,
    parse_evidence,
    require_number,
)
from jaxsample.models.graphs import topological_depths
from jaxsample.models.network import names_in_order
from jaxsample.models.variables import Model, State, Variables

AnyNode: TypeAlias = Node | Gaussian | Custom


class HybridNet(Model):
    """A Bayesian network of `Node`, `Gaussian` and `Custom` nodes, in any order.

    >>> net = HybridNet([
    ...     Node("season", ["winter", "summer"], [0.5, 0.5]),
    ...     Gaussian("heat", {"winter": 2, "summer": 20}, sd=4, given="season"),
    ...     Gaussian("demand", 50, sd=5, slopes={"heat": -1.2}),
    ... ])
    >>> net.parents("demand")
    ('heat',)
    """

    refusal: ClassVar = (
        "continuous or custom nodes. A HybridNet works with js.forward and, given evidence, "
        "js.importance. Build a js.BayesNet if every node is a table."
    )

    nodes: tuple[AnyNode, ...]
    conditionals: tuple[Conditional, ...]
    """Parents before children. Those of hidden variables (see `noisy`) are among them."""

    def __init__(self, nodes: Iterable[AnyNode]) -> None:
        nodes = checked_nodes(nodes)
        domain = domain_of(nodes)
        vars(self).update(nodes=nodes, domain=domain)
        vars(self).update(conditionals=_parents_first(domain, _conditionals(domain, nodes)))

    def __repr__(self) -> str:
        continuous = np.count_nonzero(self.domain.sizes == 0)
        return f"<HybridNet of {len(self):,} variables, {continuous:,} of them continuous>"

    def parents(self, variable: str) -> tuple[str, ...]:
        return parents_of(self.nodes[self.domain.index(variable)])

    def intervene(self, interventions: Mapping[str, Any]) -> "HybridNet":
        """The network after do(...). A continuous variable is set to a number."""
        if not isinstance(interventions, Mapping):
            raise ArgumentError(f"Interventions map variables to values; got {interventions!r}.")
        nodes = list(self.nodes)
        for name, value in interventions.items():
            nodes[self.domain.index(name)] = (
                BayesNet([uniform_root(name, states)]).intervene({name: value}).node(name)
                if (states := self.states(name))
                else Gaussian(name, require_number(name, value), sd=0)
            )
        return HybridNet(nodes)

    def encode(self, evidence: Findings) -> Float64[np.ndarray, " variable"]:
        """Observed numbers and states as the pure kernel takes them, with NaN for the rest."""
        observed, likelihoods = self.parse(evidence)
        if likelihoods:
            name = self.variables[min(likelihoods)]
            raise ArgumentError(f"The kernel needs one value for {name!r}.")
        return observed

    def parse(self, evidence: Findings | None) -> tuple[np.ndarray, dict[int, Likelihood]]:
        """The evidence that fixes a value, encoded, and a likelihood for the rest."""
        observed, likelihoods = np.full(len(self), np.nan), {}
        for variable, (value, likelihood) in _parse_findings(self.domain, evidence).items():
            if value is None:
                likelihoods[variable] = likelihood
            else:
                observed[variable] = value
        self.require_densities(np.flatnonzero(~np.isnan(observed)).tolist())
        return observed, likelihoods

    def require_densities(self, observed: Iterable[int]) -> None:
        continuous = {variable for variable in observed if not self.domain.states[variable]}
        for node in (node for node in self.conditionals if node.variable in continuous):
            name = self.variables[node.variable]
            if isinstance(node.form, Functions) and node.form.log_density is None:
                raise ArgumentError(f"{name!r} cannot be observed: it has no log_density.")
            if node.form == "gaussian" and not node.table[..., 1].all():
                raise ArgumentError(f"{name!r} cannot be observed: with sd=0 it has no density.")


def _parse_findings(domain: Variables, findings: Findings | None) -> dict[int, Finding]:
    """As for a discrete network. A continuous variable takes a number, a range or a predicate."""
    if findings is None:
        return {}
    if not is_labelled(findings) or hasattr(findings, "columns"):
        raise ArgumentError(
            "Evidence maps variables to states, numbers or (low, high) ranges, as in "
            f"{{'heat': 21.5}}; got a {type(findings).__name__}."
        )
    parsed = {}
    for name, finding in findings.items():
        variable = domain.index(name)
        if domain.states[variable]:
            parsed[variable] = _discrete_finding(parse_evidence(domain, {name: finding}))
        else:
            parsed[variable] = continuous_finding(name, finding)
    return parsed


def _discrete_finding(evidence: Evidence) -> Finding:
    row = evidence.tables[0].values
    is_one_state = np.count_nonzero(row) == 1 == row.sum()
    return Finding(row.argmax().item() if is_one_state else None, lambda x: row[x.astype(np.intp)])


def checked_nodes(nodes: Iterable[AnyNode]) -> tuple[AnyNode, ...]:
    """Copies of the nodes and their numbers, with their parents as tuples."""
    copied = functools.partial(copy.deepcopy, memo={})  # what nodes share is copied once

    def checked(node: Any) -> AnyNode:
        if not isinstance(node, AnyNode):
            raise ModelError(f"A node is a js.Node, js.Gaussian or js.Custom, not {node!r}.")
        what = f"The parents of {node.name!r}"
        if isinstance(node, Custom):
            return dataclasses.replace(node, parents=tuple(names_in_order(node.parents, what)))
        if isinstance(node, Node):
            parents = tuple(names_in_order(node.parents, what))
            return Node(node.name, node.states, copied(node.table), parents)
        if not is_labelled(node.slopes):
            raise ModelError(f"The slopes of {node.name!r} must be {{parent: slope}}.")
        given = tuple(names_in_order(node.given, what))
        slopes = {parent: copied(slope) for parent, slope in node.slopes.items()}
        return Gaussian(node.name, copied(node.intercept), copied(node.sd), slopes, given)

    return tuple(map(checked, nodes if isinstance(nodes, Iterable) else [nodes]))


def domain_of(nodes: Sequence[AnyNode]) -> Variables:
    given = [getattr(node, "states", None) for node in nodes]
    discrete = [isinstance(n, Node) or s is not None for n, s in zip(nodes, given, strict=True)]
    stand_ins: Any = [s if d else (0,) for s, d in zip(given, discrete, strict=True)]
    declared = Variables.declare((node.name for node in nodes), stand_ins)
    states = tuple(s if d else () for s, d in zip(declared.states, discrete, strict=True))
    return Variables(declared.names, states)


def parents_of(node: AnyNode) -> tuple[str, ...]:
    return (*node.given, *node.slopes) if isinstance(node, Gaussian) else tuple(node.parents)


def uniform_root(name: str, states: Sequence[State]) -> Node:
    return Node(name, states, np.full(len(states), 1 / len(states)))


def _conditionals(domain: Variables, nodes: Sequence[AnyNode]) -> list[Conditional]:
    conditionals, known = [], dict[Any, Functions]()
    for node in nodes:
        try:
            parents = parents_of(node)
            if len(domain.indices(parents)) < len(parents):
                raise ArgumentError("a parent is named twice.")
            if isinstance(node, Gaussian):
                conditionals.append(gaussian_conditional(domain, node))
            elif isinstance(node, Custom):
                conditionals.append(custom_conditional(domain, node, known))
            elif loose := [name for name in parents if not domain.states[domain.index(name)]]:
                raise ArgumentError(
                    f"a table cannot have the continuous parent {loose[0]!r}. "
                    "Use js.Custom with `states`."
                )
        except ArgumentError as error:
            raise ModelError(f"In the node {node.name!r}: {error}") from error.__cause__
    return conditionals + _tables(domain, nodes)


def _tables(domain: Variables, nodes: Sequence[AnyNode]) -> list[Conditional]:
    """The tables, as a `BayesNet` checks them when roots stand in for the other nodes."""
    others = {v for v, node in enumerate(nodes) if not isinstance(node, Node)}
    if len(others) == len(nodes):
        return []
    net = BayesNet(
        node if isinstance(node, Node) else uniform_root(node.name, states or (0,))
        for node, states in zip(nodes, domain.states, strict=True)
    )
    tables = (net.table_by_id(v) for v in range(len(net.sizes)) if v not in others)
    return [Conditional(scope[-1], "table", scope[:-1], (), values) for scope, values in tables]


def _parents_first(domain: Variables, nodes: list[Conditional]) -> tuple[Conditional, ...]:
    arcs = [(parent, node.variable) for node in nodes for parent in node.given + node.inputs]
    parents, children = np.array(arcs, np.int64).reshape(-1, 2).T
    depths = topological_depths(parents, children, len(nodes), domain.names)
    return tuple(sorted(nodes, key=lambda node: depths[node.variable]))
