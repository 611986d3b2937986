"""The table of commands."""

from typing import Annotated

import typer

from jaxsample import __version__
from jaxsample.cli import experiments, lda, learn, networks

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
app.add_typer(experiments.app)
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
