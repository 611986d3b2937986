"""The `jaxsample lda` commands."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import jaxsample as js
from jaxsample.cli.lda_options import CheckpointOptions, CorpusOptions, FileOptions, FitOptions
from jaxsample.cli.options import (
    Output,
    Seed,
    as_input,
    count_option,
    given,
    key_from_seed,
    output_option,
    show_seed,
    with_groups,
    write_table,
)
from jaxsample.core.errors import ArgumentError
from jaxsample.core.files import atomic_write, expanded
from jaxsample.core.outputs import reserve

if TYPE_CHECKING:
    from matplotlib.figure import Figure

app = typer.Typer(help="Topic models: latent Dirichlet allocation.", no_args_is_help=True)

Source = Annotated[
    Path, Argument(help="Texts or counts, in a file or a folder; see --format.", callback=as_input)
]
SavedModel = Annotated[Path, Argument(help="A file that `lda fit -o` wrote.")]
Plot = Annotated[Path | None, output_option(help="Also draw it, in a .png, .pdf or .svg file.")]
Sweeps = Annotated[int, count_option(help="Passes over the corpus.")]
Chains = Annotated[
    int, count_option(help="Independent chains. Several show which topics are stable.")
]


@app.command()
@with_groups
def fit(
    *,
    corpus: Source,
    num_topics: Annotated[int, count_option("--topics", "-k", help="The number of topics.")],
    sweeps: Sweeps = 200,
    chains: Chains = 1,
    seed: Seed = None,
    output: Annotated[
        Path | None, output_option("--output", "-o", help="Save the model to this file.")
    ] = None,
    words: CorpusOptions,
    sampling: FitOptions,
    stop_after: Annotated[int | None, count_option(help="Pause here, for `lda resume`.")] = None,
    checkpoints: CheckpointOptions,
) -> None:
    """Fit a topic model, and print its topics."""
    from jaxsample.lda.training.checkpoint import saved_seed

    if seed is None and (seed := saved_seed(checkpoints.checkpoint)) is not None:
        show_seed(seed)
    options = sampling.arguments() | given(checkpoints)
    options |= {"num_chains": chains, "stop_after": stop_after}
    documents = words.read(corpus)
    _finish(js.lda.fit(key_from_seed(seed), documents, num_topics, sweeps, **options), output)


@app.command()
@with_groups
def choose(
    *,
    corpus: Source,
    num_topics: Annotated[
        list[str], Option("--topics", "-k", metavar="N,N,...", help="Numbers of topics to try.")
    ],
    sweeps: Sweeps = 200,
    chains: Chains = 3,
    held_out: Annotated[float, Option(help="The share of documents that is scored.")] = 0.1,
    seed: Seed = None,
    output: Output = None,
    words: CorpusOptions,
    sampling: FitOptions,
) -> None:
    """Compare numbers of topics by held-out perplexity, coherence and stability."""
    listed = re.findall(r"[^\s,]+", ",".join(num_topics))
    if not all(map(str.isdecimal, listed)):
        raise ArgumentError(f"-k takes whole numbers such as 10,20,40, not {','.join(listed)!r}.")
    options = sampling.arguments()
    options |= {"num_sweeps": sweeps, "num_chains": chains, "held_out": held_out}
    documents = words.read(corpus)
    scores = js.lda.sweep_num_topics(key_from_seed(seed), documents, map(int, listed), **options)
    write_table(scores.reset_index(), output)


@app.command()
@with_groups
def resume(
    *,
    model: SavedModel,
    sweeps: Annotated[
        int | None, count_option(help="Sweeps in all. By default, as planned.")
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Save the model here. It may be MODEL itself.")
    ] = None,
    checkpoints: CheckpointOptions,
) -> None:
    """Carry on with a saved fit, exactly as if it had not stopped."""
    if output:
        reserve(expanded(output), updated=True)  # the new model holds all that the old one did
    _finish(js.lda.resume(js.lda.load(model), sweeps, **given(checkpoints)), output)


@app.command()
def topics(
    model: SavedModel,
    top: Annotated[int, count_option("--top", "-n", help="How many to show for each topic.")] = 10,
    relevance: Annotated[
        float, Option(help="1 ranks words by probability. Try 0.6 for distinctive ones.")
    ] = 1.0,
    documents: Annotated[
        bool, Option("--documents", help="List top documents instead of top words.")
    ] = False,
    plot: Plot = None,
    output: Output = None,
) -> None:
    """List each topic's share of the tokens, its stability and its top words."""
    if documents and (relevance != 1 or plot):
        raise ArgumentError("--relevance and --plot are for words, not for --documents.")
    fitted = js.lda.load(model)
    if documents:
        write_table(fitted.top_documents(top), output)
    else:
        _draw(lambda: fitted.plot_topics(None, top, relevance=relevance), plot)
        write_table(fitted.topics(top, relevance=relevance).reset_index(), output)


@app.command()
def documents(model: SavedModel, output: Output = None) -> None:
    """Give each training document's metadata and topic proportions."""
    write_table(js.lda.load(model).to_pandas().reset_index(), output)


@app.command()
def tokens(model: SavedModel, output: Output = None) -> None:
    """Give the document, the word and the topic of each training token."""
    write_table(js.lda.load(model).token_topics(), output)


@app.command()
def prevalence(
    model: SavedModel,
    by: Annotated[str, Option(help="The column of the metadata that groups the documents.")],
    bins: Annotated[int | None, count_option(help="Cut numbers or dates into ranges.")] = None,
    level: Annotated[float, Option(help="The confidence of the intervals.")] = 0.95,
    plot: Plot = None,
    output: Output = None,
) -> None:
    """Give each topic's mean proportion in each group of documents, with an interval."""
    fitted = js.lda.load(model)
    _draw(lambda: fitted.plot_prevalence(by, bins=bins, level=level), plot)
    write_table(fitted.prevalence(by, bins=bins, level=level), output)


@app.command()
@with_groups
def infer(
    *,
    model: SavedModel,
    corpus: Source,
    sweeps: Annotated[int | None, count_option(help="Passes over each document.")] = None,
    seed: Seed = None,
    output: Output = None,
    reading: FileOptions,
) -> None:
    """Estimate the topic proportions of new documents."""
    fitted = js.lda.load(model)
    documents = js.lda.read_documents(corpus, fitted, **given(reading))
    inferred = fitted.infer(key_from_seed(seed), documents, num_sweeps=sweeps)
    typer.echo(inferred, err=True)
    write_table(inferred.to_pandas().reset_index(), output)


def _finish(model: "js.lda.TopicModel", output: Path | None) -> None:
    if output is not None:
        model.save(output)
    typer.echo(f"{model}, " + (f"saved to {output}" if output else "not saved (use -o)"), err=True)
    typer.echo(
        f"{'Learned' if model.state.settings.learn_priors else 'Fixed'} priors: "
        f"alpha {model.alpha.min():.3g} to {model.alpha.max():.3g}, beta {model.beta:.3g}",
        err=True,
    )
    write_table(model.topics().reset_index(), None)


def _draw(picture: Callable[[], "Figure"], path: Path | None) -> None:
    if path is None:
        return
    if (kind := path.suffix[1:].lower()) not in ("png", "pdf", "svg"):
        raise ArgumentError(f"Cannot tell the format of {path}: use .png, .pdf or .svg.")
    figure = picture()
    with atomic_write(path) as file:
        figure.savefig(file, format=kind, dpi=150)
