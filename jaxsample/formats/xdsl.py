"""GeNIe's XDSL, with table, deterministic and noisy-MAX nodes."""

import operator
import re
from collections.abc import Iterator, Sequence
from html import escape

import numpy as np

from jaxsample.formats import xml_tree
from jaxsample.formats.limits import check_xml_elements
from jaxsample.formats.network_builder import Family, NetworkBuilder, unsupported
from jaxsample.formats.parsing import ParseError
from jaxsample.formats.writing import ANY, IDENTIFIER, number_rows, writable_nodes
from jaxsample.formats.xml_tree import Element
from jaxsample.models.bayes import BayesNet, Node
from jaxsample.models.factors import ROW_SUM_TOLERANCE
from jaxsample.models.network import Network
from jaxsample.models.noisy import NoisyMax

_AGRUM = re.compile(
    r"(?:This network was created by pyAgrum|aGrUM) (\d{1,9})\.(\d{1,9})\.(\d{1,9})"
)
_LAST_AGRUM_KNOWN_TO_REVERSE = (3, 3, 1)
_TABLE_TAGS = {"cpt": "probabilities", "deterministic": "resultingstates"}


def read(data: bytes) -> BayesNet:
    root, comments = xml_tree.parse(data, "smile")
    if dynamic := root.all("dynamic"):
        raise ParseError(dynamic[0].line, "Dynamic networks are not supported. Unroll it in GeNIe.")
    nodes, builder = root.one("nodes").children, NetworkBuilder()
    for node in nodes:
        kind = "dynamic" if "dynamic" in node.attributes else node.tag
        if kind not in ("cpt", "deterministic", "noisymax"):
            raise unsupported(node.line, kind, node.attribute("id"))
        states = [state.attribute("id") for state in node.all("state")]
        builder.declare(node.line, node.attribute("id"), states)
    agrum = _agrum_version(root, comments)
    for node in nodes:
        parents = node.one("parents").text.split() if node.all("parents") else []
        given = node.one(_TABLE_TAGS[node.tag]) if node.tag in _TABLE_TAGS else node
        family = Family(builder, given.line, node.attribute("id"), parents)
        if node.tag == "noisymax":
            family.define(_noisy_max(family, given))
        elif node.tag == "deterministic":
            family.define(_deterministic(family, given))
        else:
            family.define(_table(family, given, agrum))
    return builder.build()


def _agrum_version(root: Element, comments: list[str]) -> tuple[int, ...] | None:
    """The version of pyAgrum that wrote the file, if it did."""
    genies = [genie for extensions in root.all("extensions") for genie in extensions.all("genie")]
    for signature in [*(genie.attributes.get("app", "") for genie in genies), *comments]:
        if match := _AGRUM.match(signature.strip()):
            return tuple(map(int, match.groups()))
    return None


def _table(family: Family, given: Element, agrum: tuple[int, ...] | None) -> np.ndarray:
    *sizes, size = shape = family.reserve()
    if agrum is None or len(sizes) < 2:
        return family.shaped(given.line, given.numbers(), shape)
    if agrum > _LAST_AGRUM_KNOWN_TO_REVERSE:
        raise ParseError(
            given.line,
            f"pyAgrum {'.'.join(map(str, agrum))} wrote this file. Earlier versions reverse the "
            "order of parents in XDSL tables, and this one may not. Save it from pyAgrum as BIF.",
        )
    table = family.shaped(given.line, given.numbers(), [*reversed(sizes), size])
    return np.moveaxis(table.T, 0, -1)


def _deterministic(family: Family, results: Element) -> np.ndarray:
    family.reserve()
    codes = [family.builder.code(results.line, family.child, s) for s in results.text.split()]
    return family.certain(results.line, codes)


def _noisy_max(family: Family, node: Element) -> NoisyMax:
    """`strengths` ranks each parent's states, and `parameters` has their rows, then the leak.

    Strongest comes first throughout, so the last state of each ranking and of the child is "off".
    """
    *sizes, size = family.reserve_noisy()
    parameters = node.one("parameters")
    rows = family.shaped(parameters.line, parameters.numbers(), [sum(sizes) + 1, size])
    strengths = node.one("strengths").numbers() if sizes else np.empty(0)
    strengths = family.shaped(node.line, strengths, [sum(sizes)])
    links = []
    for parent, count, end in zip(family.parents, sizes, np.cumsum(sizes), strict=True):
        ranking, ranked_rows = strengths[end - count : end], rows[end - count : end]
        if sorted(ranking) != list(range(count)):
            raise ParseError(node.line, f"Expected <strengths> to rank each state of {parent!r}.")
        if not abs(ranked_rows[-1, -1] - 1) <= ROW_SUM_TOLERANCE:
            raise ParseError(
                parameters.line, f"Expected the weakest state of {parent!r} to have no effect."
            )
        links.append(ranked_rows[np.argsort(ranking)])
    return NoisyMax(links, rows[-1], order=family.states(family.child)[::-1])


def write(net: Network) -> Iterator[str]:
    nodes = writable_nodes(net, "XDSL", variables=IDENTIFIER, states=ANY, stays_noisy=_fits_genie)
    assert isinstance(net, BayesNet)
    check_xml_elements(2 + sum(4 + len(node.states) for node in nodes))
    yield '<?xml version="1.0" encoding="UTF-8"?>'
    yield '<smile version="1.0" id="unknown" numsamples="10000">\n  <nodes>'
    for index in _parents_first(net):
        node = nodes[index]
        tag = "noisymax" if isinstance(node.table, NoisyMax) else "cpt"
        yield f'    <{tag} id="{node.name}">'
        yield from (f'      <state id="{escape(str(state))}" />' for state in node.states)
        for name, words in _lists(node).items():
            if words:
                yield f"      <{name}>{' '.join(words)}</{name}>"
        yield f"    </{tag}>"
    yield "  </nodes>\n</smile>"


def _parents_first(net: BayesNet) -> Sequence[int]:
    """The order that GeNIe needs. The model's own is kept if it will do, as draws depend on it."""
    index = net.domain.index
    if all(index(parent) < index(v) for v in net.variables for parent in net.parents(v)):
        return range(len(net))
    return np.argsort(net.depths[: len(net)], kind="stable").tolist()


def _fits_genie(node: Node) -> bool:
    """Whether a noisy node has its strongest state first, and each parent a state that is off."""
    has_off_states = all(link[:, -1].max() == 1 for link in node.table.links)
    return has_off_states and list(node.table.order) == list(reversed(node.states))


def _lists(node: Node) -> dict[str, Sequence[str]]:
    if not isinstance(node.table, NoisyMax):
        return {"parents": node.parents, "probabilities": list(number_rows(node.table))}
    rankings = [np.argsort(link[:, -1], kind="stable") for link in node.table.links]
    rows = np.vstack([*map(operator.getitem, node.table.links, rankings), node.table.leak])
    return {
        "parents": node.parents,
        "strengths": [str(code) for code in np.concatenate(rankings)],
        "parameters": list(number_rows(rows)),
    }
