"""Converters from and to the models of pgmpy and pyAgrum. Neither is a dependency."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxsample.core.checks import require_memory
from jaxsample.core.errors import ArgumentError, ModelError
from jaxsample.core.imports import import_extra
from jaxsample.formats.writing import full_tables, text_states
from jaxsample.models.bayes import BayesNet, Node
from jaxsample.models.factors import Table
from jaxsample.models.markov import Factor, MarkovNet
from jaxsample.models.network import Network, refuse_continuous, require_network


def from_pgmpy(model: Any) -> BayesNet | MarkovNet:
    """Convert a `DiscreteBayesianNetwork` or a `DiscreteMarkovNetwork`. Names become strings."""
    models = import_extra("pgmpy.models", "peers")
    discrete = import_extra("pgmpy.factors.discrete", "peers")
    if isinstance(model, models.DiscreteMarkovNetwork):
        states = _pgmpy_states(model, {v: f for f in model.factors for v in f.variables})
        factors = [Factor([*map(str, f.variables)], _aligned(f, states)) for f in model.factors]
        return MarkovNet({str(variable): mine for variable, mine in states.items()}, factors)
    if not isinstance(model, models.DiscreteBayesianNetwork):
        raise _not_convertible(model, "DiscreteBayesianNetwork or DiscreteMarkovNetwork")
    cpds = {cpd.variable: cpd for cpd in model.cpds}
    for variable, cpd in cpds.items():
        if not isinstance(cpd, discrete.TabularCPD):
            raise ModelError(f"{variable!r} has a {type(cpd).__name__}, which is not a table.")
        if set(cpd.variables[1:]) != set(model.predecessors(variable)):
            raise ModelError(f"The CPD of {variable!r} and the graph give it different parents.")
    states = _pgmpy_states(model, cpds)
    return BayesNet(
        Node(
            str(variable),
            mine,
            np.moveaxis(_aligned(cpds[variable], states), 0, -1),
            [str(parent) for parent in cpds[variable].variables[1:]],
        )
        for variable, mine in states.items()
    )


def _pgmpy_states(model: Any, owners: dict[Any, Any]) -> dict[Any, list[Any]]:
    for variable in model.nodes:
        if variable not in owners:
            raise ModelError(f"{variable!r} has no CPD or factor in the pgmpy model.")
    if len(set(map(str, model.nodes))) < len(model.nodes):
        raise ModelError("Two variables of the pgmpy model have the same name as text.")
    return {variable: list(owners[variable].state_names[variable]) for variable in model.nodes}


def _aligned(factor: Any, states: dict[Any, list[Any]]) -> np.ndarray:
    """Each pgmpy factor keeps its own order of every variable's states."""
    values = np.asarray(factor.values)
    for axis, variable in enumerate(factor.variables):
        positions = {state: code for code, state in enumerate(factor.state_names[variable])}
        if positions.keys() != set(states[variable]):
            raise ModelError(
                f"{variable!r} has the states {states[variable]} in one table of the pgmpy model "
                f"and {list(positions)} in another."
            )
        values = values.take([positions[state] for state in states[variable]], axis)
    return values


def to_pgmpy(net: Any) -> Any:
    """The network as a `DiscreteBayesianNetwork` or a `DiscreteMarkovNetwork`."""
    models = import_extra("pgmpy.models", "peers")
    discrete = import_extra("pgmpy.factors.discrete", "peers")
    is_bayes = isinstance(net := _network(net), BayesNet)
    model = models.DiscreteBayesianNetwork() if is_bayes else models.DiscreteMarkovNetwork()
    model.add_nodes_from(net.variables)
    for names, values in _factors(net):
        states = {name: list(net.states(name)) for name in names}
        if isinstance(net, BayesNet):
            (*parents, child), (*sizes, size) = names, values.shape
            columns = values.reshape(-1, size).T.copy()
            model.add_edges_from([(parent, child) for parent in parents])
            model.add_cpds(discrete.TabularCPD(child, size, columns, parents, sizes, states))
        else:
            model.add_edges_from(list(itertools.combinations(names, 2)))
            model.add_factors(discrete.DiscreteFactor(names, values.shape, values.copy(), states))
    return model


def from_pyagrum(model: Any) -> BayesNet | MarkovNet:
    """Convert a `BayesNet` or a `MarkovRandomField`. States become their labels."""
    gum = import_extra("pyagrum", "peers")
    if not isinstance(model, gum.BayesNet | gum.MarkovRandomField):
        raise _not_convertible(model, "BayesNet or MarkovRandomField")
    variables = [model.variable(node) for node in sorted(model.nodes())]
    states = {variable.name(): variable.labels() for variable in variables}

    def factor(tensor: Any) -> Factor:
        names = tensor.names[::-1]  # a tensor's first variable varies fastest
        shape = [len(states[name]) for name in names]
        require_memory(24 * math.prod(shape), f"The table of {names[-1]!r}", "Use js.NoisyMax.")
        # Noisy, logit and aggregator nodes store no table, and their `toarray` gives stray memory.
        plain = gum.Tensor()
        for name in tensor.names:
            plain.add(tensor.variable(name))
        return Factor(names, plain.fillWith(tensor).toarray().reshape(shape))

    if isinstance(model, gum.MarkovRandomField):
        return MarkovNet(states, [factor(model.factor(scope)) for scope in model.factors()])
    families = {name: factor(model.cpt(name)) for name in states}
    return BayesNet(Node(v, states[v], f.table, f.variables[:-1]) for v, f in families.items())


def to_pyagrum(net: Any) -> Any:
    """The network as a `BayesNet` or a `MarkovRandomField`. States become text."""
    gum = import_extra("pyagrum", "peers")
    model = (
        gum.BayesNet() if isinstance(net := _network(net), BayesNet) else gum.MarkovRandomField()
    )
    try:
        for name in net.variables:
            model.add(gum.LabelizedVariable(name, name, text_states(net, name)))
        for names, values in _factors(net):
            if isinstance(net, BayesNet):
                for parent in reversed(names[:-1]):
                    model.addArc(parent, names[-1])
                tensor = model.cpt(names[-1])
            else:
                tensor = model.addFactor(names[::-1])
            axes = [names.index(name) for name in reversed(tensor.names)]
            tensor.fillWith(values.transpose(axes).ravel().tolist())
    except gum.GumException as error:
        raise ModelError(f"pyAgrum cannot hold this network: {error}") from None
    return model


def _factors(net: Network) -> Iterator[tuple[list[str], np.ndarray]]:
    """One table a set of variables, with no variable left out, as both libraries need."""
    merged: dict[frozenset[int], Table] = {}
    for table in full_tables(net):
        if (other := merged.get(frozenset(table.scope))) is not None:
            table = Table(other.scope, other.values * table.spread(other.scope))
        merged[frozenset(table.scope)] = table
    for variable in sorted(set(range(len(net))).difference(*merged)):
        merged[frozenset([variable])] = Table((variable,), np.ones(net.domain.sizes[variable]))
    return (([net.variables[v] for v in scope], values) for scope, values in merged.values())


def _network(net: Any) -> Network:
    refuse_continuous(net, "The converter")
    if not hasattr(net, "log_weight"):
        raise _not_convertible(net, "jaxsample BayesNet or MarkovNet")
    return require_network(net)


def _not_convertible(model: Any, expected: str) -> ArgumentError:
    kind = type(model)
    return ArgumentError(f"Expected a {expected}, not a {kind.__module__}.{kind.__name__}.")
