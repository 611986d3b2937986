"""The table of commands, and those for experiment files."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from jaxsample import __version__
from jaxsample.cli import lda, learn, networks
from jaxsample.core.errors import JaxsampleError

app = typer.Typer(
    help="Sampling-based inference on Bayesian and Markov networks, and topic models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.add_typer(networks.app)
app.add_typer(learn.app)
app.add_typer(lda.app, name="lda")


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"jaxsample {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version and exit.")
    ] = False,
) -> None:
    pass


@app.command()
def run(
    config: Annotated[Path, typer.Argument(help="An experiment, such as configs/NAME.toml.")],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="The folder for results. By default, results/NAME."),
    ] = None,
) -> None:
    """Run an experiment file: write a table, plots and a manifest."""
    from jaxsample import experiments

    _show(experiments.run(config, output or Path("results", config.stem)))


@app.command()
def verify(
    manifest: Annotated[Path, typer.Argument(help="A manifest.json, or the folder that holds it.")],
    inputs: Annotated[
        Path | None, typer.Option(help="The experiment file's folder, if that has moved.")
    ] = None,
) -> None:
    """Repeat a manifest's runs here, and say whether the draws are identical."""
    from jaxsample import experiments

    _show(experiments.verify(manifest, inputs))


def _show(lines: Iterator[str]) -> None:
    try:
        for line in lines:
            typer.echo(line)
    except JaxsampleError as error:
        sys.exit(f"error: {error}")  # as it is: it names a file's settings, which are not options
