"""XML as a tree whose elements know their lines. Entities are refused, never expanded."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from xml.parsers import expat

import defusedxml
import numpy as np
from defusedxml import ElementTree

from jaxsample.formats.limits import check_nesting, check_xml_elements
from jaxsample.formats.parsing import ParseError, parse_numbers

_COMMENT = re.compile(rb"<!\[CDATA\[.*?(?:]]>|\Z)|(<!--.*?(?:-->|\Z))", re.DOTALL)


@dataclass(slots=True)
class Element:
    """Tags and attribute names are in lower case and have no namespace."""

    tag: str
    line: int
    attributes: dict[str, str]
    children: list["Element"] = field(default_factory=list)
    pieces: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join(self.pieces).strip()

    def numbers(self) -> np.ndarray:
        self.allow_only(())
        return parse_numbers("".join(self.pieces), self.line)

    def attribute(self, name: str) -> str:
        if name not in self.attributes:
            raise ParseError(self.line, f"Expected the attribute {name!r} in <{self.tag}>.")
        return self.attributes[name]

    def all(self, tag: str) -> list["Element"]:
        return [child for child in self.children if child.tag == tag]

    def one(self, tag: str) -> "Element":
        found = self.all(tag)
        if len(found) != 1:
            raise ParseError(
                self.line, f"Expected one <{tag}> in <{self.tag}>, but found {len(found)}."
            )
        return found[0]

    def allow_only(self, tags: Collection[str]) -> None:
        for child in self.children:
            if child.tag not in tags:
                raise ParseError(child.line, f"<{child.tag}> is not supported in <{self.tag}>.")


class _TreeBuilder:
    """The target that ElementTree's parser reports to."""

    def __init__(self) -> None:
        self.parser = ElementTree.XMLParser(target=self)
        self.expat = self.parser.parser
        # A DOCTYPE could otherwise copy a huge default attribute into every element.
        self.expat.specified_attributes = True
        self.comments: list[str] = []
        self._open = [Element("document", 1, {})]
        self._count = 0

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        line = self.expat.CurrentLineNumber
        check_nesting(len(self._open), line)
        self._count += 1
        check_xml_elements(self._count)
        element = Element(_plain(tag), line, {_plain(k): v for k, v in attributes.items()})
        self._open[-1].children.append(element)
        self._open.append(element)

    def end(self, tag: str) -> None:
        self._open.pop()

    def data(self, text: str) -> None:
        self._open[-1].pieces.append(text)

    def comment(self, text: str) -> None:
        self.comments.append(text)
        self.data("\n" * text.count("\n"))  # so that a bad number after it is blamed on its line

    def close(self) -> Element:
        return self._open[0].children[0]


def parse(data: bytes, root_tag: str) -> tuple[Element, list[str]]:
    """The root and the comments of a document, in the encoding that it declares."""
    builder = _TreeBuilder()
    try:
        builder.parser.feed(data if data.isascii() else _COMMENT.sub(_in_ascii, data))
        root = builder.parser.close()
    except ElementTree.ParseError as error:
        reason = expat.ErrorString(error.code)
        raise ParseError(error.position[0], f"Expected well-formed XML: {reason}.") from None
    except defusedxml.DefusedXmlException:
        line = builder.expat.CurrentLineNumber
        raise ParseError(line, "XML entity declarations are refused as unsafe.") from None
    except (LookupError, ValueError) as error:
        raise ParseError(1, f"Cannot read this encoding ({error}). Save it as UTF-8.") from None
    if root.tag != root_tag:
        raise ParseError.expected(root.line, f"the element <{root_tag}>", root.tag)
    return root, builder.comments


def _in_ascii(found: re.Match[bytes]) -> bytes:
    """A comment is often typed in another encoding than the document's."""
    return found[1].decode("ascii", "replace").encode("ascii", "replace") if found[1] else found[0]


def _plain(name: str) -> str:
    return name.rpartition("}")[2].lower()
