"""The commands for Bayesian and Markov networks."""

import json
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Annotated, Any

import typer

import jaxsample as js
from jaxsample.cli.options import (
    AllowPartial,
    Output,
    Seed,
    as_input,
    budget_from_text,
    count_option,
    given,
    key_from_seed,
    solve_with_seed,
    with_groups,
    write_table,
)
from jaxsample.core.display import counted, printable
from jaxsample.core.errors import ArgumentError, UnreliableWarning

if TYPE_CHECKING:
    import numpy as np

    from jaxsample.models.network import Network

app = typer.Typer()

Model = Annotated[
    str, typer.Argument(help="A model file, or an example: asia, burglary, sprinkler or student.")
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


@dataclass
class _EvidenceOptions:
    evidence: Annotated[
        list[str] | None,
        typer.Option(
            "--evidence", "-e", metavar="VAR=STATE", help="An observation. May be repeated."
        ),
    ] = None
    evidence_file: Annotated[
        list[Path] | None,
        typer.Option(help="Observations, as JSON, CSV or UAI .evid. May be repeated."),
    ] = None

    def read(self, net: "Network", forced: Iterable[str] = ()) -> dict[str, Any]:
        from jaxsample.networks.request import evidence_under

        findings: dict[str, Any] = {}
        for file in self.evidence_file or []:
            for name, finding in js.load_evidence(file, net).items():
                _add_finding(findings, name, finding)
        _assignments(net, self.evidence or [], findings)
        evidence_under(net, findings, forced)  # a misspelt name is refused before a seed is printed
        return findings


@dataclass
class Job:
    """A model after any interventions, and how its results are made and written."""

    model: Model
    do: Interventions = None
    memory_budget: Annotated[
        str,
        typer.Option(metavar="BYTES", help="For tables built from the model, such as 500M or 4G."),
    ] = "3G"
    allow_partial: AllowPartial = False
    seed: Seed = None
    output: Output = None

    def __post_init__(self) -> None:
        self.net, self.budget = js.load(self.model), budget_from_text(self.memory_budget)
        self.forced = _assignments(self.net, self.do or [], {})
        if self.forced:
            if not isinstance(self.net, js.BayesNet):
                raise ArgumentError("--do needs a Bayesian network.")
            self.net = self.net.intervene(self.forced)

    def solve(self, call: Callable[..., Any], targets: list[str] | None, **options: Any) -> Any:
        """What `js.query` or `js.most_probable` gives."""
        return solve_with_seed(
            self.seed,
            lambda key: call(key, self.net, targets, memory_budget=self.budget, **options),
            is_exact=lambda found: found.method == "exact",
        )


@app.command()
@with_groups
def sample(
    job: Job,
    num_draws: Annotated[
        int, count_option("--num-draws", "-n", help="Rows to write; with --cases, for each case.")
    ],
    seen: _EvidenceOptions,
    cases: Cases = None,
    method: Method = "auto",
    max_draws: MaxDraws = None,
) -> None:
    """Write unweighted draws from a model, given any evidence."""
    from jaxsample.results.export import write_draws

    findings = seen.read(job.net, job.forced)
    if cases:
        _for_cases(findings, method).impute(job, cases, num_draws, max_draws=max_draws)
        return
    chunks = js.stream(
        key_from_seed(job.seed), job.net, num_draws, evidence=findings, method=method,
        memory_budget=job.budget, max_draws=max_draws, allow_partial=job.allow_partial,
    )  # fmt: skip
    write_draws(job.net.domain, _values(chunks, num_draws, announce=method == "auto"), job.output)


@app.command()
@with_groups
def query(
    job: Job,
    seen: _EvidenceOptions,
    targets: Annotated[
        list[str] | None,
        typer.Option("--target", "-t", metavar="VAR", help="By default, all unobserved variables."),
    ] = None,
    cases: Cases = None,
    method: Method = "auto",
    tolerance: Annotated[float, typer.Option(help="The worst error over all marginals.")] = 0.01,
    max_draws: MaxDraws = None,
    as_json: AsJson = False,
) -> None:
    """Print posterior marginals with their errors."""
    _require_one_output(as_json, cases or job.output)
    findings = seen.read(job.net, job.forced)
    if cases:
        _for_cases(findings, method).query(
            job, cases, targets, tolerance=tolerance, max_draws=max_draws
        )
        return
    answer = job.solve(
        js.query, targets, evidence=findings, method=method, tolerance=tolerance,
        max_draws=max_draws, allow_partial=job.allow_partial,
    )  # fmt: skip
    if not answer.verdict:
        warnings.warn(str(answer.verdict), UnreliableWarning, stacklevel=1)
    _show(answer, as_json, job.output)


@app.command()
@with_groups
def explain(
    job: Job,
    seen: _EvidenceOptions,
    targets: Annotated[
        list[str] | None,
        typer.Option("--target", "-t", metavar="VAR", help="The others are then summed out."),
    ] = None,
    cases: Cases = None,
    as_json: AsJson = False,
) -> None:
    """Print the likeliest joint state, given any evidence."""
    _require_one_output(as_json, cases or job.output)
    findings = seen.read(job.net, job.forced)
    if cases:
        _for_cases(findings).explain(job, cases, targets)
        return
    _show(job.solve(js.most_probable, targets, evidence=findings), as_json, job.output)


@app.command()
@with_groups
def predict(
    job: Job,
    cases: Annotated[Path, _CASES],
    targets: Annotated[
        list[str], typer.Option("--target", "-t", metavar="VAR", help="Its own column is not read.")
    ],
    tolerance: Annotated[float, typer.Option(help="For cases that must be sampled.")] = 0.01,
    max_draws: MaxDraws = None,
) -> None:
    """Write a variable's likeliest state, and its probability, for each case."""
    if len(set(targets)) > 1:
        raise ArgumentError("predict takes one --target. For several, use explain or query.")
    _for_cases({}).predict(job, cases, targets[0], tolerance=tolerance, max_draws=max_draws)


@app.command()
@with_groups
def anneal(
    model: Model,
    seen: _EvidenceOptions,
    edge_list: Annotated[
        str | None,
        typer.Option(
            "--format", help="For an edge list: gset (a max-cut), qubo or symmetric-qubo."
        ),
    ] = None,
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
    findings = seen.read(net) if given(seen) else None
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
        write_table(found.to_pandas().assign(**objective(found.log_weights)), output)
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
                typer.echo(f"method: {chunk.method}", err=True)
            if not (chunk.verdict or warned):
                warnings.warn(str(chunk.verdict), UnreliableWarning, stacklevel=1)
                warned = True
            yield chunk.values
            bar.update(len(chunk))


def _load_problem(model: str, kind: str | None) -> tuple[Any, Callable[[Any], dict[str, Any]]]:
    """A model, and what a log weight means for the problem that its file poses."""
    from jaxsample.formats.edge_lists import load_edge_list
    from jaxsample.models.examples import EXAMPLES

    if model in EXAMPLES or not (edges := load_edge_list(model, kind)):
        return js.load(model), lambda _: {}
    return edges.model, lambda logs: {edges.problem: edges.objective(logs)}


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


def _show(result: "js.Answer | js.Explanation", as_json: bool, output: Path | None) -> None:
    if output:
        write_table(result.to_pandas(), output)
    else:
        typer.echo(json.dumps(result.to_dict()) if as_json else "\n".join(result.lines()))


def _require_one_output(as_json: bool, table: Path | None) -> None:
    if as_json and table:
        raise ArgumentError("--json cannot be combined with --cases or --output.")


def _for_cases(findings: dict[str, Any], method: str = "auto") -> ModuleType:
    """The commands for a table of cases, which import pandas."""
    from jaxsample.cli import cases

    if findings or method != "auto":
        raise ArgumentError("--cases cannot be combined with other evidence or with --method.")
    return cases
