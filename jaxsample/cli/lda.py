"""The `jaxsample lda` commands. The options that they share are read from their `context`."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Context, Option

from jaxsample.cli import lda_options as shared
from jaxsample.cli.options import (
    Checkpoint,
    Output,
    Seed,
    count_option,
    key_from_seed,
    output_option,
)
from jaxsample.core.errors import ArgumentError
from jaxsample.core.files import atomic_write, expanded
from jaxsample.core.outputs import reserve

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from jaxsample.lda import TopicModel

app = typer.Typer(help="Topic models: latent Dirichlet allocation.", no_args_is_help=True)


@app.command()
def fit(
    context: Context,
    corpus: shared.Source,
    num_topics: Annotated[int, count_option("--topics", "-k", help="The number of topics.")],
    sweeps: shared.Sweeps = 200,
    chains: shared.Chains = None,
    seed: Seed = None,
    output: Annotated[
        Path | None, output_option("--output", "-o", help="Save the model to this file.")
    ] = None,
    format: shared.Format = None,
    vocabulary: shared.Vocabulary = None,
    column: shared.Column = None,
    id_column: shared.IdColumn = None,
    metadata_columns: shared.MetadataColumns = None,
    rows: shared.Rows = None,
    layer: shared.Layer = None,
    metadata: shared.Metadata = None,
    token_pattern: shared.TokenPattern = None,
    stop_words: shared.StopWords = "auto",
    extra_stop_words: shared.ExtraStopWords = None,
    min_length: shared.MinLength = None,
    min_documents: shared.MinDocuments = None,
    max_share: shared.MaxShare = None,
    seeds: shared.Seeds = None,
    seed_strength: shared.SeedStrength = None,
    alpha: shared.Alpha = None,
    beta: shared.Beta = None,
    learn_priors: shared.LearnPriors = None,
    sampler: shared.Sampler = None,
    warm_up: shared.WarmUp = None,
    burn_in: shared.BurnIn = None,
    thin: shared.Thin = None,
    stop_after: Annotated[int | None, count_option(help="Pause here, for `lda resume`.")] = None,
    checkpoint: Checkpoint = None,
    checkpoint_seconds: shared.CheckpointSeconds = None,
) -> None:
    """Fit a topic model, and print its topics."""
    from jaxsample import lda

    options = shared.fit_arguments(context)
    typer.echo(documents := shared.read_corpus(context), err=True)
    _finish(lda.fit(key_from_seed(seed), documents, num_topics, sweeps, **options), output)


@app.command()
def choose(
    context: Context,
    corpus: shared.Source,
    num_topics: Annotated[
        list[str], Option("--topics", "-k", metavar="N,N,...", help="Numbers of topics to try.")
    ],
    sweeps: shared.Sweeps = 200,
    chains: shared.Chains = 3,
    held_out: Annotated[float, Option(help="The share of documents that is scored.")] = 0.1,
    seed: Seed = None,
    output: Output = None,
    format: shared.Format = None,
    vocabulary: shared.Vocabulary = None,
    column: shared.Column = None,
    id_column: shared.IdColumn = None,
    metadata_columns: shared.MetadataColumns = None,
    rows: shared.Rows = None,
    layer: shared.Layer = None,
    metadata: shared.Metadata = None,
    token_pattern: shared.TokenPattern = None,
    stop_words: shared.StopWords = "auto",
    extra_stop_words: shared.ExtraStopWords = None,
    min_length: shared.MinLength = None,
    min_documents: shared.MinDocuments = None,
    max_share: shared.MaxShare = None,
    seeds: shared.Seeds = None,
    seed_strength: shared.SeedStrength = None,
    alpha: shared.Alpha = None,
    beta: shared.Beta = None,
    learn_priors: shared.LearnPriors = None,
    sampler: shared.Sampler = None,
    warm_up: shared.WarmUp = None,
    burn_in: shared.BurnIn = None,
    thin: shared.Thin = None,
) -> None:
    """Compare numbers of topics by held-out perplexity, coherence and stability."""
    from jaxsample import lda

    listed = re.findall(r"[^\s,]+", ",".join(num_topics))
    if not all(map(str.isdecimal, listed)):
        raise ArgumentError(f"-k takes whole numbers such as 10,20,40, not {','.join(listed)!r}.")
    options = shared.fit_arguments(context) | {"num_sweeps": sweeps, "held_out": held_out}
    typer.echo(documents := shared.read_corpus(context), err=True)
    scores = lda.sweep_num_topics(key_from_seed(seed), documents, map(int, listed), **options)
    _write(scores.reset_index(), output)


@app.command()
def resume(
    context: Context,
    model: shared.SavedModel,
    sweeps: Annotated[
        int | None, count_option(help="Sweeps in all. By default, as planned.")
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Save the model here. It may be MODEL itself.")
    ] = None,
    checkpoint: Checkpoint = None,
    checkpoint_seconds: shared.CheckpointSeconds = None,
) -> None:
    """Carry on with a saved fit, exactly as if it had not stopped."""
    from jaxsample import lda

    if output:
        reserve(expanded(output), updated=True)  # the new model holds all that the old one did
    saving = shared.saving_arguments(context)
    _finish(lda.resume(lda.load(model), sweeps, **saving), output)


@app.command()
def topics(
    model: shared.SavedModel,
    top: Annotated[int, count_option("--top", "-n", help="How many to show for each topic.")] = 10,
    relevance: Annotated[
        float, Option(help="1 ranks words by probability. Try 0.6 for distinctive ones.")
    ] = 1.0,
    documents: Annotated[
        bool, Option("--documents", help="List top documents instead of top words.")
    ] = False,
    plot: shared.Plot = None,
    output: Output = None,
) -> None:
    """List each topic's share of the tokens, its stability and its top words."""
    from jaxsample import lda

    if documents and (relevance != 1 or plot):
        raise ArgumentError("--relevance and --plot are for words, not for --documents.")
    fitted = lda.load(model)
    if documents:
        _write(fitted.top_documents(top), output)
    else:
        _draw(lambda: fitted.plot_topics(None, top, relevance=relevance), plot)
        _write(fitted.topics(top, relevance=relevance).reset_index(), output)


@app.command()
def documents(model: shared.SavedModel, output: Output = None) -> None:
    """Give each training document's metadata and topic proportions."""
    from jaxsample import lda

    _write(lda.load(model).to_pandas().reset_index(), output)


@app.command()
def tokens(model: shared.SavedModel, output: Output = None) -> None:
    """Give the document, the word and the topic of each training token."""
    from jaxsample import lda

    _write(lda.load(model).token_topics(), output)


@app.command()
def prevalence(
    model: shared.SavedModel,
    by: Annotated[str, Option(help="The column of the metadata that groups the documents.")],
    bins: Annotated[int | None, count_option(help="Cut numbers or dates into ranges.")] = None,
    level: Annotated[float, Option(help="The confidence of the intervals.")] = 0.95,
    plot: shared.Plot = None,
    output: Output = None,
) -> None:
    """Give each topic's mean proportion in each group of documents, with an interval."""
    from jaxsample import lda

    fitted = lda.load(model)
    _draw(lambda: fitted.plot_prevalence(by, bins=bins, level=level), plot)
    _write(fitted.prevalence(by, bins=bins, level=level), output)


@app.command()
def infer(
    context: Context,
    model: shared.SavedModel,
    corpus: shared.Source,
    sweeps: Annotated[int | None, count_option(help="Passes over each document.")] = None,
    seed: Seed = None,
    output: Output = None,
    format: shared.Format = None,
    vocabulary: shared.Vocabulary = None,
    column: shared.Column = None,
    id_column: shared.IdColumn = None,
    metadata_columns: shared.MetadataColumns = None,
    rows: shared.Rows = None,
    layer: shared.Layer = None,
    metadata: shared.Metadata = None,
) -> None:
    """Estimate the topic proportions of new documents."""
    from jaxsample import lda

    fitted = lda.load(model)
    documents = lda.read_documents(corpus, fitted, **shared.file_arguments(context))
    inferred = fitted.infer(key_from_seed(seed), documents, num_sweeps=sweeps)
    typer.echo(inferred, err=True)
    _write(inferred.to_pandas().reset_index(), output)


def _finish(model: "TopicModel", output: Path | None) -> None:
    if output is not None:
        model.save(output)
    typer.echo(f"{model}, " + (f"saved to {output}" if output else "not saved (use -o)"), err=True)
    typer.echo(
        f"{'Learned' if model.state.settings.learn_priors else 'Fixed'} priors: "
        f"alpha {model.alpha.min():.3g} to {model.alpha.max():.3g}, beta {model.beta:.3g}",
        err=True,
    )
    _write(model.topics().reset_index(), None)


def _write(table: "pd.DataFrame", output: Path | None) -> None:
    from jaxsample.results.export import write_table

    write_table(table, output)


def _draw(picture: Callable[[], "Figure"], path: Path | None) -> None:
    if path is None:
        return
    if (kind := path.suffix[1:].lower()) not in ("png", "pdf", "svg"):
        raise ArgumentError(f"Cannot tell the format of {path}: use .png, .pdf or .svg.")
    figure = picture()
    with atomic_write(path) as file:
        figure.savefig(file, format=kind, dpi=150)
