"""Single-site Gibbs on Bayesian networks, beside one JAGS process on each core.

Usage: python -m benchmarks.networks.jags   (needs jags)
"""

import functools
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import jaxsample as js
from benchmarks.harness import KEY, best_time, cases, heading, row, timed
from jaxsample.results.samples import Samples
from jaxsample.runtime.workers import num_cores

BURN_IN, PEER_SWEEPS, OUR_SWEEPS, OUR_CHAINS = 1000, 60_000, 15_000, 256


def write_model(folder: Path, net: js.BayesNet, evidence: dict) -> None:
    index = {name: number for number, name in enumerate(net.variables, start=1)}
    lines, data = [], []
    for name, number in index.items():
        given, table = "".join(f"x[{index[p]}]," for p in net.parents(name)), net.table(name)
        lines.append(f"x[{number}] ~ dcat(p{number}[{given}])")
        values, shape = (", ".join(map(str, part)) for part in (table.ravel("F"), table.shape))
        data.append(f"p{number} <- structure(c({values}), .Dim = c({shape}))")
    codes = {name: net.states(name).index(state) + 1 for name, state in evidence.items()}
    data.append(f"x <- c({', '.join(str(codes.get(name, 'NA')) for name in index)})")
    (folder / "model.bug").write_text("model {\n" + "\n".join(lines) + "\n}\n")
    (folder / "data.R").write_text("\n".join(data) + "\n")


def run_jags(folder: Path, sweeps: int, *, export: bool) -> float:
    """Seconds for one chain on each core."""
    for chain in range(num_cores()):
        (folder / f"{chain}.R").write_text(
            f'.RNG.name <- "base::Mersenne-Twister"\n.RNG.seed <- {chain + 1}\n'
        )
        (folder / f"{chain}.cmd").write_text(
            f'model in model.bug\ndata in data.R\ncompile\nparameters in "{chain}.R"\ninitialize\n'
            f"update {sweeps and BURN_IN}\nmonitor x\nupdate {sweeps}\n"
            + (f"coda x, stem(out{chain})\n" if export else "")
        )

    def run() -> None:
        commands = (["jags", f"{chain}.cmd"] for chain in range(num_cores()))
        for process in [
            subprocess.Popen(c, cwd=folder, stdout=subprocess.DEVNULL) for c in commands
        ]:
            process.wait()

    return timed(run)[0]


def jags_draws(net: js.BayesNet, evidence: dict) -> tuple[float, Samples]:
    """Its time is without start-up and without writing the draws."""
    with tempfile.TemporaryDirectory() as name:
        write_model(folder := Path(name), net, evidence)
        seconds = run_jags(folder, PEER_SWEEPS, export=False) - run_jags(folder, 0, export=False)
        run_jags(folder, PEER_SWEEPS, export=True)
        traces = [
            np.loadtxt(path, np.uint8, usecols=1) - 1 for path in folder.glob("out*chain1.txt")
        ]
    values = np.stack(traces).reshape(len(traces), len(net), -1).transpose(0, 2, 1)
    return seconds, Samples.of_chains(net.domain, values, frozenset(net.domain.indices(evidence)))


def compare(name: str, net: js.BayesNet, evidence: dict) -> None:
    their_seconds, theirs = jags_draws(net, evidence)
    slowest = theirs.diagnostics()["ess"].idxmin()

    def rates(seconds: float, draws: Samples) -> np.ndarray:
        chains, length, _ = draws.values.shape
        updates = chains * (BURN_IN + length) * (len(net) - len(evidence))
        return np.array([updates / 1e6, draws.diagnostics(slowest)["ess"].item()]) / seconds

    peer = rates(their_seconds, theirs)
    for updates in ("single-site", "auto"):
        settings = {"num_chains": OUR_CHAINS, "burn_in": BURN_IN, "updates": updates}
        ours = functools.partial(js.gibbs, KEY, net, OUR_SWEEPS, evidence=evidence, **settings)
        pairs = zip(rates(best_time(ours, 2), ours()), peer, strict=True)
        row(name, len(evidence), updates, *(float(c) for a, b in pairs for c in (a, b, a / b)))


def main() -> None:
    heading(
        "Gibbs on Bayesian networks", "Network", "Findings", "Updates", "M updates/s", "JAGS",
        "Ratio", "ESS/s, slowest variable", "JAGS", "Ratio",
    )  # fmt: skip
    for name, net, evidence, _ in cases(["alarm", "hepar2"]):
        compare(name, net, {})
        compare(name, net, evidence)


if __name__ == "__main__":
    main()
