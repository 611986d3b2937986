"""The command that learns a network's tables."""

import sys
from pathlib import Path
from typing import Annotated

import typer

import jaxsample as js
from jaxsample.cli.options import (
    DEFAULT_BUDGET,
    AllowPartial,
    MemoryBudget,
    Model,
    Seed,
    as_input,
    budget_from_text,
    count_option,
    key_from_seed,
    output_option,
)
from jaxsample.core.errors import ArgumentError, UnreliableAnswerError

app = typer.Typer()


@app.command()
def learn(
    model: Model,
    cases: Annotated[
        Path,
        typer.Argument(
            help="A CSV or Parquet file of cases, with blanks for missing cells.", callback=as_input
        ),
    ],
    prior: Annotated[float, typer.Option(help="The Dirichlet count of each table entry.")] = 1.0,
    num_draws: Annotated[int, count_option("--num-draws", "-n", help="For each chain.")] = 250,
    num_chains: Annotated[int, count_option(help="Independent chains.")] = 4,
    max_sweeps: Annotated[
        int | None, count_option(help="How far to lengthen chains that disagree.")
    ] = None,
    confidence: Annotated[
        float | None, typer.Option(help="The level of the credible intervals. By default, 0.95.")
    ] = None,
    memory_budget: MemoryBudget = DEFAULT_BUDGET,
    allow_partial: AllowPartial = False,
    seed: Seed = None,
    output: Annotated[
        Path | None,
        output_option("--output", "-o", help="Write the posterior mean as a model file."),
    ] = None,
    intervals: Annotated[
        Path | None,
        output_option(
            help="Write each entry's mean and interval as a .csv, .tsv or .parquet table. "
            "Without this or --output, that table goes to stdout.",
            table=True,
        ),
    ] = None,
) -> None:
    """Learn the tables of a Bayesian network from cases, keeping its structure."""
    from jaxsample.core.checks import require_between
    from jaxsample.formats.model_files import format_of
    from jaxsample.results.export import write_table

    if confidence is not None and output and not intervals:
        raise ArgumentError("--confidence is the level of the intervals: add --intervals FILE.")
    confidence = require_between("--confidence", 0.95 if confidence is None else confidence, 0, 1)
    if output:
        format_of(output)
    fit = js.learn(
        key_from_seed(seed), js.load(model), cases, prior=prior, num_draws=num_draws,  # type: ignore[arg-type]
        num_chains=num_chains, max_sweeps=max_sweeps, memory_budget=budget_from_text(memory_budget),
    )  # fmt: skip
    if fit.verdict:
        print(fit.verdict, file=sys.stderr)
    elif not allow_partial:
        raise UnreliableAnswerError(
            f"The learned tables cannot be trusted. {fit.verdict} Raise --max-sweeps above "
            f"{2 * fit.num_sweeps:,}. --allow-partial writes them as they are."
        )
    if output:
        js.save(fit.mean(), output)
    if intervals or not output:
        write_table(fit.to_pandas(confidence), intervals)
