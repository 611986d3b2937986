"""XMLBIF 0.3, as JavaBayes, Weka, SamIam, AIspace and aGrUM write it."""

import re
from collections.abc import Iterator
from html import escape

from jaxsample.formats import xml_tree
from jaxsample.formats.limits import check_xml_elements
from jaxsample.formats.network_builder import Family, NetworkBuilder, unsupported
from jaxsample.formats.parsing import ParseError
from jaxsample.formats.writing import number_rows, writable_nodes
from jaxsample.models.bayes import BayesNet
from jaxsample.models.network import Network

_TRIMMED = re.compile(r"\S(?:.*\S)?"), "may not be empty, or start or end with a space"


def read(data: bytes) -> BayesNet:
    root, _ = xml_tree.parse(data, "bif")
    version = root.attributes.get("version", "0.3")
    if version != "0.3":  # earlier versions order their tables differently
        raise ParseError.expected(root.line, "XMLBIF version 0.3", version)
    network, builder = root.one("network"), NetworkBuilder()
    network.allow_only(["name", "property", "variable", "definition"])
    for variable in network.all("variable"):
        name, kind = variable.one("name").text, variable.attributes.get("type", "nature").lower()
        if kind not in ("nature", "chance", "discrete"):
            raise unsupported(variable.line, kind, name)
        builder.declare(variable.line, name, [outcome.text for outcome in variable.all("outcome")])
    for definition in network.all("definition"):
        definition.allow_only(["for", "given", "table", "property"])
        child, table = definition.one("for").text, definition.one("table")
        parents = [given.text for given in definition.all("given")]
        family = Family(builder, definition.line, child, parents)
        shape = family.reserve()
        family.define(family.shaped(table.line, table.numbers(), shape))
    return builder.build()


def write(net: Network) -> Iterator[str]:
    nodes = writable_nodes(net, "XMLBIF", variables=_TRIMMED, states=_TRIMMED)
    check_xml_elements(3 + sum(5 + len(node.states) + len(node.parents) for node in nodes))
    yield '<?xml version="1.0" encoding="UTF-8"?>'
    yield '<BIF VERSION="0.3">\n<NETWORK>\n<NAME>unknown</NAME>'
    for node in nodes:
        yield '<VARIABLE TYPE="nature">'
        yield _element("NAME", node.name)
        yield from (_element("OUTCOME", str(state)) for state in node.states)
        yield "</VARIABLE>"
    for node in nodes:
        yield "<DEFINITION>"
        yield _element("FOR", node.name)
        yield from (_element("GIVEN", parent) for parent in node.parents)
        yield _element("TABLE", " ".join(number_rows(node.table)))
        yield "</DEFINITION>"
    yield "</NETWORK>\n</BIF>"


def _element(tag: str, text: str) -> str:
    return f"  <{tag}>{escape(text, quote=False)}</{tag}>"
