"""Population annealing: its kernel, and draws that went through its pilots and its resampling."""

import energy_draws
import numpy as np
from energy_draws import KEY

import jaxsample as js
from jaxsample.networks.problem import Problem
from jaxsample.networks.request import Request
from jaxsample.networks.tempering import kernel
from jaxsample.networks.tempering.running import Annealer
from jaxsample.networks.tempering.target import Target


def first_step(plan):
    return kernel.step(KEY, plan, kernel.init(KEY, plan, np.arange(3, dtype=np.uint32)))


def audited(model):
    target = Target(Problem.of(*Request.of(model)[:2]))
    return first_step, [Annealer(KEY, target).plan(np.ones(target.num_cells, int), [0, 0.5])]


def tempered():
    return js.sample(KEY, js.load("asia"), 500, evidence={"xray": "yes"}, method="tempering").values


RUNS = {"asia": tempered}
DIGESTS = {"asia": "20ce7c727572a8f4"}
KERNELS = {
    "spins": lambda: audited(energy_draws.glass()),
    "tables": lambda: audited(energy_draws.tables()),
}
