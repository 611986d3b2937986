"""Compile time against model size, a query's memory, and the gain from a second process.

Usage: python -m benchmarks.runtime.scaling [compile|memory|hosts]...
"""

import json
import os
import socket
import subprocess
import sys

from benchmarks.harness import heading, in_new_process, row

FIRST_CALL = """
import time
compiling = []
jax.monitoring.register_event_duration_secs_listener(
    lambda name, seconds, **_: name.endswith(("mlir_module_duration", "backend_compile_duration"))
    and compiling.append(seconds)
)
start = time.perf_counter()
net = js.random_dag(key, {size})
built = time.perf_counter()
js.forward(key, net, 100)
print(built - start, sum(compiling), time.perf_counter() - built)
"""

LARGE_QUERY = """
net = js.random_dag(key, 1000, num_parents=3)
js.query(key, net, method="forward", tolerance=1e-5, max_draws=10**7, allow_partial=True)
"""

HOST = """
import json, os, sys, jax
address, count, number, core = sys.argv[1], *map(int, sys.argv[2:])
os.sched_setaffinity(0, {core})
jax.distributed.initialize(address, count, number, coordinator_bind_address=address)
import jaxsample as js
from benchmarks.harness import KEY, best_time
net, grid = js.random_dag(KEY, 200, num_parents=3), js.ising_grid(64)
seen = {name: net.states(name)[0] for name in net.variables[-6:]}
mesh = jax.sharding.Mesh(jax.devices(), "hosts")
count = dict(tolerance=1e-5, max_draws=2**23, allow_partial=True, mesh=mesh)
corpus = js.lda.generate(KEY, 4000, 20_000, 50, 500).corpus
jobs = {
    "Forward query": lambda: js.query(KEY, net, method="forward", **count),
    "Forward draws, gathered on each host": lambda: js.forward(KEY, net, 2**20, mesh=mesh),
    "Rejection": lambda: js.rejection(KEY, net, 2**18, evidence=seen, mesh=mesh),
    "Importance query": lambda: js.query(
        KEY, net, evidence=seen, method="importance", proposal="prior", **count
    ),
    "Gibbs": lambda: js.gibbs(KEY, grid, 10, num_chains=256, burn_in=0, thin=100, mesh=mesh),
    "LDA": lambda: js.lda.fit(KEY, corpus, 100, 100, learn_priors=False, thin=10, mesh=mesh),
}
print(json.dumps({name: best_time(job, 2) for name, job in jobs.items()}))
"""


def compile_time() -> None:
    heading("First call", "Nodes", "Building, s", "Compiling, s", "Whole first call, s")
    for size in (10**2, 10**3, 10**4, 10**5, 10**6):
        output = in_new_process(FIRST_CALL.format(size=size))[2]
        row(f"{size:,}", *map(float, output.split()))


def memory() -> None:
    heading("A query over 10^10 node draws", "Seconds", "Peak GiB")
    row(*in_new_process(LARGE_QUERY)[:2])


def start(cores: list[int]) -> list[subprocess.Popen]:
    """One job, with a host for each core that is a process pinned to it."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    return [
        subprocess.Popen(
            [sys.executable, "-c", HOST, address, *map(str, (len(cores), number, core))],
            stdout=subprocess.PIPE,
        )
        for number, core in enumerate(cores)
    ]


def seconds(processes: list[subprocess.Popen]) -> dict[str, float]:
    outputs = [process.communicate()[0] for process in processes]
    return json.loads(outputs[0].splitlines()[-1])


def hosts() -> None:
    heading("Two processes against one", "Work", "One, s", "Two, s", "Ratio")
    first, second = sorted(os.sched_getaffinity(0))[:2]
    one, two = seconds(start([first])), seconds(start([first, second]))
    for name in one:
        row(name, one[name], two[name], one[name] / two[name])


if __name__ == "__main__":
    parts = {"compile": compile_time, "memory": memory, "hosts": hosts}
    for part in sys.argv[1:] or parts:
        parts[part]()
