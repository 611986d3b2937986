"""Every public call and command, first and again, on tiny, large and awkward inputs.

A large input is ten times a usual one. A first call has nothing planned or compiled. A command runs
in a new process, with an empty compilation cache and then a filled one. The classes of results,
errors and protocols do no work of their own, and are left out. A row also names what its call
runs on the way, as `inverse_cdf` runs `thresholds`.

Usage: python -m benchmarks.runtime.calls [networks|others|commands]... [--only REGEX] [--cpu]
"""

import argparse
import contextlib
import functools
import os
import re
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from inspect import signature
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import jaxsample as js
from benchmarks.harness import KEY, compile_sources, heading, row
from jaxsample import kernels, lda, mcmc
from jaxsample.runtime import cache

Calls = dict[str, Callable[..., Any]]
"""A function's parameters name the inputs that it needs, which are made before the clock starts."""

NETWORKS: Calls = {
    "tiny": lambda: js.load("asia"),
    "large": lambda: js.random_dag(KEY, 700, num_parents=2, num_states=3, window=7),
    "chain": lambda: js.random_dag(KEY, 10_000, num_parents=1, window=1),
    "star": lambda: js.BayesNet.from_arrays(
        [[], *[[0]] * 5000], [np.full(2, 0.5), *[np.array([[0.6, 0.4], [0.3, 0.7]])] * 5000]
    ),
    "states": lambda: js.random_dag(KEY, 10, num_parents=1, num_states=1000),
    "dense": lambda: js.random_dag(KEY, 10_000, num_parents=3),
}


def saved(name: str, write: Callable[[str], Any]) -> str:
    write(name)
    return name


def as_texts(corpus: lda.Corpus) -> list[str]:
    words = np.char.add("word", corpus.counts.indices.astype(str)).repeat(corpus.counts.data)
    return list(map(" ".join, np.split(words, corpus.counts.sum(axis=1).cumsum()[:-1])))


def log_normal(x: Any) -> Any:
    return -0.5 * jnp.sum(x**2)


def running(make: Callable[[], mcmc.Kernel]) -> Callable[[Any], Any]:
    kernel = functools.cache(make)
    return lambda start: mcmc.run(KEY, kernel(), start, 1000).summary()


@jax.jit
def swept(model: js.Ising) -> Any:
    state = kernels.gibbs.init(KEY, model, np.arange(16))
    return jax.lax.scan(lambda s, _: kernels.gibbs.step(KEY, model, s), state, length=20)[0].values


# fmt: off
INPUTS: Calls = {
    "by": lambda shape: lambda tiny, large: tiny if shape == "tiny" else large,
    "net": lambda shape: NETWORKS[shape](),
    "seen": lambda net: {net.variables[-1]: net.states(net.variables[-1])[0]},
    "draws": lambda net: js.forward(KEY, net, 10_000),
    "side": lambda by: by(5, 190),
    "edges": lambda side: js.grid_edges(side),
    "glass": lambda edges: js.Ising(edges, np.sin(np.arange(len(edges)))),
    "rbm": lambda by: js.RBM(0.05 * jax.random.normal(KEY, by((6, 3), (2000, 500)))),
    "source": lambda by: js.random_dag(KEY, by(5, 50), num_states=3, window=6),
    "complete": lambda source, by: js.forward(KEY, source, by(50, 50_000)).to_pandas(),
    "cases": lambda complete: complete.mask(np.random.default_rng(0).random(complete.shape) < 0.1),
    "corpus": lambda by: lda.generate(KEY, *by((30, 50, 3, 20), (30_000, 30_000, 30, 70))).corpus,
    "topics": lambda by: by(3, 30),
    "model": lambda corpus, topics: lda.fit(KEY, corpus, topics, 10),
    "texts": as_texts,
    "start": lambda by: np.zeros(by(2, 500), np.float32),
    "hybrid": lambda by: js.HybridNet([
        js.Node("on", [0, 1], [0.5, 0.5]), js.Gaussian("x0", [0, 1], given=["on"]),
        *(js.Gaussian(f"x{i + 1}", slopes={f"x{i}": 0.9}) for i in range(by(2, 300))),
        js.Custom("y", lambda key, x: x + jax.random.laplace(key), ["x0"]),
    ]),
    "tank": lambda: js.DynamicNet([js.Gaussian("x")], [
        js.Node("jump", [0, 1], [0.9, 0.1]), js.Gaussian("y", slopes={"x": 1}),
        js.Gaussian("x", sd=[0.3, 1], slopes={"x[t-1]": 0.9}, given=["jump"]),
    ]),
    "bif": lambda net: saved("net.bif", lambda name: js.save(net, name)),
    "source_bif": lambda source: saved("source.bif", lambda name: js.save(source, name)),
    "cases_csv": lambda cases: saved("cases.csv", cases.to_csv),
    "complete_csv": lambda complete: saved("full.csv", complete.to_csv),
    "graph": lambda edges: saved("graph.txt", lambda name: np.savetxt(name, edges, "%d %d 1")),
    "lines": lambda texts: saved("lines.txt", lambda name: Path(name).write_text("\n".join(texts))),
    "fitted": lambda lines, topics: saved("fitted.lda", lda.fit(KEY, (c := lda.read_corpus(lines))
        .with_metadata(pd.DataFrame({"group": np.arange(c.num_documents) % 3})), topics, 10).save),
    "config": lambda bif: saved("e.toml", lambda name: Path(name).write_text(
        f'model = "{bif}"\nmethod = "forward"\nnum_draws = 10000')),
}

ON_NETWORKS: Calls = {
    "forward, 1 draw": lambda net: js.forward(KEY, net, 1).to_pandas(),
    "forward": lambda net: js.forward(KEY, net, 10_000).to_pandas(),
    "rejection": lambda net, seen: js.rejection(KEY, net, 10_000, evidence=seen),
    "importance": lambda net, seen: js.importance(KEY, net, 10_000, evidence=seen).verdict,
    "gibbs, 1 chain of single sites": lambda net, seen: js.gibbs(
        KEY, net, 500, evidence=seen, num_chains=1, updates="single-site"),
    "gibbs": lambda net, seen: js.gibbs(KEY, net, 100, evidence=seen).verdict,
    "query": lambda net, seen: js.query(KEY, net, evidence=seen),
    "sample": lambda net, seen: js.sample(KEY, net, 10_000, evidence=seen),
    "anneal": lambda net, seen: js.anneal(KEY, net, evidence=seen, num_sweeps=100),
    "most_probable": lambda net, seen: js.most_probable(KEY, net, evidence=seen),
}

OTHERS: Calls = {
    "BayesNet, Node": lambda net: js.BayesNet(net.nodes),
    "MarkovNet, Factor": lambda edges: js.MarkovNet(
        dict.fromkeys(map(str, range(edges.max() + 1)), (0, 1)),
        [js.Factor(map(str, edge), [[2, 1], [1, 2]]) for edge in edges.tolist()]),
    "NoisyOr, NoisyMax": lambda by: js.query(KEY, js.BayesNet([
        *(js.Node(f"d{i}", [0, 1], [0.99, 0.01]) for i in range(by(3, 3000))),
        js.Node("y", [0, 1], js.NoisyOr([0.5] * by(3, 3000), on=1),
                [f"d{i}" for i in range(by(3, 3000))])]), evidence={"y": 1}),
    "random_dag": lambda by: js.random_dag(KEY, by(5, 100_000)),
    "ising_grid, potts_grid": lambda side: (js.ising_grid(side), js.potts_grid(side, 5)),
    "FactorGraph, to_factor_graph": lambda net, seen: js.to_factor_graph(net, seen),
    "save, load": lambda net: [js.load(saved(f"net.{suffix}", lambda name: js.save(net, name)))
                               for suffix in ("bif", "xml", "net", "xdsl")],
    "save_evidence, load_evidence": lambda net, seen: js.load_evidence(
        saved("seen.evid", lambda name: js.save_evidence(seen, net, name)), net),
    "load_cases": lambda source, cases_csv: js.load_cases(cases_csv, source),
    "formats.load_table": lambda cases_csv: js.formats.load_table(cases_csv),
    "load_gset, load_qubo": lambda graph: (js.load_gset(graph), js.load_qubo(graph)),
    "to_pgmpy, from_pgmpy": lambda net: js.from_pgmpy(js.to_pgmpy(net)),
    "to_pyagrum, from_pyagrum": lambda net: js.from_pyagrum(js.to_pyagrum(net)),
    "stream": lambda net: sum(map(len, js.stream(KEY, net, 100_000))),
    "Samples.save": lambda draws: (draws.save("draws.csv"), draws.save("draws.parquet")),
    "Samples.marginal": lambda draws: [draws.stderr(name) for name in draws.variables],
    "query, by tempering": lambda by: js.query(
        KEY, js.ising_grid(by(3, 12)), method="tempering", tolerance=0.05),
    "inverse_cdf, thresholds": lambda by: js.inverse_cdf(
        KEY, np.full(by(4, 2**14), 1 / by(4, 2**14)), by(10, 10**7)),
    "hoeffding_size, chernoff_size": lambda: (
        js.hoeffding_size(0.01, 0.05), js.chernoff_size(0.1, 0.05, probability=0.01)),
    "plan_forward, plan_rejection, plan_importance, plan_gibbs": lambda net, seen: (
        js.plan_forward(net), js.plan_rejection(net, seen), js.plan_importance(net, seen),
        js.plan_gibbs(net, seen)),
    "Ising: gibbs": lambda glass: js.gibbs(KEY, glass, 20, burn_in=50, num_chains=16),
    "Ising: anneal": lambda glass: js.anneal(KEY, glass),
    "Ising: kernels.gibbs": lambda glass: swept(glass),
    "RBM: contrastive_gradient": lambda rbm: js.contrastive_gradient(
        KEY, rbm, kernels.gibbs.init(KEY, rbm, np.arange(99)), np.ones((99, rbm.num_visible), int)),
    "query_cases": lambda source, cases: js.query_cases(KEY, source, cases).to_pandas(),
    "impute": lambda source, cases: js.impute(KEY, source, cases),
    "predict": lambda source, cases: js.predict(KEY, source, cases, "x2"),
    "most_probable, for cases": lambda source, cases: js.most_probable(KEY, source, cases=cases),
    "learn": lambda source, cases: js.learn(KEY, source, cases).mean(),
    "learn_structure": lambda complete: js.learn_structure(KEY, complete),
    "HybridNet, Gaussian, Custom, plan_hybrid: forward": lambda hybrid: js.forward(
        KEY, hybrid, 10_000),
    "HybridNet: importance": lambda hybrid: js.importance(
        KEY, hybrid, 10_000, evidence={"x2": 1.0}),
    "DynamicNet, plan_filter, particle_filter": lambda tank, by: js.particle_filter(
        KEY, tank, {"y": np.sin(np.arange(by(5, 2000)))}),
    "lda.generate": lambda by: lda.generate(KEY, *by((30, 50, 3, 20), (30_000, 30_000, 30, 70))),
    "lda.Corpus.from_texts": lambda texts: lda.Corpus.from_texts(texts),
    "lda.read_corpus": lambda lines: lda.read_corpus(lines),
    "lda.split_documents, split_tokens": lambda corpus: (
        lda.split_documents(KEY, corpus, 0.1), lda.split_tokens(KEY, corpus, 0.1)),
    "lda.fit, collapsed": lambda corpus, topics: lda.fit(KEY, corpus, topics, 40),
    "lda.fit, by the full sampler": lambda corpus, topics: lda.fit(
        KEY, corpus, topics, 5, sampler="full"),
    "lda.load, resume": lambda fitted: lda.resume(lda.load(fitted), 20),
    "lda.read_documents": lambda fitted, lines: lda.read_documents(lines, lda.load(fitted)),
    "TopicModel.infer": lambda model, corpus: model.infer(KEY, corpus),
    "TopicModel.coherence, topics, token_topics": lambda model: (
        model.coherence(), model.topics(), model.token_topics()),
    "lda.sweep_num_topics": lambda corpus: lda.sweep_num_topics(KEY, corpus, [2, 9], num_sweeps=10),
    "lda.LatentDirichletAllocation": lambda corpus, topics: lda.LatentDirichletAllocation(
        topics, max_iter=10, random_state=0).fit(corpus.counts),
    "lda.lay_out": lambda corpus, topics: lda.lay_out(corpus.counts, topics),
    "mcmc.run, random_walk, metropolis": running(lambda: mcmc.random_walk(log_normal, 0.1)),
    "mcmc.gibbs, conditional": running(lambda: mcmc.gibbs(
        [mcmc.conditional(lambda key, x: jax.random.normal(key, x.shape))])),
    "mcmc.nuts": running(lambda: mcmc.nuts(log_normal)),
    "mcmc.hmc": running(lambda: mcmc.hmc(log_normal)),
    "plot.network, marginals": lambda source: [
        plot.figure.savefig("plot.png") for answer in [js.query(KEY, source)]
        for plot in (js.plot.network(source, answer), js.plot.marginals(answer))],
    "plot.running_mean, trace, autocorrelation": lambda by: [
        plot(np.sin(np.arange(by(400, 640_000))).reshape(by(4, 64), -1)).figure.savefig("plot.png")
        for plot in (js.plot.running_mean, js.plot.trace, js.plot.autocorrelation)],
}

COMMANDS: Calls = {
    "--help": lambda: "--help",
    "info": lambda bif: f"info {bif}",
    "query": lambda bif: f"query {bif}",
    "explain": lambda bif: f"explain {bif}",
    "sample": lambda bif: f"sample {bif} -n 10000 -o draws.csv",
    "predict": lambda source_bif, cases_csv: f"predict {source_bif} --cases {cases_csv} -t x2",
    "anneal": lambda graph: f"anneal {graph}",
    "learn MODEL CASES": lambda source_bif, cases_csv: f"learn {source_bif} {cases_csv}",
    "learn CASES": lambda complete_csv: f"learn {complete_csv} --allow-partial",
    "run": lambda config: f"run {config} -o results",
    "verify": lambda: "verify results",
    "lda fit": lambda lines, topics: f"lda fit {lines} -k {topics} --sweeps 40 -o new.lda",
    "lda resume": lambda fitted: f"lda resume {fitted} --sweeps 20 -o new.lda",
    "lda choose": lambda lines: f"lda choose {lines} -k 2,9 --sweeps 10 --chains 1",
    "lda topics": lambda fitted: f"lda topics {fitted}",
    "lda documents": lambda fitted: f"lda documents {fitted}",
    "lda tokens": lambda fitted: f"lda tokens {fitted}",
    "lda prevalence": lambda fitted: f"lda prevalence {fitted} --by group",
    "lda infer": lambda fitted, lines: f"lda infer {fitted} {lines}",
}
# fmt: on


@functools.cache
def given(name: str, shape: str) -> Any:
    return shape if name == "shape" else bound(INPUTS[name], shape)()


def bound(call: Callable[..., Any], shape: str) -> Callable[[], Any]:
    return functools.partial(call, *(given(name, shape) for name in signature(call).parameters))


def run_command(line: str, cache_folder: str) -> None:
    cached = os.environ | {"XDG_CACHE_HOME": cache_folder}
    command = [sys.executable, "-m", "jaxsample", *line.split()]
    subprocess.run(command, env=cached, check=True, capture_output=True)


def first_and_again(call: Callable[[], Any], clock: Callable[[], float]) -> str:
    def seconds() -> float:
        began = clock()
        jax.block_until_ready(call())
        return clock() - began

    cache._entries.clear()
    jax.clear_caches()
    return " / ".join(f"{float(f'{seconds():.2g}'):g}" for _ in range(2))


def main() -> None:
    parts = {"networks": ON_NETWORKS, "others": OTHERS, "commands": COMMANDS}
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", default=parts)
    parser.add_argument("--only", default="", help="a pattern for the names of the calls")
    parser.add_argument("--shapes", nargs="+", choices=NETWORKS)
    parser.add_argument("--cpu", action="store_true", help="processor time, for a busy machine")
    options = parser.parse_args()
    clock = processor_time if options.cpu else time.perf_counter
    compile_sources()
    warnings.simplefilter("ignore")
    js.forward(KEY, js.load("student"), 1).to_pandas()  # `runtime.cold` times the imports
    for part in options.parts:
        shapes = options.shapes or (list(NETWORKS) if part == "networks" else ["tiny", "large"])
        heading("Seconds, first / again", part.capitalize(), *shapes)
        for name in filter(re.compile(options.only).search, parts[part]):
            cells = []
            for shape in shapes:
                with in_folder(shape):
                    call = bound(parts[part][name], shape)
                    if part == "commands":
                        call = functools.partial(
                            run_command, call(), tempfile.mkdtemp(dir=Path.cwd())
                        )
                    cells.append(first_and_again(call, clock))
            row(name, *cells)


def processor_time() -> float:
    return time.process_time() + os.times().children_user + os.times().children_system


def in_folder(name: str) -> contextlib.chdir:
    Path(name).mkdir(exist_ok=True)
    return contextlib.chdir(name)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        main()
