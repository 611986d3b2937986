"""The commands for Bayesian and Markov networks."""

import json
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import jaxsample as js
from jaxsample.cli.options import (
    DEFAULT_BUDGET,
    AllowPartial,
    MemoryBudget,
    Model,
    Output,
    Seed,
    as_input,
    budget_from_text,
    count_option,
    key_from_seed,
    solve_with_seed,
)
from jaxsample.core.display import counted, printable
from jaxsample.core.errors import ArgumentError, UnreliableWarning

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

    from jaxsample.models.network import Network

app = typer.Typer()

Findings = Annotated[
    list[str] | None,
    typer.Option("--evidence", "-e", metavar="VAR=STATE", help="An observation. May be repeated."),
]
EvidenceFiles = Annotated[
    list[Path] | None,
    typer.Option(help="Observations, as JSON, CSV or UAI .evid. May be repeated."),
]
Interventions = Annotated[
    list[str] | None,
    typer.Option("--do", metavar="VAR=STATE", help="An intervention. May be repeated."),
]
Method = Annotated[
    str, typer.Option(help="auto, exact, forward, rejection, importance, gibbs or tempering.")
]
MaxDraws = Annotated[int | None, count_option(help="The most draws; with --cases, for each case.")]
_CASES = typer.Option(
    help="A CSV or Parquet file of cases, one a row, with blanks for the unobserved.",
    callback=as_input,
)
Cases = Annotated[Path | None, _CASES]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]

_WIDEST_COLUMN = 40


@app.command()
def sample(
    model: Model,
    num_draws: Annotated[
        int, count_option("--num-draws", "-n", help="Rows to write; with --cases, for each case.")
    ],
    evidence: Findings = None,
    evidence_file: EvidenceFiles = None,
    cases: Cases = None,
    do: Interventions = None,
    method: Method = "auto",
    memory_budget: MemoryBudget = DEFAULT_BUDGET,
    max_draws: MaxDraws = None,
    allow_partial: AllowPartial = False,
    seed: Seed = None,
    output: Output = None,
) -> None:
    """Write unweighted draws from a model, given any evidence."""
    from jaxsample.results.export import write_draws

    (net, forced), budget = _load(model, do), budget_from_text(memory_budget)
    findings = _evidence(net, evidence, evidence_file, forced)
    if cases:
        from jaxsample.cli.cases import completions, solve_cases

        _require_only_cases(findings, method)
        solve_cases(
            completions(num_draws, memory_budget=budget, max_draws=max_draws), net, cases, output,
            do=forced, seed=seed, allow_partial=allow_partial, repeats=num_draws,
        )  # fmt: skip
        return
    chunks = js.stream(
        key_from_seed(seed), net, num_draws, evidence=findings, method=method,
        memory_budget=budget, max_draws=max_draws, allow_partial=allow_partial,
    )  # fmt: skip
    write_draws(net.domain, _values(chunks, num_draws, announce=method == "auto"), output)


@app.command()
def query(
    model: Model,
    targets: Annotated[
        list[str] | None,
        typer.Option("--target", "-t", metavar="VAR", help="By default, all unobserved variables."),
    ] = None,
    evidence: Findings = None,
    evidence_file: EvidenceFiles = None,
    cases: Cases = None,
    do: Interventions = None,
    method: Method = "auto",
    tolerance: Annotated[float, typer.Option(help="The worst error over all marginals.")] = 0.01,
    memory_budget: MemoryBudget = DEFAULT_BUDGET,
    max_draws: MaxDraws = None,
    allow_partial: AllowPartial = False,
    seed: Seed = None,
    as_json: AsJson = False,
    output: Output = None,
) -> None:
    """Print posterior marginals with their errors."""
    _require_one_output(as_json, cases or output)
    (net, forced), budget = _load(model, do), budget_from_text(memory_budget)
    findings = _evidence(net, evidence, evidence_file, forced)
    limits: dict[str, Any] = {
        "tolerance": tolerance,
        "memory_budget": budget,
        "max_draws": max_draws,
    }
    if cases:
        from jaxsample.cli.cases import marginals, solve_cases

        _require_only_cases(findings, method)
        solve = marginals(targets, **limits)
        solve_cases(solve, net, cases, output, do=forced, seed=seed, allow_partial=allow_partial)
        return
    answer = solve_with_seed(
        seed,
        lambda key: js.query(
            key,
            net,
            targets,
            evidence=findings,
            method=method,
            allow_partial=allow_partial,
            **limits,
        ),
        is_exact=lambda found: found.method == "exact",
    )
    if not answer.verdict:
        warnings.warn(str(answer.verdict), UnreliableWarning, stacklevel=1)
    if output:
        _write_table(answer.to_pandas(), output)
    else:
        typer.echo(json.dumps(answer.to_dict()) if as_json else "\n".join(answer.lines()))


@app.command()
def explain(
    model: Model,
    targets: Annotated[
        list[str] | None,
        typer.Option("--target", "-t", metavar="VAR", help="The others are then summed out."),
    ] = None,
    evidence: Findings = None,
    evidence_file: EvidenceFiles = None,
    cases: Cases = None,
    do: Interventions = None,
    memory_budget: MemoryBudget = DEFAULT_BUDGET,
    allow_partial: AllowPartial = False,
    seed: Seed = None,
    as_json: AsJson = False,
    output: Output = None,
) -> None:
    """Print the likeliest joint state, given any evidence."""
    _require_one_output(as_json, cases or output)
    (net, forced), budget = _load(model, do), budget_from_text(memory_budget)
    findings = _evidence(net, evidence, evidence_file, forced)
    if cases:
        from jaxsample.cli.cases import explanations, solve_cases

        _require_only_cases(findings, "auto")
        solve = explanations(targets, memory_budget=budget)
        solve_cases(solve, net, cases, output, do=forced, seed=seed, allow_partial=allow_partial)
        return
    best = solve_with_seed(
        seed,
        lambda key: js.most_probable(key, net, targets, evidence=findings, memory_budget=budget),
        is_exact=lambda found: found.method == "exact",
    )
    if output:
        _write_table(best.to_pandas(), output)
    else:
        typer.echo(json.dumps(best.to_dict()) if as_json else "\n".join(best.lines()))


@app.command()
def predict(
    model: Model,
    cases: Annotated[Path, _CASES],
    target: Annotated[
        str, typer.Option("--target", "-t", metavar="VAR", help="Its own column is not read.")
    ],
    do: Interventions = None,
    tolerance: Annotated[float, typer.Option(help="For cases that must be sampled.")] = 0.01,
    memory_budget: MemoryBudget = DEFAULT_BUDGET,
    max_draws: MaxDraws = None,
    allow_partial: AllowPartial = False,
    seed: Seed = None,
    output: Output = None,
) -> None:
    """Write a variable's likeliest state, and its probability, for each case."""
    from jaxsample.cli.cases import predictions, solve_cases

    (net, forced), budget = _load(model, do), budget_from_text(memory_budget)
    solve_cases(
        predictions(target, tolerance=tolerance, memory_budget=budget, max_draws=max_draws), net,
        cases, output, do=forced, seed=seed, allow_partial=allow_partial, unread=[target],
    )  # fmt: skip


@app.command()
def anneal(
    model: Model,
    edge_list: Annotated[
        str | None,
        typer.Option(
            "--format", help="For an edge list: gset (a max-cut), qubo or symmetric-qubo."
        ),
    ] = None,
    evidence: Findings = None,
    evidence_file: EvidenceFiles = None,
    do: Interventions = None,
    num_chains: Annotated[int, count_option(help="Independent searches.")] = 16,
    num_sweeps: Annotated[int, count_option(help="For each of them.")] = 1000,
    beta: Annotated[
        tuple[float, float] | None,
        typer.Option(metavar="FIRST LAST", help="Inverse temperatures; by default the model's."),
    ] = None,
    seed: Seed = None,
    as_json: AsJson = False,
    output: Output = None,
) -> None:
    """Search for the likeliest joint state, the largest cut or a QUBO's minimum.

    The model may be an edge list, with lines of two nodes and a weight.
    With --output, write each chain's best state.
    """
    _require_one_output(as_json, output)
    net, objective = _load_problem(model, edge_list)
    findings = _evidence(net, evidence, evidence_file) if evidence or evidence_file else None
    found = js.anneal(
        key_from_seed(seed), net, num_chains=num_chains, num_sweeps=num_sweeps, beta=beta,
        evidence=findings, do=_assignments(net, do, {}) if do else None,
    )  # fmt: skip
    totals = {"log_weight": found.log_weight, **objective(found.log_weight)}
    if as_json:
        typer.echo(json.dumps(totals | {"states": found.states}))
        return
    lines = [f"{name}: {value:.12g}" for name, value in totals.items()]
    if output:
        _write_table(found.to_pandas().assign(**objective(found.log_weights)), output)
    else:
        lines += (printable(f"{name} = {state}") for name, state in found.states.items())
    typer.echo("\n".join(lines))


@app.command()
def info(model: Model) -> None:
    """List a model's variables, their states and their parents."""
    net = js.load(model)
    lines = [f"{type(net).__name__} of {counted(len(net), 'variable')}"]
    width = min(max(map(len, net.variables)), _WIDEST_COLUMN)
    for name in net.variables:
        parents = net.parents(name) if isinstance(net, js.BayesNet) else ()
        given = f"  | {', '.join(parents)}" if parents else ""
        lines.append(f"{name:{width}}  {', '.join(map(str, net.states(name)))}{given}")
    typer.echo("\n".join(map(printable, lines)))


def _values(
    chunks: Iterable["js.Samples"], count: int, *, announce: bool
) -> Iterator["np.ndarray"]:
    """Each chunk's codes, with a progress bar, and one warning if any cannot be trusted."""
    from jaxsample.runtime.workers import progress_bar

    warned = False
    with progress_bar("Writing", count, "rows") as bar:
        for number, chunk in enumerate(chunks):
            if announce and not number and chunk.method != "forward":
                print(f"method: {chunk.method}", file=sys.stderr)
            if not (chunk.verdict or warned):
                warnings.warn(str(chunk.verdict), UnreliableWarning, stacklevel=1)
                warned = True
            yield chunk.values
            bar.update(len(chunk))


def _load(model: str, interventions: list[str] | None) -> tuple["Network", list[str]]:
    """A model after any interventions, and the variables that they set."""
    net = js.load(model)
    if not interventions:
        return net, []
    if not isinstance(net, js.BayesNet):
        raise ArgumentError("--do needs a Bayesian network.")
    do = _assignments(net, interventions, {})
    return net.intervene(do), list(do)


def _load_problem(model: str, kind: str | None) -> tuple[Any, Callable[[Any], dict[str, Any]]]:
    """A model, and what a log weight means for the problem that its file poses."""
    from jaxsample.formats.edge_lists import load_edge_list
    from jaxsample.models.examples import EXAMPLES

    if model in EXAMPLES or not (edges := load_edge_list(model, kind)):
        return js.load(model), lambda _: {}
    return edges.model, lambda logs: {edges.problem: edges.objective(logs)}


def _evidence(
    net: "Network", pairs: list[str] | None, files: list[Path] | None, forced: Iterable[str] = ()
) -> dict[str, Any]:
    from jaxsample.networks.request import evidence_under

    findings: dict[str, Any] = {}
    for file in files or []:
        for name, finding in js.load_evidence(file, net).items():
            _add_finding(findings, name, finding)
    _assignments(net, pairs or [], findings)
    evidence_under(net, findings, forced)  # a misspelt name is refused before a seed is printed
    return findings


def _assignments(net: "Network", pairs: list[str], known: dict[str, Any]) -> dict[str, Any]:
    for pair in pairs:
        # Either name may hold "=" itself, as in the state ">=7.5".
        cuts = [
            (pair[: m.start()].strip(), pair[m.end() :].strip()) for m in re.finditer("=", pair)
        ]
        if not cuts:
            raise ArgumentError(f"Expected VAR=STATE, but got {pair!r}.")
        _add_finding(known, *next((cut for cut in cuts if cut[0] in net.variables), cuts[0]))
    return known


def _add_finding(known: dict[str, Any], name: str, finding: Any) -> None:
    if known.setdefault(name, finding) != finding:
        raise ArgumentError(f"{name!r} is given as both {known[name]!r} and {finding!r}.")


def _write_table(frame: "pd.DataFrame", output: Path | None) -> None:
    from jaxsample.results.export import write_table

    write_table(frame, output)


def _require_one_output(as_json: bool, table: Path | None) -> None:
    if as_json and table:
        raise ArgumentError("--json cannot be combined with --cases or --output.")


def _require_only_cases(findings: dict[str, Any], method: str) -> None:
    if findings or method != "auto":
        raise ArgumentError("--cases cannot be combined with other evidence or with --method.")
