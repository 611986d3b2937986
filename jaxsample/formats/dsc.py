"""Microsoft's DSC, as bnlearn writes it: like BIF, but a row's label numbers the states."""

import re

from jaxsample.formats.draft import Draft, unsupported
from jaxsample.formats.labelled_rows import Block, table_of
from jaxsample.formats.parsing import ParseError, Scanner, parse_numbers, token, without_comments
from jaxsample.models.bayes import BayesNet

_STRING = r'"[^"\n]*+"'
_COMMENT = r"//[^\n]*+|/\*(?s:.*?)(?:\*/|\Z)"
_NAME = re.compile(rf'{_STRING}|[^\s,|"][^,|"\n]*+')

_BANNER = token(rf"belief\s++network\b[ \t]*+(?:{_STRING}|[^\s{{]*+)(?:\s*+\{{[^{{}}]*+\}})?")
_NODE = token(rf'node\s++({_STRING}|[^\n{{}}";]++)\s*+\{{')
_PROBABILITY = token(r"probability\s*+\(([^(){};]*+)\)\s*+\{")
_CLOSE, _END = token(r"\}"), token(r"\Z")
_TYPE = token(r"type\s*+[:=]\s*+(\w++)")
_STATES = token(rf'\[\s*+(\d{{1,18}})\s*+\]\s*+=?\s*+\{{((?:{_STRING}|[^{{}}";])*+)\}}\s*+;?')
_ATTRIBUTE = token(rf'(?!default\b)([A-Za-z_]\w*+)\s*+[:=]((?:{_STRING}|[^{{}}";])*+);')
_ROW = token(r"(?:(default)\s*+[:=]|\(([\d\s,]*+)\)\s*+[:=])?([^(){};]++);")


def read(text: str) -> BayesNet:
    scanner, draft = Scanner(without_comments(text, _COMMENT, _STRING)), Draft()
    scanner.expect(_BANNER, "'belief network'")
    while not scanner.accept(_END):
        if node := scanner.accept(_NODE):
            _read_node(scanner, draft, node[1].strip().strip('"'))
        else:
            family = _names(scanner.expect(_PROBABILITY, "'node' or 'probability'")[1])
            if not family:
                raise ParseError(scanner.line, "Expected a variable between the brackets.")
            block = Block(scanner.line, family[0], family[1:])
            _read_rows(scanner, draft, block)
            draft.define(block.line, block.child, block.parents, table_of(draft, block))
    return draft.build()


def _names(text: str) -> list[str]:
    return [name.strip().strip('"') for name in _NAME.findall(text)]


def _read_node(scanner: Scanner, draft: Draft, name: str) -> None:
    line, states = scanner.line, []
    while not scanner.accept(_CLOSE):
        if not (kind := scanner.accept(_TYPE)):
            scanner.expect(_ATTRIBUTE, "'name : value;' or '}'")
        elif kind[1] != "discrete":
            raise unsupported(line, kind[1], name)
        else:
            size, listed = scanner.expect(_STATES, f"'[ N ] = {{ states }}' for {name!r}").groups()
            if len(states := _names(listed)) != int(size):
                raise ParseError(
                    scanner.line, f"Expected {size} states of {name!r}, but found {len(states)}."
                )
    draft.declare(line, name, states)


def _read_rows(scanner: Scanner, draft: Draft, block: Block) -> None:
    states = [draft.states(block.line, parent) for parent in block.parents]
    numbered = [{str(code): state for code, state in enumerate(mine)} for mine in states]
    while not scanner.accept(_CLOSE):
        if attribute := scanner.accept(_ATTRIBUTE):
            if attribute[1] == "function":
                raise unsupported(scanner.line, f"function {attribute[2].strip()}", block.child)
            continue
        default, label, text = scanner.expect(_ROW, "a row such as '(0, 1) : 0.1, 0.9;'").groups()
        line = scanner.line - text.count("\n")
        numbers = parse_numbers(text.replace(",", " "), line)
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
