"""The command that learns a network from cases: its tables, or its structure too."""

import contextlib
import csv
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

import jaxsample as js
from jaxsample.cli.options import (
    AllowPartial,
    Seed,
    as_input,
    budget_from_text,
    count_option,
    given,
    key_from_seed,
    output_option,
    with_groups,
    write_table,
)
from jaxsample.core.errors import ArgumentError, UnreliableAnswerError

app = typer.Typer()


@dataclass
class _TableOptions:
    prior: Annotated[
        str | None,
        typer.Option(help="With a model: the count of each table entry, by default 1, or bdeu."),
    ] = None
    num_draws: Annotated[
        int | None, count_option("--num-draws", "-n", help="With a model: for each chain (250).")
    ] = None
    num_chains: Annotated[
        int | None, count_option(help="With a model: independent chains (4).")
    ] = None
    max_sweeps: Annotated[
        int | None, count_option(help="With a model: how far to lengthen chains that disagree.")
    ] = None
    memory_budget: Annotated[
        str | None, typer.Option(metavar="BYTES", help="With a model: such as 500M or 4G (3G).")
    ] = None
    confidence: Annotated[
        float | None, typer.Option(help="The level of the credible intervals. By default, 0.95.")
    ] = None
    intervals: Annotated[
        Path | None,
        output_option(
            help="With a model: write each entry's mean and interval as a .csv, .tsv or .parquet "
            "table. Without this or --output, that table goes to stdout.",
            table=True,
        ),
    ] = None


@dataclass
class _StructureOptions:
    arcs: Annotated[
        Path | None,
        output_option(
            help="Without a model: write each arc's probability as such a table. Without this or "
            "--output, that table goes to stdout.",
            table=True,
        ),
    ] = None
    variables: Annotated[
        str | None, typer.Option(metavar="A,B,...", help="The columns to learn a structure of.")
    ] = None
    require: Annotated[
        list[str] | None, typer.Option(metavar="PARENT,CHILD", help="An arc that it must have.")
    ] = None
    forbid: Annotated[
        list[str] | None, typer.Option(metavar="PARENT,CHILD", help="An arc that it must not have.")
    ] = None
    tier: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B,...", help="Variables with no parent in a later --tier."),
    ] = None
    max_parents: Annotated[int | None, count_option(help="Of each variable, at most 8.")] = None
    arc_odds: Annotated[
        float | None,
        typer.Option(help="The prior odds of each arc. By default, lower with more variables."),
    ] = None
    effort: Annotated[
        float | None, typer.Option(help="Scales the limits on the search for a structure (1).")
    ] = None


@app.command()
@with_groups
def learn(
    *,
    files: Annotated[
        list[str],
        typer.Argument(
            metavar="[MODEL] CASES",
            help="A CSV or Parquet file of cases, with blanks for missing cells. Before it, a "
            "model file or an example, if its structure is to be kept.",
        ),
    ],
    output: Annotated[
        Path | None,
        output_option("--output", "-o", help="Write the learned network as a model file."),
    ] = None,
    weights: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="The cases that each row stands for, or 1 for one."),
    ] = None,
    equivalent_sample_size: Annotated[
        float | None, typer.Option(help="Of the BDeu prior. By default, 1.")
    ] = None,
    allow_partial: AllowPartial = False,
    seed: Seed = None,
    tables: _TableOptions,
    structure: _StructureOptions,
) -> None:
    """Learn a Bayesian network from cases, or only the tables of a given one."""
    from jaxsample.formats.model_files import format_of

    if len(files) > 2:
        raise ArgumentError("Give a file of cases, or a model and a file of cases.")
    *model, cases = files
    if misplaced := next(iter(given(structure if model else tables)), None):
        raise ArgumentError(
            f"--{misplaced.replace('_', '-')} is for learning "
            + ("a structure: give no model." if model else "a model's tables: give MODEL CASES.")
        )
    if output:
        format_of(output)
    as_input(Path(cases))
    shared = {
        "weights": 1 if weights == "1" else weights,
        "equivalent_sample_size": equivalent_sample_size,
    }
    options = {name: value for name, value in shared.items() if value is not None}
    if model:
        _learn_tables(seed, model[0], cases, output, allow_partial, given(tables) | options)
    else:
        _learn_structure(seed, cases, output, allow_partial, given(structure) | options)


def _learn_tables(
    seed: int | None, model: str, cases: str, output: Path | None, allow_partial: bool, options: Any
) -> None:
    from jaxsample.core.checks import require_between

    if "confidence" in options and output and "intervals" not in options:
        raise ArgumentError("--confidence is the level of the intervals: add --intervals FILE.")
    intervals = options.pop("intervals", None)
    confidence = require_between("--confidence", options.pop("confidence", 0.95), 0, 1)
    if "memory_budget" in options:
        options["memory_budget"] = budget_from_text(options["memory_budget"])
    with contextlib.suppress(KeyError, ValueError):  # it may be a name
        options["prior"] = float(options["prior"])
    fit = js.learn(key_from_seed(seed), js.load(model), cases, **options)  # type: ignore[arg-type]
    if fit.verdict:
        typer.echo(fit.verdict, err=True)
    elif not allow_partial:
        raise UnreliableAnswerError(
            f"The learned tables cannot be trusted. {fit.verdict} Raise --max-sweeps above "
            f"{2 * fit.num_sweeps:,}. --allow-partial writes them as they are."
        )
    if output:
        js.save(fit.mean(), output)
    if intervals or not output:
        write_table(fit.to_pandas(confidence), intervals)


def _learn_structure(
    seed: int | None, cases: str, output: Path | None, allow_partial: bool, options: Any
) -> None:
    """The verdict is on the probabilities. The best graph found is that in any case."""
    arcs, variables = options.pop("arcs", None), options.pop("variables", None)
    for option, name in ("require", "required"), ("forbid", "forbidden"), ("tier", "tiers"):
        options[name] = list(map(_names, options.pop(option, ())))
    found = js.learn_structure(
        key_from_seed(seed), cases, variables=variables and _names(variables), **options
    )
    wants_arcs = arcs or not output
    if wants_arcs and not (found.verdict or allow_partial):
        raise UnreliableAnswerError(
            f"The arcs' probabilities cannot be trusted. {found.verdict} "
            "--allow-partial writes them as they are."
        )
    typer.echo(found, err=True)
    if output:
        js.save(found.best, output)
    if wants_arcs:
        write_table(found.arcs(), arcs)


def _names(text: str) -> list[str]:
    """Names between commas, quoted as in CSV if they hold one."""
    return [name.strip() for name in next(csv.reader([text], skipinitialspace=True))]
