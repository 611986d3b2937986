"""Files of words that steer a fit: stop words, and the seeds of topics."""

import json
import re
import unicodedata

from jaxsample.core.errors import FileError
from jaxsample.core.files import PathLike, expanded, format_suffix
from jaxsample.formats.matching import plain
from jaxsample.lda.corpus.table_files import ids_in, joined, read_rows
from jaxsample.lda.corpus.text_files import read_whole, read_words, split_lines
from jaxsample.lda.corpus.tokenizer import StopWords

_TOPIC_LINE = re.compile(r"([^:=\t]+)[:=\t](.*)")
_REMARK = re.compile(r"(?:^|\s)[#|](?:\s.*|$)")
_WORD = re.compile(r"""[^\s,;\[\]"“”]+""")


def read_stop_words(choice: str) -> StopWords:
    """The stop words that a setting names: "auto", "english", "none", or a file."""
    named: dict[str, StopWords] = {"auto": "auto", "english": "english", "none": None}
    return named[choice.lower()] if choice.lower() in named else read_word_list(choice)


def read_word_list(path: PathLike) -> list[str]:
    """Words between line breaks, spaces or commas, without the remarks after `#` or `|`."""
    return [word for line in read_words(path) for word in _words_in(_REMARK.sub("", line))]


def read_seeds(path: PathLike) -> dict[str, list[str]]:
    """Lines of `name: word word ...`, a JSON object, or a table of `topic` and `word`."""
    if format_suffix(path) in (".csv", ".tsv"):
        pairs = _from_table(path)
    else:
        text = read_whole(path)
        pairs = (_from_json if text.lstrip().startswith("{") else _from_lines)(text, path)
    seeds: dict[str, list[str]] = {}
    spelt: dict[str, str] = {}
    for name, words in pairs:
        first = spelt.setdefault(unicodedata.normalize("NFKC", name).casefold(), name)
        seeds.setdefault(first, []).extend(words)
    if not seeds:
        raise FileError(f"{path} names no topic. Write a line such as `space: orbit moon`.")
    return seeds


def _from_lines(text: str, path: PathLike) -> list[tuple[str, list[str]]]:
    pairs = []
    for number, line in enumerate(map(str.strip, split_lines(text)), 1):
        if not (line := re.sub(r"(?:^#|\s#\s).*", "", line)):
            continue
        if not (parts := _TOPIC_LINE.fullmatch(line)) or not _words_in(parts[2]):
            raise FileError(
                f"Line {number} of {path} is not a name with its words, as in "
                f"`space: orbit moon`: {line[:60]!r}."
            )
        pairs.append((parts[1].strip(" \"'"), _words_in(parts[2])))
    return pairs


def _from_json(text: str, path: PathLike) -> list[tuple[str, list[str]]]:
    try:
        pairs = json.loads(text, object_pairs_hook=list)
    except (ValueError, RecursionError) as error:
        raise FileError(f"Cannot read {path} as JSON: {error}.") from None
    for name, words in pairs:
        if not (isinstance(words, list) and all(isinstance(word, str | int) for word in words)):
            raise FileError(f"In {path}, {name!r} must have a list of words, not {words!r:.60}.")
    return [
        (name, [w.strip() if isinstance(w, str) else w for w in words]) for name, words in pairs
    ]


def _from_table(path: PathLike) -> list[tuple[str, list[str]]]:
    table = joined(read_rows(expanded(path), ["topic", "word", "words"]))
    header = [plain(name).removesuffix("s") for name in table.frame.columns]
    if not {"topic", "word"} <= set(header):
        raise FileError(f"{path} needs the columns `topic` and `word`, not {header!s:.80}.")
    names, words = (ids_in(table, header.index(title)).tolist() for title in ("topic", "word"))
    if "" in names:
        raise FileError(f"In {path}, the word {words[names.index('')]!r} has no topic.")
    return list(zip(names, map(_words_in, words), strict=True))


def _words_in(text: str) -> list[str]:
    return [word for found in _WORD.findall(text) if (word := found.strip("'"))]
