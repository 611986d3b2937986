"""What a file holds, by its name and its first lines. Prose is never the mere default."""

import re
import statistics
from pathlib import Path

from jaxsample.core.errors import FileError
from jaxsample.core.files import format_suffix, opened
from jaxsample.formats.rows import DELIMITERS, MARKDOWN_RULE

FORMATS = (
    *("lines", "mallet", "folder"),
    *("csv", "jsonl", "parquet", "counts"),
    *("uci", "ldac", "mtx", "npz", "h5ad"),
)
START = 2**16
"""So many characters are looked at."""

_BY_SUFFIX = {
    **dict.fromkeys([".jsonl", ".ndjson"], "jsonl"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    **dict.fromkeys([".ldac", ".lda-c"], "ldac"),
    **dict.fromkeys([".mtx", ".mm"], "mtx"),
    **{f".{name}": name for name in ("csv", "uci", "npz", "h5ad")},
}
_PROSE_SUFFIXES = (".txt", ".text", ".md", ".markdown", ".rst")
_SUFFIX = re.compile(r"\.\d*[a-z][a-z\d+-]*")  # "notes.2020" and "Mr. Smith" have none

_JSON_OBJECT = r"""\{\s*(?:"[^"\n]*"|'[^'\n]*')\s*:"""
_JSON_RECORDS = re.compile(r"\s*+(?:\[\s*\{|\{[^\r\n]*\}[ \t]*(?:[\r\n]|\Z))")
_SIGNATURES = {
    "binary data or UTF-16 text": r"[^\0]*\0",
    "JSON": rf"""{_JSON_OBJECT}|\[[\s\[]*(?:\{{|"[^"\n]*"\s*[,\]]|-?[\d.]+\s*,[^\]]*\]\s*[,\]])""",
    "XML or HTML": r"<\?xml|<!doctype|<!--|<html|<([a-z][\w:-]*+)(?:\s+[\w:-]+=[\"']|>(?s:.*)</)",
    "a PDF, PostScript or RTF document": r"%PDF-|%!PS|\{\\rtf",
    "LaTeX or BibTeX": r"(?:%.*+\s++)*+(?:\\documentclass|@[a-z]+\{[^,\s]+,)",
    "a Matrix Market file": r"%%MatrixMarket",
    "an ARFF table": r"(?:%.*+\s++)*+@relation\s.*+\s++[@%]",
    "YAML": r"(?:---\s++)?- \w+:.*+\s++(?<= )\w+: ",
    "a RIS, MEDLINE or Web of Science export": r"(?-i:TY  - |PMID- |FN .*+\s++VR )",
    "subtitles": r"WEBVTT|\d+\s++[\d:,.]++ --> ",
    "fastText's labels and texts": r"__label__",
    "a list of documents, words and counts": r"(?:\S++ [^\s\d]\S*+ \d++\r?\n){8}",
    "a script": r"#!/",
    "a DNA sequence": r"[>@].*\n[ACGTN]{20}",
    "a pointer to a file in Git LFS": r"version https://git-lfs",
}
_SIGNATURE_PATTERNS = {kind: re.compile(rf"\s*+(?:{s})", re.I) for kind, s in _SIGNATURES.items()}
_NUMBER = re.compile(r"\"?(?:\w+:)?[-+]?[\d.]+(?:e[-+]?\d+)?\"?", re.I)
_CODE = re.compile(
    r"[{}];?$|\)[;:]$|^[\w.\[\]\"'-]+ ?(?:=|<-) ?\S|^[\w.]+\(.*\)$|^(?:from \S+ )?import \S+(?:$|,)"
    r"|^(?:def|class) \w+[(:]|^(?:if|for|with|else|try)\b.*:$|^return\b.*[^.]$"
)
_MARKDOWN_TABLE = re.compile(rf"^(?=.*\|).*+\n{MARKDOWN_RULE.pattern}(?:(?=.*\|).*+\n)*+", re.M)
_TAG = re.compile(r"(?i:[BIOESLU]-\S+|O)|[A-Z][A-Z\d$]{0,6}|_")  # B-PER, NNP, or a blank
_ID_LABEL_TEXT = re.compile(r"([^\t]+)\t([^\t]*)\t(.*)")
_LINES_SEEN, _LONGEST_LINE = 200, 2**22


def format_by_name(path: Path) -> str | None:
    """The format, if the name settles it."""
    suffix = format_suffix(path)
    if suffix in ("", ".txt") and path.name.lower().startswith("docword"):
        return "uci"
    return _BY_SUFFIX.get(suffix)


def read_start(path: Path) -> str:
    with opened(path) as file:
        # Three lines at least: the header of a table of counts may be very long.
        parts = [file.read(START), *(file.readline(_LONGEST_LINE) for _ in range(3))]
    return b"".join(parts).decode("utf-8-sig", "replace")


def format_by_content(path: Path, start: str) -> str:
    """The format of a file that begins with `start`, or a refusal that says what it holds."""
    suffix, lines = format_suffix(path), _first_lines(start)
    kind = _signature(start)
    if kind == "a Matrix Market file":
        return "mtx"
    if kind == "JSON" and _JSON_RECORDS.match(start):
        return "jsonl"
    if kind is None and _is_mallet(lines):
        return "mallet"
    if kind is None and suffix == ".tsv":
        return "csv"
    if re.fullmatch(r"\s*\d[-+\d\s:.eE]*", start):  # both are often saved as .txt or .dat
        if ":" in start:
            return "ldac"
        if len(lines[0].split()) in (1, 3):
            return "uci"
    if kind is None and _has_header(lines):
        return "csv"
    if kind := kind or _by_look(lines) or _by_suffix(path) or _perhaps_mallet(lines):
        raise FileError(
            f"{path} is not read as prose: it is {kind}. Save it as UTF-8 in one of the formats "
            f"{', '.join(FORMATS)}. If it is in one already, name that as `format`; "
            "'lines' reads a document a line."
        )
    return "lines"


def require_prose_names(folder: Path, names: list[str]) -> None:
    for name in names:
        if kind := _by_suffix(Path(name)):
            raise _foreign_file(folder, name, kind)


def require_prose(folder: Path, texts: dict[str, str]) -> None:
    """One document may well be a list of scores or a piece of code, but not one in ten."""
    for name, text in texts.items():
        if kind := _signature(text[:START]):
            raise _foreign_file(folder, name, kind)
    some = list(texts)[:: 1 + len(texts) // _LINES_SEEN]
    odd = {name: kind for name in some if (kind := _by_look(_first_lines(texts[name][:START])))}
    if len(odd) > len(some) / 10:
        raise _foreign_file(folder, *next(iter(odd.items())))


def _foreign_file(folder: Path, name: str, kind: str) -> FileError:
    return FileError(
        f"{folder} is not read as a folder of prose: {name} is {kind}. Move such files out, or "
        "name the one file that holds the corpus. To read every file as a document all the same, "
        "give 'folder' as `format`."
    )


def _first_lines(start: str) -> list[str]:
    """Without Markdown tables, which prose may hold, unless there is next to nothing else."""
    lines = re.split(r"[\r\n]+", start, maxsplit=_LINES_SEEN)[:_LINES_SEEN]
    text = "".join(f"{line}\n" for line in lines if line.strip())
    rest = _MARKDOWN_TABLE.sub("", text)
    has_prose = len(re.sub(r"(?m)^#.*", "", rest)) > len(text) / 10
    return (rest if has_prose else text).split("\n")[:-1]


def _signature(start: str) -> str | None:
    return next((kind for kind, sign in _SIGNATURE_PATTERNS.items() if sign.match(start)), None)


def _by_suffix(path: Path) -> str | None:
    suffix = format_suffix(path)
    return (
        f"a {suffix} file" if _SUFFIX.fullmatch(suffix) and suffix not in _PROSE_SUFFIXES else None
    )


def _by_look(lines: list[str]) -> str | None:
    if _MARKDOWN_TABLE.search("\n".join([*lines, ""])):
        return "a Markdown table, whose texts can be named with `column`"
    if _is_conll(lines):
        return "CoNLL, with a token and its tags on each line"
    if _are_numbers(lines):
        return "a table of numbers"
    if len(lines) > 2 and sum(bool(_CODE.search(line.strip())) for line in lines) > len(lines) / 3:
        return "source code, or a file of settings"
    tabs = [line.strip().count("\t") for line in lines]
    if _has_header(lines):
        return "a table"
    if len(lines) > 1 and (usual := statistics.mode(tabs)) and tabs.count(usual) > 0.7 * len(tabs):
        return "a table whose header names no column 'text'"
    return None


def _are_numbers(lines: list[str]) -> bool:
    cells = [cell for line in lines for cell in re.split(r"[\s,;|]+", line[:START]) if cell]
    return len(cells) > 3 and sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) > len(cells) / 2


def _is_conll(lines: list[str]) -> bool:
    """Whether the lines are equally wide, with a column of tags, and words in at most half."""
    rows = [line.split() for line in lines if not line.startswith("#")]
    width = statistics.mode([*map(len, rows), 0])
    columns = list(zip(*(row for row in rows if len(row) == width), strict=True))
    are_tags = [sum(map(bool, map(_TAG.fullmatch, cells))) > 0.7 * len(rows) for cells in columns]
    others = [cells for cells, is_tags in zip(columns, are_tags, strict=True) if not is_tags]
    num_words = sum(sum(map(str.isalpha, cells)) > len(rows) / 2 for cells in others)
    return len(rows) > 3 and any(are_tags) and not are_tags[0] and num_words <= (width + 1) // 2


def _is_mallet(lines: list[str]) -> bool:
    """Whether the lines are an id, a label and a text, with tabs between them and no header."""
    rows = [row.groups() for line in lines if (row := _ID_LABEL_TEXT.match(line))]
    if not rows or len(rows) <= 0.9 * len(lines) or not _ID_LABEL_TEXT.match(lines[0]):
        return False
    ids, labels, texts = (
        [len(cell.split()) for cell in cells] for cells in zip(*rows, strict=True)
    )
    has_more_columns = statistics.median(row[2].strip().count("\t") for row in rows) > 0
    is_header = texts[0] < 4 and not re.search(r"\d", rows[0][0])
    return sum(texts) > max(sum(ids), sum(labels)) and not (has_more_columns or is_header)


def _perhaps_mallet(lines: list[str]) -> str | None:
    """MALLET also takes spaces or commas. Then ids that never repeat precede labels that do."""
    rows = [row for line in lines if len(row := re.split(r"[\s,]+", line.strip(), maxsplit=2)) > 2]
    if len(rows) < max(4, 0.9 * len(lines)):
        return None
    ids, labels = ({row[place] for row in rows} for place in (0, 1))
    is_numbered = all(re.search(r"\d", name) for name in ids) and not re.search(r"\d", rows[0][1])
    is_like = len(ids) == len(rows) and len(labels) <= len(rows) / (2 if is_numbered else 10)
    return "perhaps MALLET's lines of an id, a label and a text" if is_like else None


def _has_header(lines: list[str]) -> bool:
    """Whether the first line is names, above rows with other things in as many cells."""
    if _are_numbers(lines[1:]) and not _are_numbers(lines[:1]) and ":" not in lines[1]:
        return len(re.split(r"[\s,;|]+", lines[0])) > 2
    for separator in DELIMITERS:
        names = [name.strip(' "').lower() for name in "".join(lines[:1]).split(separator)]
        if len(names) < 2 or len(lines) < 2 or lines[1].count(separator) == 0:
            continue
        if "text" in names and all(len(name.split()) < 4 for name in names):
            return True
        are_names = all(re.fullmatch(r"(?:[^\W\d][\w.-]*)?", name, re.A) for name in names)
        is_tight = f"{separator} " not in lines[0] and lines[1].count(separator) >= len(names) - 1
        if are_names and is_tight and re.search(r"[\d ]", lines[1]):
            return True
    return False
