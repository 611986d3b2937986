"""Learned structures."""

import jax
import numpy as np
import pandas as pd

import jaxsample as js
from jaxsample.learning.coding import code_cases
from jaxsample.learning.structure import counting, graphs, orders
from jaxsample.learning.structure.problem import Constraints, StructureProblem
from jaxsample.learning.structure.search import thorough_search
from jaxsample.learning.structure.shortlist import Shortlist

KEY = np.zeros(2, np.uint32)
CHAINS = np.arange(8, dtype=np.uint32)
CASES = pd.DataFrame({name: np.arange(90) ** 2 % (7 + k) % 2 for k, name in enumerate("abcde")})


def learned():
    found = js.learn_structure(KEY, CASES, required=[("a", "b")], arc_odds=0.5)
    return np.stack([found.posterior.probabilities, found.posterior.best])


def search():
    coded = code_cases(CASES)
    constraints = Constraints.parse(coded.domain, [("a", "b")], (), (), 3)
    problem = StructureProblem(coded.domain, constraints, coded.codes, np.ones(len(CASES)), 1, 0, 1)
    return thorough_search(KEY, problem)


def counts():
    sizes = np.full(5, 2)
    cases = counting.CaseBlocks.of(CASES.to_numpy().T, np.ones(len(CASES)), sizes)
    return counting.tabulate, (cases, next(counting.batches([(0, 1)], sizes)), *np.int32([0, 1]))


def order_step():
    found = search()
    plan = orders.plan_orders(found.families, found.rankings, 1)
    return orders.step, (KEY, plan, jax.jit(orders.init)(KEY, plan, CHAINS))


def graph_step():
    plan = Shortlist(search()).plan()
    return graphs.step, (KEY, plan, jax.jit(graphs.init)(KEY, plan, CHAINS, np.zeros((8, 5), "i4")))


RUNS = {"arcs": learned}
DIGESTS = {"arcs": "10f9d4b7fed1eee6"}
KERNELS = {"counts": counts, "orders": order_step, "graphs": graph_step}
