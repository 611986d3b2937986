"""The evidence of one case: a UAI evidence file, a JSON object or a small table."""

import collections
import json
import re
from typing import Any, TypeVar

from jaxsample.core.errors import FileError
from jaxsample.core.files import PathLike, format_suffix
from jaxsample.formats import uai
from jaxsample.formats.limits import HEADER_WITHIN, MAX_EVIDENCE_FILE_BYTES
from jaxsample.formats.matching import BLANK, Names, distinct_variables, match_columns, plain
from jaxsample.formats.parsing import ParseError, at_line, naming_file, read_lines
from jaxsample.formats.rows import (
    DELIMITERS,
    SPACES,
    Head,
    Row,
    filled_rows,
    named_heads,
    unnamed_head,
)
from jaxsample.formats.writing import write_lines
from jaxsample.models.evidence import Evidence, Findings, parse_evidence
from jaxsample.models.network import Network

_SEPARATORS = DELIMITERS + SPACES + "="
_MARKS = f"[{DELIMITERS}=]"
_HEADINGS = ("variable", "variables", "var", "node", "name")
_STATE_HEADINGS = ("state", "states", "value", "finding")

_Case = TypeVar("_Case")
_Pair = tuple[int, str | None, str | None]
"""A line, and the variable and the state that it names."""


def load_evidence(path: PathLike, net: Network) -> dict[str, Any]:
    """The findings in a file, as `{variable: state}` under the model's own names.

    The file is UAI evidence (`.evid`), a JSON object, or a table: `VAR=STATE` lines, two columns
    of variables and states, or a header of variables above one row.
    """
    variables = Names.of_variables(net)
    text = read_lines(path, max_bytes=MAX_EVIDENCE_FILE_BYTES)
    with naming_file(path):
        if format_suffix(path) == ".json" or text.lstrip().startswith("{"):
            return _read_json(text, net, variables)
        if format_suffix(path) == ".evid":
            codes = _only(uai.read_evidence(text, net.domain.sizes))
        else:
            codes = _read_table(text, net, variables)
    return {net.variables[v]: net.domain.states[v][code] for v, code in codes.items()}


def save_evidence(evidence: Findings, net: Network, path: PathLike) -> None:
    """Write a UAI evidence file, to go with `save(net, "model.uai")`."""
    if format_suffix(path) != ".evid":
        raise FileError(f"Evidence is saved in UAI's format, so {path} must end in .evid.")
    parsed = parse_evidence(net.domain, evidence)
    for variable, likelihood in parsed.likelihoods:
        if sum(map(bool, likelihood)) != 1 or max(likelihood) != 1:
            raise FileError(
                f"UAI evidence holds one state a variable, so it cannot hold the finding on "
                f"{net.variables[variable]!r}."
            )
    write_lines(path, [uai.write_evidence(parsed.observed)])


def _only(cases: list[_Case]) -> _Case:
    if len(cases) != 1:
        raise FileError(f"Expected one case, but found {len(cases)}. load_cases reads many.")
    return cases[0]


def _read_json(text: str, net: Network, variables: Names) -> dict[str, Any]:
    try:
        given = json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        raise ParseError(error.lineno, f"Expected JSON: {error.msg}.") from None
    except (RecursionError, ValueError):
        raise FileError("The JSON is nested too deeply, or holds too long a number.") from None
    if not isinstance(given, dict):
        raise FileError('Expected a JSON object of variables and states, as in {"rain": "yes"}.')
    findings = {}
    for variable, value in zip(distinct_variables(given, variables), given.values(), strict=True):
        if isinstance(value, dict | list) or Names.of_states(net, variable).code(value) != BLANK:
            findings[net.variables[variable]] = _finding(net, variable, value)
    Evidence.parse(net.domain, findings)
    return findings


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    counts = collections.Counter(key for key, _ in pairs)
    if len(counts) < len(pairs):
        raise FileError(f"The key {counts.most_common(1)[0][0]!r} is given twice.")
    return dict(pairs)


def _finding(net: Network, variable: int, value: Any) -> Any:
    """A state, a list of states to choose from, or the likelihood of each state."""
    names, states = Names.of_states(net, variable), net.domain.states[variable]
    if isinstance(value, dict):
        weights = {states[names.position(state)]: weight for state, weight in value.items()}
        if len(weights) < len(value):
            raise FileError(f"A state of {net.variables[variable]!r} is given twice.")
        return weights
    if not isinstance(value, list):
        return states[names.position(value)]
    if not all(isinstance(state, str) for state in value):  # numbers could be meant as weights
        raise FileError(
            f"The list for {net.variables[variable]!r} must name states in quotes. "
            'For soft evidence, write {"state": likelihood, ...}.'
        )
    return {states[names.position(state)] for state in value}


def _read_table(text: str, net: Network, variables: Names) -> dict[int, int]:
    def is_comment(line: str) -> bool:
        first = re.split(_MARKS, line)[0]
        return first.lstrip(' "').startswith("#") and first.strip(' "') not in variables

    lines = ["\n" if is_comment(line) else f"{line}\n" for line in text.split("\n")]
    head = _find_head(lines[:HEADER_WITHIN], variables)
    first = head.header.line
    rows = list(filled_rows(lines, head.separator, first))
    if places := _places_by_heading(head.header, variables):
        pairs = [(row.line, row.cell(places[0]), row.cell(places[1])) for row in rows[1:]]
    elif head.separator != "=" and _is_wide(rows, net, variables):
        pairs = _pairs_of_wide(rows, net, variables)
    else:
        _check_titles(lines[: first - 1], head.separator, variables)
        pairs = [_pair(row, head.separator, variables) for row in rows]
    codes: dict[int, int] = {}
    for line, name, state in pairs:
        with at_line(line):
            variable = variables.position(name or "")
            code = Names.of_states(net, variable).code(state)
        if codes.setdefault(variable, code) != code:
            raise ParseError(line, f"{name!r} is given twice, with different states.")
    return {variable: code for variable, code in codes.items() if code != BLANK}


def _find_head(lines: list[str], variables: Names) -> Head:
    """The first line that names a variable, or the heading above it."""

    def is_name(cell: str) -> bool:
        return cell in variables or plain(cell) in _HEADINGS

    for head in named_heads(lines, is_name, _SEPARATORS):
        names_variable = any(cell in variables for cell in head.header.filled)
        if _places_by_heading(head.header, variables) or names_variable:
            return head
    if not "".join(lines).strip():
        raise ParseError.expected(1, "the name of a variable", "")
    header = unnamed_head(lines, _SEPARATORS).header
    with at_line(header.line, "No line names a variable. "):
        variables.position(header.filled[0])
    raise ParseError.expected(header.line, "a variable and its state", header.filled[0])


def _places_by_heading(row: Row, variables: Names) -> tuple[int, int] | None:
    """The columns of the variables and of the states, if a heading names them."""
    words = {k: plain(cell) for k, cell in enumerate(row.cells) if cell and cell.strip()}
    names = [k for k, word in words.items() if word in _HEADINGS]
    rest = [k for k in words if k not in names[:1]]
    states = [k for k in rest if words[k] in _STATE_HEADINGS or len(rest) == 1]
    if names and states and not any(word in variables for word in words.values()):
        return names[0], states[0]
    return None


def _is_wide(rows: list[Row], net: Network, variables: Names) -> bool:
    """Whether the first row is a header, rather than a variable and its state in either order."""
    cells = rows[0].filled
    if len(cells) > 2 or len(rows[0].cells) == 1:
        return True
    with at_line(rows[0].line):
        is_pair = len(cells) == 2 and any(
            name in variables and state in Names.of_states(net, variables.position(name))
            for name, state in (cells, cells[::-1])
        )
    is_header = len(cells) == 2 and all(cell in variables for cell in cells)
    if is_pair and is_header and len(rows) == 2:
        raise ParseError(
            rows[0].line, "This could be a header or a variable and its state. Write VAR=STATE."
        )
    are_states_below = len(rows) > 1 and not any(cell in variables for cell in rows[1].filled)
    return not is_pair and (is_header or are_states_below)


def _pairs_of_wide(rows: list[Row], net: Network, variables: Names) -> list[_Pair]:
    header, row = rows[0], _only(rows[1:])
    if len(row.cells) < header.extent or row.extent > len(header.cells):
        raise ParseError(row.line, f"Expected {header.extent} cells, but found {len(row.cells)}.")
    labels = [cell or "" for cell in header.cells]
    with at_line(header.line):
        places = match_columns(labels, lambda k: [row.cell(k) or ""], net, variables)
    return [(row.line, labels[place], row.cells[place]) for place in places.values()]


def _pair(row: Row, separator: str, variables: Names) -> _Pair:
    cells = [cell or "" for cell in row.cells]
    name, *rest = row.filled
    if separator == "=" and rest:  # a state may hold "=" itself, as >=7.5 does
        rest = ["=".join(cells[cells.index(name) + 1 :])]
    if len(rest) > 1 or len(cells) < 2:
        raise ParseError.expected(row.line, "a variable and its state", separator.join(cells))
    if rest and name not in variables and rest[0] in variables:
        return row.line, rest[0], name
    return row.line, name, rest[0] if rest else None


def _check_titles(lines: list[str], separator: str, variables: Names) -> None:
    """A mistyped first finding must not pass for a title."""
    for number, line in enumerate(lines, 1):
        parts = line.split() if separator == SPACES else re.split(_MARKS, line)
        cells = [cell for part in parts if (cell := part.strip(' "\n'))]
        if len(cells) > 1 or re.split(r"[\s:]", line.strip())[0] in variables:
            with at_line(number):
                variables.position(cells[0])
            raise ParseError.expected(number, "a variable and its state", line.strip())
