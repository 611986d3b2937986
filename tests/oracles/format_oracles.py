"""Brute-force answers and random networks, for the tests of formats."""

import itertools

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st

from jaxsample.models.bayes import BayesNet, Node
from jaxsample.models.markov import Factor, MarkovNet

quick = settings(max_examples=25, deadline=None, derandomize=True, database=None)

# P(c = c0 | a, b). No two rows are alike and the parents differ in size, so no misordering hides.
C0 = np.array([[0.1, 0.2, 0.3], [0.4, 0.55, 0.65]])
ABC = BayesNet(
    [
        Node("a", ["a0", "a1"], [0.25, 0.75]),
        Node("b", ["b0", "b1", "b2"], [0.2, 0.3, 0.5]),
        Node("c", ["c0", "c1"], np.stack([C0, 1 - C0], axis=-1), ["a", "b"]),
    ]
)


def factors_of(net):
    if isinstance(net, MarkovNet):
        return [(factor.variables, factor.table) for factor in net.factors]
    return [((*net.parents(name), name), net.table(name)) for name in net.variables]


def joint(net, order=None):
    """The product of all the tables, unnormalised, by enumeration."""
    order = list(order or net.variables)
    result, factors = np.ones([len(net.states(name)) for name in order]), factors_of(net)
    for codes in itertools.product(*map(range, result.shape)):
        for names, table in factors:
            result[codes] *= table[tuple(codes[order.index(name)] for name in names)]
    return result


def prior_marginal(net, target):
    """P(target) by summing out its ancestors, the cheapest first."""
    needed = [target]
    for name in needed:
        needed += [parent for parent in net.parents(name) if parent not in needed]
    factors = [((*net.parents(name), name), net.table(name)) for name in needed]

    def neighbourhood(name):
        return sorted({other for names, _ in factors if name in names for other in names})

    pending = needed[1:]
    while pending:
        name = min(pending, key=lambda v: np.prod([len(net.states(u)) for u in neighbourhood(v)]))
        scope = neighbourhood(name)
        pending.remove(name)
        operands = [x for ns, t in factors if name in ns for x in (t, [*map(scope.index, ns)])]
        kept = [other for other in scope if other != name]
        summed = np.einsum(*operands, [*map(scope.index, kept)])
        factors = [factor for factor in factors if name not in factor[0]] + [(kept, summed)]
    return np.prod(
        [np.broadcast_to(table, len(net.states(target))) for _, table in factors], axis=0
    )


def assert_same_network(found, expected, tolerance=1e-14):
    assert sorted(found.variables) == sorted(expected.variables)
    for name in expected.variables:
        assert found.states(name) == expected.states(name)
    np.testing.assert_allclose(
        joint(found, expected.variables), joint(expected), rtol=tolerance, atol=0
    )


@st.composite
def networks(draw, names, states, markov=False, least_states=1):
    """Up to four variables of unequal sizes, with nodes and parents in any order."""
    variables = draw(st.lists(names, min_size=1, max_size=4, unique=True))
    lists = st.lists(states, min_size=least_states, max_size=3, unique=True)
    domain = {name: draw(lists) for name in variables}
    random = np.random.default_rng(draw(st.integers(0, 2**16)))
    nodes = []
    for index, name in enumerate(variables):
        parents = [variables[i] for i in random.permutation(index) if random.random() < 0.8]
        shape = [len(domain[parent]) for parent in parents]
        rows = random.dirichlet(np.full(len(domain[name]), 0.3), shape)
        nodes.append(Node(name, domain[name], rows, parents))
    if markov:  # some factors come twice, and some variables have none
        chosen = [nodes[i] for i in random.integers(len(nodes), size=3)]
        return MarkovNet(domain, [Factor([*n.parents, n.name], 3 * n.table) for n in chosen])
    return BayesNet(draw(st.permutations(nodes)))
