"""The two common text formats for word counts: UCI's docword and Blei's LDA-C."""

import re
from pathlib import Path
from typing import NoReturn

import numpy as np
from scipy import sparse

from jaxsample.core.checks import require_count
from jaxsample.core.errors import FileError
from jaxsample.lda.corpus.matrices import MAX_DOCUMENTS, MAX_WORDS
from jaxsample.lda.corpus.text_files import as_stream

# Counts may be any number here, so that the corpus can say what is wrong with TF-IDF weights.
_COUNT = r"-?\d++(?:\.\d*+)?+(?:[eE][-+]?\d++)?+"
_UCI_HEADER = re.compile(r"\s*+(\d{1,18})\s++(\d{1,18})\s++(\d{1,18})[ \t]*+(?:[\r\n]|\Z)", re.A)
_UCI_LINE = re.compile(rf"-?\d++\s++-?\d++\s++{_COUNT}", re.A)
_LDAC_LINE = re.compile(rf"\d++(?:\s++-?\d++:{_COUNT})*+", re.A)
_ENTRY = np.dtype([("document", np.int64), ("word", np.int64), ("count", np.float64)])


def parse_uci(text: str, path: Path) -> sparse.coo_array:
    """The numbers of documents, words and entries, then `document word count` lines, from 1."""
    header = _UCI_HEADER.match(text)
    if header is None:
        raise FileError(
            f"{path} does not start with a UCI header: three lines that give the numbers of "
            f"documents, words and entries. It starts with {text[:40]!r}."
        )
    num_documents, num_words, num_entries = map(int, header.groups())
    require_count(f"The number of words in {path}", num_words, most=MAX_WORDS)
    require_count(f"The number of documents in {path}", num_documents, most=MAX_DOCUMENTS)

    body = text[header.end() :].strip()
    try:
        lines = as_stream(body, newline=None)
        entries = np.loadtxt(lines, _ENTRY, comments=None, ndmin=1) if body else np.empty(0, _ENTRY)
    except ValueError:
        _refuse_line(text, header.end(), _UCI_LINE, path, "`document word count`")
    documents, words, counts = entries["document"], entries["word"], entries["count"]
    if len(counts) != num_entries:
        raise FileError(
            f"The header of {path} promises {num_entries:,} entries, but the file holds "
            f"{len(counts):,}. It may be cut short."
        )
    _require_within(documents, range(1, num_documents + 1), path, "document", "its header")
    _require_within(words, range(1, num_words + 1), path, "word", "its header")
    cells = ((documents - 1).astype(np.int32), (words - 1).astype(np.int32))
    return sparse.coo_array((counts, cells), shape=(num_documents, num_words))


def parse_ldac(text: str, path: Path, num_words: int | None) -> sparse.csr_array:
    """A document a line: how many pairs follow, then `word:count` pairs, with words from 0."""
    lines = [line for line in map(str.strip, text.splitlines()) if line]
    if not all(map(_LDAC_LINE.fullmatch, lines)):
        _refuse_line(text, 0, _LDAC_LINE, path, "`N word:count word:count ...`")
    numbers = np.fromstring(" ".join(lines).replace(":", " "), sep=" ")
    num_pairs = np.array([line.count(":") for line in lines], np.int64)
    ends = np.concatenate([[0], np.cumsum(num_pairs)])
    heads = 2 * ends[:-1] + np.arange(len(lines))
    if (wrong := np.flatnonzero(numbers[heads] != num_pairs)).size:
        raise FileError(
            f"The header of document {wrong[0] + 1:,} in {path} promises "
            f"{numbers[heads[wrong[0]]]:,.0f} words, but its line holds {num_pairs[wrong[0]]:,}."
        )
    words, counts = np.delete(numbers, heads).reshape(-1, 2).T
    if num_words is None:
        num_words = int(np.clip(words.max(initial=-1) + 1, 0, MAX_WORDS))
    _require_within(words, range(num_words), path, "word", "the vocabulary")
    return sparse.csr_array((counts, words.astype(np.int32), ends), shape=(len(lines), num_words))


def _require_within(numbers: np.ndarray, valid: range, path: Path, what: str, source: str) -> None:
    outside = (numbers < valid.start) | (numbers >= valid.stop)
    if outside.any():
        raise FileError(
            f"{path} uses {what} number {numbers[outside.argmax()]:.0f}, but {source} allows "
            f"only {valid.start} to {valid.stop - 1}."
        )


def _refuse_line(text: str, start: int, valid: re.Pattern[str], path: Path, form: str) -> NoReturn:
    """Name the first line from the offset `start` on that is neither blank nor valid."""
    lines = enumerate(map(str.strip, text[start:].splitlines()), len(text[:start].splitlines()) + 1)
    for number, line in lines:
        if line and not valid.fullmatch(line):
            raise FileError(f"Line {number:,} of {path} is not {form}: {line[:60]!r}.")
    raise FileError(f"{path} holds a number that is too large for {form}.")
