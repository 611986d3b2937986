"""Microsoft's DSC, as bnlearn writes it: like BIF, but a row's label numbers the states."""

import re

from jaxsample.formats.network_builder import NetworkBuilder, unsupported
from jaxsample.formats.parsing import ParseError
from jaxsample.formats.probability_blocks import ProbabilityBlock, require_size, table_of
from jaxsample.formats.scanner import C_COMMENT, STRING, Scanner, token
from jaxsample.models.bayes import BayesNet

_NAME = re.compile(rf'{STRING}|[^\s,|"][^,|"\n]*+')

_BANNER = token(rf"belief\s++network\b[ \t]*+(?:{STRING}|[^\s{{]*+)(?:\s*+\{{[^{{}}]*+\}})?")
_NODE = token(rf'node\s++({STRING}|[^\n{{}}";]++)\s*+\{{')
_PROBABILITY = token(r"probability\s*+\(([^(){};]*+)\)\s*+\{")
_TYPE = token(r"type\s*+[:=]\s*+(\w++)")
_STATES = token(rf'\[\s*+(\d{{1,18}})\s*+\]\s*+=?\s*+\{{((?:{STRING}|[^{{}}";])*+)\}}\s*+;?')
_ATTRIBUTE = token(rf'(?!default\b)([A-Za-z_]\w*+)\s*+[:=]((?:{STRING}|[^{{}}";])*+);')
_ROW = token(r"(?:(default)\s*+[:=]|\(([\d\s,]*+)\)\s*+[:=])?([^(){};]++);")


def read(text: str) -> BayesNet:
    scanner, builder = Scanner.without_comments(text, C_COMMENT, STRING), NetworkBuilder()
    scanner.expect(_BANNER, "'belief network'")
    while not scanner.accept_mark(""):
        if node := scanner.accept(_NODE):
            _read_node(scanner, builder, node[1].strip().strip('"'))
        else:
            family = _names(scanner.expect(_PROBABILITY, "'node' or 'probability'")[1])
            block = ProbabilityBlock.of(builder, scanner.line, family)
            _read_rows(scanner, block)
            block.define(table_of(block))
    return builder.build()


def _names(text: str) -> list[str]:
    return [name.strip().strip('"') for name in _NAME.findall(text)]


def _read_node(scanner: Scanner, builder: NetworkBuilder, name: str) -> None:
    line, states = scanner.line, []
    while not scanner.accept_mark("}"):
        if not (kind := scanner.accept(_TYPE)):
            scanner.expect(_ATTRIBUTE, "'name : value;' or '}'")
        elif kind[1] != "discrete":
            raise unsupported(line, kind[1], name)
        else:
            size, listed = scanner.expect(_STATES, f"'[ N ] = {{ states }}' for {name!r}").groups()
            states = _names(listed)
            require_size(scanner.line, name, states, int(size))
    builder.declare(line, name, states)


def _read_rows(scanner: Scanner, block: ProbabilityBlock) -> None:
    states = map(block.states, block.parents)
    numbered = [{str(code): state for code, state in enumerate(mine)} for mine in states]
    while not scanner.accept_mark("}"):
        if attribute := scanner.accept(_ATTRIBUTE):
            if attribute[1] == "function":
                raise unsupported(scanner.line, f"function {attribute[2].strip()}", block.child)
            continue
        default, label, text = scanner.expect(_ROW, "a row such as '(0, 1) : 0.1, 0.9;'").groups()
        row = scanner.passage(text)
        line, numbers = row.line, row.numbers(",")
        if default:
            block.unlabelled["default"] = line, numbers
            continue
        codes = (label or "").replace(",", " ").split()
        try:
            names = [mine[code] for mine, code in zip(numbered, codes, strict=True)]
        except (KeyError, ValueError):
            raise ParseError(
                line, f"Expected the number of a state, from 0, for each of {block.parents}."
            ) from None
        block.rows.append((line, names, numbers))
