"""Imputed rows. A few are drawn on the host and many by a kernel, to the same digest."""

import functools
from unittest import mock

import jax
import numpy as np
import pandas as pd

import jaxsample as js
from jaxsample.learning.cases.circuit import running
from jaxsample.learning.cases.circuit.building import build_circuit
from jaxsample.learning.cases.circuit.kernel import solve_tiles
from jaxsample.learning.cases.elimination import CaseEliminator
from jaxsample.networks.request import Request

CASES = pd.DataFrame(
    {"xray": ["yes", None, "no", "no"], "dysp": ["yes", "no", None, None]},
    index=["ann", 7, "cy", "cy"],
)


def imputed():
    frame = js.impute(jax.random.key(0), js.load("asia"), CASES, 200)
    return np.array([column.cat.codes for _, column in frame.items()], np.int8)


def imputed_by_circuit():
    with mock.patch.object(running, "_WORK_TO_COMPILE", -np.inf):
        return imputed()


def circuit_kernel():
    base = CaseEliminator(Request.of(js.load("asia")), [6, 7]).base
    circuit = build_circuit(base, [6, 7], [3], width=16)
    solve = functools.partial(solve_tiles, num_nodes=circuit.num_nodes, num_draws=2)
    tiles = np.zeros((2, 3, 8), np.int32), np.zeros((2, 2, 8), np.uint32), np.int32(2)
    return jax.enable_x64()(lambda *rest: solve(jax.device_put(circuit), *rest)), tiles


RUNS = {"impute": imputed, "impute by circuit": imputed_by_circuit}
DIGESTS = dict.fromkeys(RUNS, "b2ad2bbeec1246cd")
KERNELS = {"circuit": circuit_kernel}
