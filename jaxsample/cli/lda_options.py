"""The groups of options that the `jaxsample lda` commands share, and their way into the library."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Option, echo

import jaxsample as js
from jaxsample.cli.options import count_option, given, output_option
from jaxsample.core.errors import ArgumentError


@dataclass
class FileOptions:
    """How to read a file of documents."""

    format: Annotated[
        str | None,
        Option(
            help="Texts: lines, mallet, folder, csv, jsonl or parquet. Counts: counts (a table), "
            "uci, ldac, mtx (also 10x), npz or h5ad. By default, the file tells."
        ),
    ] = None
    vocabulary: Annotated[Path | None, Option(help="The words of numbered counts, one a line.")] = (
        None
    )
    column: Annotated[str | None, Option(help="The column of documents. By default, `text`.")] = (
        None
    )
    id_column: Annotated[
        str | None, Option(help="The column of their names. By default, `id`.")
    ] = None
    metadata_columns: Annotated[
        list[str] | None,
        Option(
            "--metadata-column", metavar="NAME", help="A column of numbers that are not counts."
        ),
    ] = None
    rows: Annotated[str | None, Option(help="What a matrix's rows are: documents or words.")] = None
    layer: Annotated[str | None, Option(help="The layer of an .h5ad file with the counts.")] = None
    metadata: Annotated[
        Path | None, Option(help="A table of the documents' ids and more columns.")
    ] = None


@dataclass
class CorpusOptions(FileOptions):
    """The same for training documents, with the words to keep."""

    token_pattern: Annotated[str | None, Option(help="A regular expression for a word.")] = None
    stop_words: Annotated[
        str, Option(help="english, none, or a file of words. auto is english for raw text only.")
    ] = "auto"
    extra_stop_words: Annotated[Path | None, Option(help="A file of more words to drop.")] = None
    min_length: Annotated[
        int | None, count_option(help="Drop shorter ASCII words. For text, 3.")
    ] = None
    min_documents: Annotated[
        int | None, count_option(help="Drop words in fewer documents. For text, 5.")
    ] = None
    max_share: Annotated[
        float | None, Option(help="Drop words in a larger share of documents. For text, 0.5.")
    ] = None

    def read(self, path: Path) -> "js.lda.Corpus":
        from jaxsample.lda.corpus.word_files import read_stop_words, read_word_list

        options = given(self)
        if self.extra_stop_words:
            options["extra_stop_words"] = read_word_list(self.extra_stop_words)
        options["stop_words"] = read_stop_words(self.stop_words)
        echo(corpus := js.lda.read_corpus(path, **options), err=True)
        return corpus


@dataclass
class FitOptions:
    """The priors and the schedule of a fit."""

    seeds: Annotated[
        Path | None,
        Option(help="Steer the first topics, by a file of lines `name: word word ...`."),
    ] = None
    seed_strength: Annotated[
        float | None, Option(help="How hard seed words pull. By default, 1.")
    ] = None
    alpha: Annotated[
        float | None,
        Option(
            help="Prior count of each topic, not their sum. Only a start, unless --fixed-priors."
        ),
    ] = None
    beta: Annotated[
        float | None, Option(help="Prior count of each word. Only a start, unless --fixed-priors.")
    ] = None
    learn_priors: Annotated[
        bool | None,
        Option("--learn-priors/--fixed-priors", help="Learn alpha and beta, as by default."),
    ] = None
    sampler: Annotated[str | None, Option(help="auto, stepped, exact or full.")] = None
    warm_up: Annotated[int | None, count_option(help="First sweeps, with a larger beta.")] = None
    burn_in: Annotated[int | None, count_option(help="Sweeps before any is kept.")] = None
    thin: Annotated[int | None, count_option(help="Keep one sweep in this many.")] = None

    def arguments(self) -> dict[str, Any]:
        from jaxsample.lda.corpus.word_files import read_seeds

        if self.seeds:
            return given(self) | {"seeds": read_seeds(self.seeds)}
        if self.seed_strength is not None:
            raise ArgumentError("--seed-strength needs --seeds FILE.")
        return given(self)


@dataclass
class CheckpointOptions:
    checkpoint: Annotated[
        Path | None,
        output_option(
            help="Save the run here as it goes. The same command carries on.", updated=True
        ),
    ] = None
    checkpoint_seconds: Annotated[
        float | None, Option(help="Time between saves. By default, 60.")
    ] = None

    def __post_init__(self) -> None:
        if self.checkpoint_seconds is not None and not self.checkpoint:
            raise ArgumentError("--checkpoint-seconds needs --checkpoint FILE.")
