"""The options that the `jaxsample lda` commands share, and their way into the library."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

from jaxsample.cli.options import as_input, count_option, output_option
from jaxsample.core.errors import ArgumentError

if TYPE_CHECKING:
    from jaxsample.lda import Corpus

Source = Annotated[
    Path,
    Argument(help="Texts or counts, in a file or a folder; see --format.", callback=as_input),
]
SavedModel = Annotated[Path, Argument(help="A file that `lda fit -o` wrote.")]
Plot = Annotated[Path | None, output_option(help="Also draw it, in a .png, .pdf or .svg file.")]
CheckpointSeconds = Annotated[float | None, Option(help="Time between saves. By default, 60.")]

Format = Annotated[
    str | None,
    Option(
        help="Texts: lines, mallet, folder, csv, jsonl or parquet. Counts: counts (a table), uci, "
        "ldac, mtx (also 10x), npz or h5ad. By default, the file tells."
    ),
]
Vocabulary = Annotated[Path | None, Option(help="The words of numbered counts, one a line.")]
Column = Annotated[str | None, Option(help="The column of documents. By default, `text`.")]
IdColumn = Annotated[str | None, Option(help="The column of their names. By default, `id`.")]
MetadataColumns = Annotated[
    list[str] | None,
    Option("--metadata-column", metavar="NAME", help="A column of numbers that are not counts."),
]
Rows = Annotated[str | None, Option(help="What a matrix's rows are: documents or words.")]
Layer = Annotated[str | None, Option(help="The layer of an .h5ad file that holds the counts.")]
Metadata = Annotated[Path | None, Option(help="A table of the documents' ids and more columns.")]

TokenPattern = Annotated[str | None, Option(help="A regular expression that matches a word.")]
StopWords = Annotated[
    str, Option(help="english, none, or a file of words. auto is english for raw text only.")
]
ExtraStopWords = Annotated[Path | None, Option(help="A file of more words to drop.")]
MinLength = Annotated[int | None, count_option(help="Drop shorter ASCII words. For text, 3.")]
MinDocuments = Annotated[
    int | None, count_option(help="Drop words in fewer documents. For text, 5.")
]
MaxShare = Annotated[
    float | None, Option(help="Drop words in a larger share of documents. For text, 0.5.")
]

Sweeps = Annotated[int, count_option(help="Passes over the corpus.")]
Chains = Annotated[
    int | None, count_option(help="Independent chains. Several show which topics are stable.")
]
Seeds = Annotated[
    Path | None, Option(help="Steer the first topics, by a file of lines `name: word word ...`.")
]
SeedStrength = Annotated[float | None, Option(help="How hard seed words pull. By default, 1.")]
Alpha = Annotated[
    float | None,
    Option(help="Prior count of each topic, not their sum. Only a start, unless --fixed-priors."),
]
Beta = Annotated[
    float | None, Option(help="Prior count of each word. Only a start, unless --fixed-priors.")
]
LearnPriors = Annotated[
    bool | None,
    Option("--learn-priors/--fixed-priors", help="Learn alpha and beta, as by default."),
]
Sampler = Annotated[str | None, Option(help="auto, stepped, exact or full.")]
WarmUp = Annotated[int | None, count_option(help="First sweeps, with a larger beta.")]
BurnIn = Annotated[int | None, count_option(help="Sweeps before any is kept.")]
Thin = Annotated[int | None, count_option(help="Keep one sweep in this many.")]


def given(context: Context, *names: str) -> dict[str, Any]:
    """Those options that were set, so that the others keep the library's defaults."""
    return {name: value for name in names if (value := context.params.get(name)) is not None}


def file_arguments(context: Context) -> dict[str, Any]:
    columns = ("column", "id_column", "metadata_columns")
    return given(context, "format", "vocabulary", *columns, "rows", "layer", "metadata")


def read_corpus(context: Context) -> "Corpus":
    from jaxsample import lda
    from jaxsample.lda.corpus.word_files import read_listed, read_stop_words

    extra = context.params["extra_stop_words"]
    return lda.read_corpus(
        context.params["corpus"],
        stop_words=read_stop_words(context.params["stop_words"]),
        extra_stop_words=read_listed(extra) if extra else (),
        **file_arguments(context),
        **given(context, "token_pattern", "min_length", "min_documents", "max_share"),
    )


def fit_arguments(context: Context) -> dict[str, Any]:
    from jaxsample.lda.corpus.word_files import read_seeds

    priors = ("alpha", "beta", "learn_priors", "seeds", "seed_strength")
    options = given(context, *priors, "sampler", "warm_up", "burn_in", "thin", "stop_after")
    if "seeds" in options:
        options["seeds"] = read_seeds(options["seeds"])
    elif "seed_strength" in options:
        raise ArgumentError("--seed-strength needs --seeds FILE.")
    if context.params["chains"] is not None:
        options["num_chains"] = context.params["chains"]
    return options | saving_arguments(context)


def saving_arguments(context: Context) -> dict[str, Any]:
    options = given(context, "checkpoint", "checkpoint_seconds")
    if options and "checkpoint" not in options:
        raise ArgumentError("--checkpoint-seconds needs --checkpoint FILE.")
    return options
