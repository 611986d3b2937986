"""The `jaxsample lda` commands."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from jaxsample.cli.options import (
    Checkpoint,
    Output,
    Seed,
    as_input,
    count_option,
    key_from_seed,
    output_option,
)
from jaxsample.core.errors import ArgumentError
from jaxsample.core.files import expanded
from jaxsample.core.outputs import reserve

if TYPE_CHECKING:
    from jaxsample.lda import TopicModel

app = typer.Typer(help="Topic models: latent Dirichlet allocation.", no_args_is_help=True)

Source = Annotated[
    Path,
    Argument(
        help="A document a line, a CSV table, a folder, UCI docword or LDA-C; or .gz.",
        callback=as_input,
    ),
]
SavedModel = Annotated[Path, Argument(help="A file that `lda fit -o` wrote.")]
ModelOutput = Annotated[
    Path | None, output_option("--output", "-o", help="Save the model to this file.")
]
Format = Annotated[
    str | None, Option(help="lines, csv, folder, uci or ldac. By default, the file tells.")
]
Vocabulary = Annotated[Path | None, Option(help="The words of UCI or LDA-C, one a line.")]
Column = Annotated[str | None, Option(help="The CSV column of documents. By default, `text`.")]
IdColumn = Annotated[str | None, Option(help="The CSV column of their names. By default, `id`.")]
CheckpointSeconds = Annotated[float | None, Option(help="Time between saves. By default, 60.")]


@app.command()
def fit(
    corpus: Source,
    num_topics: Annotated[int, count_option("--topics", "-k", help="The number of topics.")],
    sweeps: Annotated[int, count_option(help="Passes over the corpus.")] = 200,
    seed: Seed = None,
    output: ModelOutput = None,
    format: Format = None,
    vocabulary: Vocabulary = None,
    column: Column = None,
    id_column: IdColumn = None,
    stop_words: Annotated[
        str, Option(help="english, none, or a file with a word a line.")
    ] = "auto",
    min_length: Annotated[int | None, count_option(help="Drop shorter ASCII words.")] = None,
    min_documents: Annotated[
        int | None, count_option(help="Drop words in fewer documents. By default, 5.")
    ] = None,
    max_share: Annotated[
        float | None, Option(help="Drop words in a larger share of documents. By default, 0.5.")
    ] = None,
    alpha: Annotated[float | None, Option(help="Prior count of each topic, not their sum.")] = None,
    beta: Annotated[float | None, Option(help="Prior count of each word.")] = None,
    learn_priors: Annotated[
        bool | None,
        Option("--learn-priors/--fixed-priors", help="Learn alpha and beta, as by default."),
    ] = None,
    sampler: Annotated[str | None, Option(help="auto, stepped, exact or full.")] = None,
    chains: Annotated[int | None, count_option(help="Independent chains.")] = None,
    warm_up: Annotated[int | None, count_option(help="First sweeps, with a larger beta.")] = None,
    burn_in: Annotated[int | None, count_option(help="Sweeps before any is kept.")] = None,
    thin: Annotated[int | None, count_option(help="Keep one sweep in this many.")] = None,
    stop_after: Annotated[int | None, count_option(help="Pause here, for `lda resume`.")] = None,
    checkpoint: Checkpoint = None,
    checkpoint_seconds: CheckpointSeconds = None,
) -> None:
    """Fit a topic model, and print its topics."""
    from jaxsample import lda
    from jaxsample.lda.corpus.readers import read_stop_words

    saving = _saving(checkpoint, checkpoint_seconds)
    documents = lda.read_corpus(
        corpus,
        format=format,
        vocabulary=vocabulary,
        column=column,
        id_column=id_column,
        stop_words=read_stop_words(stop_words),
        min_length=min_length,
        min_documents=min_documents,
        max_share=max_share,
    )
    typer.echo(documents, err=True)
    options = _given(
        alpha=alpha,
        beta=beta,
        learn_priors=learn_priors,
        sampler=sampler,
        num_chains=chains,
        warm_up=warm_up,
        burn_in=burn_in,
        thin=thin,
        stop_after=stop_after,
        **saving,
    )
    _finish(lda.fit(key_from_seed(seed), documents, num_topics, sweeps, **options), output)


@app.command()
def resume(
    model: SavedModel,
    sweeps: Annotated[
        int | None, count_option(help="Sweeps in all. By default, as planned.")
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Save the model here. It may be MODEL itself.")
    ] = None,
    checkpoint: Checkpoint = None,
    checkpoint_seconds: CheckpointSeconds = None,
) -> None:
    """Carry on with a saved fit, exactly as if it had not stopped."""
    from jaxsample import lda

    if output:
        reserve(expanded(output), updated=True)  # the new model holds all that the old one did
    saving = _saving(checkpoint, checkpoint_seconds)
    _finish(lda.resume(lda.load(model), sweeps, **saving), output)


@app.command()
def topics(
    model: SavedModel,
    top: Annotated[int, count_option("--top", "-n", help="How many to show for each topic.")] = 10,
    documents: Annotated[
        bool, Option("--documents", help="List top documents instead of top words.")
    ] = False,
    output: Output = None,
) -> None:
    """List each topic's share of the tokens and its top words."""
    from jaxsample import lda
    from jaxsample.results.export import write_table

    fitted = lda.load(model)
    write_table(
        fitted.top_documents(top) if documents else fitted.topics(top).reset_index(), output
    )


@app.command()
def infer(
    model: SavedModel,
    corpus: Source,
    sweeps: Annotated[int | None, count_option(help="Passes over each document.")] = None,
    seed: Seed = None,
    output: Output = None,
    format: Format = None,
    vocabulary: Vocabulary = None,
    column: Column = None,
    id_column: IdColumn = None,
) -> None:
    """Estimate the topic proportions of new documents."""
    from jaxsample import lda
    from jaxsample.results.export import write_table

    fitted = lda.load(model)
    documents = lda.read_documents(
        corpus, fitted, format=format, vocabulary=vocabulary, column=column, id_column=id_column
    )
    inferred = fitted.infer(key_from_seed(seed), documents, num_sweeps=sweeps)
    typer.echo(inferred, err=True)
    write_table(inferred.to_pandas().reset_index(), output)


def _given(**options: Any) -> dict[str, Any]:
    """The options that were set, so that the others keep the library's defaults."""
    return {name: value for name, value in options.items() if value is not None}


def _saving(checkpoint: Path | None, seconds: float | None) -> dict[str, Any]:
    if checkpoint is None and seconds is not None:
        raise ArgumentError("--checkpoint-seconds needs --checkpoint FILE.")
    return _given(checkpoint=checkpoint, checkpoint_seconds=seconds)


def _finish(model: "TopicModel", output: Path | None) -> None:
    from jaxsample.results.export import write_table

    if output is not None:
        model.save(output)
    typer.echo(f"{model}, " + (f"saved to {output}" if output else "not saved (use -o)"), err=True)
    write_table(model.topics().reset_index(), None)
