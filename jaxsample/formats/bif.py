"""The Bayesian Interchange Format, in the dialects of bnlearn, JavaBayes and aGrUM."""

import contextlib
import itertools
import math
import re
from collections.abc import Collection, Iterator

import numpy as np

from jaxsample.formats.network_builder import Family, NetworkBuilder
from jaxsample.formats.parsing import ParseError, warn
from jaxsample.formats.probability_blocks import ProbabilityBlock, require_size, table_of
from jaxsample.formats.scanner import STRING, Scanner, token
from jaxsample.formats.writing import number_rows, writable_nodes
from jaxsample.models.bayes import BayesNet
from jaxsample.models.network import Network
from jaxsample.models.noisy import NoisyMax

_COMMENT = r"/(?:(?<!:/)/[^\n]*+|\*(?s:.*?)(?:\*/|\Z))"  # the slashes of a URL start no comment
_WORD = re.compile(rf'{STRING}|[^\s,|"]++')
_ITEM = re.compile(rf'(?:{STRING}|[^,"])++')
_MEMBER = re.compile(rf'(?:{STRING}|[^,|"])++')

_BLOCK = token(r"(network|variable|probability)\b|\Z")
_NAME = token(rf'{STRING}|[^\n{{}}";]++')
_NETWORK_NAME = token(rf'(?:{STRING}|[^{{}}";])*+')
_PROPERTY = token(rf"property\b((?:{STRING}|[^;])*+);")
_TYPE = token(r"type\s+discrete\s*\[\s*(\d{1,18})\s*\]")
_STATES = token(rf'\{{((?:{STRING}|[^{{}}";])*+)\}}')
_FAMILY = token(rf'\(((?:{STRING}|[^{{}}()";])*+)\)')
# A state such as [0_5) or "high (>10)" has a ")" of its own, which the label's ")" follows.
_LABEL = rf'\(((?:{STRING}|[^{{}}";)]++|\)(?=\s*+[,)]|[^;{{}})\n]*+\)))*+)\)'
_ENTRY = token(rf"(?:(table|default)\b|{_LABEL})([^;{{}}()]*+)(;?)")

_BARE_ROWS = token(r'((?:\([^{}()";|]*+\)(?!\s*+,)[^{}()";]*+;\s*+)++\})')

_QUOTABLE = re.compile(r'[^"]*'), "may not hold a double quote"
# bnlearn takes quotes as part of a name, so they are only written where there is no other way.
_BARE_STATE = re.compile(r"(?!\s)(?:[^,{}();/]|/(?![/*]))+(?<!\s)")
_BARE_VARIABLE = re.compile(rf"(?!.*[\s|]){_BARE_STATE.pattern}")


def read(text: str) -> BayesNet:
    scanner, builder = Scanner.without_comments(text, _COMMENT, STRING), NetworkBuilder()
    blocks: dict[str, ProbabilityBlock] = {}
    while kind := scanner.expect(_BLOCK, "'network', 'variable' or 'probability'")[1]:
        if kind == "network":
            scanner.accept(_NETWORK_NAME)
            scanner.expect_mark("{")
            _close(scanner)
        elif kind == "variable":
            _read_variable(scanner, builder)
        else:
            _add_block(blocks, _read_probability(scanner, builder))
    for block in blocks.values():  # only now, as a block may come before its variables
        block.define(_table(block))
    _fill_unassessed(builder, blocks.values())
    return builder.build()


def _words(text: str) -> list[str]:
    return [word.strip('"') for word in _WORD.findall(text)]


def _names(text: str, count: int) -> list[str]:
    """Commas separate where there are any, so a name may hold spaces. Otherwise spaces do."""
    is_quoted = '"' in text
    items = list(
        filter(None, map(str.strip, _ITEM.findall(text) if is_quoted else text.split(",")))
    )
    if len(items) == 1 < count:
        return _words(text)
    if not is_quoted:
        return items
    return [name for item in items for name in (_words(item) if '"' in item else [item])]


def _skip_properties(scanner: Scanner) -> None:
    while scanner.accept(_PROPERTY):
        pass


def _close(scanner: Scanner) -> None:
    _skip_properties(scanner)
    scanner.expect_mark("}", "a property that ends in ';', or '}'")


def _read_variable(scanner: Scanner, builder: NetworkBuilder) -> None:
    name = scanner.expect(_NAME, "a variable's name")[0].strip().strip('"')
    line = scanner.line
    scanner.expect_mark("{")
    _skip_properties(scanner)
    size = int(scanner.expect(_TYPE, f"'type discrete [ N ]' for {name!r}")[1])
    listed = scanner.expect(_STATES, f"the states of {name!r} between '{{' and '}}'")[1]
    states = _names(listed, size)
    require_size(scanner.line, name, states, size)
    scanner.accept_mark(";")
    _close(scanner)
    builder.declare(line, name, states)


def _read_probability(scanner: Scanner, builder: NetworkBuilder) -> ProbabilityBlock:
    listed = scanner.expect(_FAMILY, "'( variable | parents )'")[1]
    members = map(str.strip, _MEMBER.findall(listed))
    family = [name for text in members for name in ([text] if text in builder else _words(text))]
    block = ProbabilityBlock.of(builder, scanner.line, family)
    scanner.expect_mark("{")
    if body := scanner.accept(_BARE_ROWS):
        block.unread = scanner.passage(body[1])
    else:
        _read_entries(scanner, block)
    return block


def _read_entries(scanner: Scanner, block: ProbabilityBlock) -> None:
    while True:
        if entry := scanner.accept(_ENTRY):
            keyword, label, text, semicolon = entry.groups()
            row = scanner.passage(text)
            line, numbers = row.line, row.numbers(",")
            if not semicolon:
                raise scanner.unexpected("';'")
            if keyword in block.unlabelled:
                raise ParseError(line, f"{block.child!r} has the entry {keyword!r} twice.")
            if keyword:
                block.unlabelled[keyword] = line, numbers
            else:
                block.rows.append((line, _names(label, len(block.parents)), numbers))
        elif found := scanner.accept(_PROPERTY):
            if (words := found[1].replace('"', " ").split())[:1] == ["function"]:
                block.function = words[-1]
        else:
            wanted = "'table', 'default', a row such as '(yes, no) 0.1, 0.9;' or '}'"
            scanner.expect_mark("}", wanted)
            return


def _add_block(blocks: dict[str, ProbabilityBlock], block: ProbabilityBlock) -> None:
    """A variable has one table, though a bare `default` may hold its place until that comes."""
    if earlier := blocks.get(block.child):
        if earlier.parents or set(earlier.unlabelled) != {"default"} or not block.parents:
            raise ParseError(block.line, f"{block.child!r} has a second table.")
        warn(block.line, f"This table of {block.child!r} replaces the one at line {earlier.line}.")
    blocks[block.child] = block


def _table(block: ProbabilityBlock) -> np.ndarray | NoisyMax:
    if block.unread:
        line, body = block.unread
        with contextlib.suppress(KeyError, ValueError):
            parents = [block.builder.codes(block.line, name) for name in block.parents]
            table = _whole_table(body, parents, block.shape)
            block.reserve()
            return table
        _read_entries(Scanner(body, line), block)  # row by row, which can name the fault
    return table_of(block)


def _whole_table(body: str, parents: list[dict[str, int]], shape: list[int]) -> np.ndarray:
    """The table, if each of its rows is there just once. It is read a column of words at a time."""
    for mark, spaced in {",": " ", "(": " ", ")": " ) ", ";": " ; "}.items():
        body = body.replace(mark, spaced)
    words, count, width = body[:-1].split(), math.prod(shape[:-1]), len(shape) + shape[-1] + 1
    marks = set(words[len(parents) :: width]), set(words[width - 1 :: width])
    if len(words) != count * width or marks != ({")"}, {";"}):
        raise ValueError("a row is missing, or of another length")
    labels = [list(map(codes.__getitem__, words[k::width])) for k, codes in enumerate(parents)]
    if len(set(zip(*labels, strict=True))) < count:
        raise ValueError("a row is repeated")
    table = np.empty(shape)
    table[*labels] = np.array([words[k::width] for k in range(len(shape), width - 1)], float).T
    return table


def _fill_unassessed(builder: NetworkBuilder, blocks: Collection[ProbabilityBlock]) -> None:
    """Let a file of Microsoft's dialect leave out the table of one unconnected variable.

    Anywhere else, a missing table is taken for a file that was cut short.
    """
    if len(builder.undefined) == 1 and any(block.function == "max" for block in blocks):
        [(name, line)] = builder.undefined.items()
        if not any(name in block.parents for block in blocks):
            warn(line, f"{name!r} has no table, and is read as uniform. Is the file complete?")
            family = Family(builder, line, name, [])
            (size,) = family.reserve()
            family.define(np.full(size, 1 / size))


def write(net: Network) -> Iterator[str]:
    """bnlearn's dialect, whose labelled rows leave no doubt about order."""
    nodes = writable_nodes(net, "BIF", variables=_QUOTABLE, states=_QUOTABLE)
    names = {node.name: _quoted(node.name, _BARE_VARIABLE) for node in nodes}
    states = {node.name: [_quoted(str(s), _BARE_STATE) for s in node.states] for node in nodes}
    yield "network unknown {\n}"
    for name, mine in states.items():
        yield f"variable {names[name]} {{"
        yield f"  type discrete [ {len(mine)} ] {{ {', '.join(mine)} }};\n}}"
    for node in nodes:
        given = " | " + ", ".join(map(names.__getitem__, node.parents)) if node.parents else ""
        yield f"probability ( {names[node.name]}{given} ) {{"
        labels = itertools.product(*(states[parent] for parent in node.parents))
        for label, row in zip(labels, number_rows(node.table, ", "), strict=True):
            yield f"  ({', '.join(label)}) {row};" if label else f"  table {row};"
        yield "}"


def _quoted(name: str, bare: re.Pattern[str]) -> str:
    return name if bare.fullmatch(name) else f'"{name}"'
