"""Parses XML into a tree whose elements know their line numbers."""

from dataclasses import dataclass, field
from typing import Any
from xml.parsers import expat

from cropctl.core.limits import MAX_NESTING, TOO_DEEP
from cropctl.errors import InputError


@dataclass(slots=True)
class Element:
    """An XML element."""

    tag: str
    line: int
    text: str = ""
    children: list["Element"] = field(default_factory=list)
    attributes: dict[str, str] = field(default_factory=dict)

    def find_all(self, tag: str) -> list["Element"]:
        return [child for child in self.children if child.tag == tag]

    def find(self, tag: str) -> "Element | None":
        return next((child for child in self.children if child.tag == tag), None)

    def text_of(self, tag: str) -> str:
        """The text of the first child with this tag, or "" if there is none."""
        return child.text if (child := self.find(tag)) else ""

    def to_tuple(self) -> tuple[Any, ...]:
        """The element and its children as plain values."""
        return self.tag, self.line, self.text, [child.to_tuple() for child in self.children], self.attributes

    @classmethod
    def from_tuple(cls, values: tuple[Any, ...]) -> "Element":
        tag, line, text, children, attributes = values
        return cls(tag, line, text, list(map(cls.from_tuple, children)), attributes)


def parse_xml(data: bytes, where: str) -> Element:
    """Returns the root element. Entities are refused, since expanding them can exhaust memory."""
    parser = expat.ParserCreate()
    open_elements = [Element("", 0)]

    def start(tag: str, attributes: dict[str, str]) -> None:
        if len(open_elements) > MAX_NESTING:
            raise InputError(f"this element {TOO_DEEP}")
        element = Element(tag, parser.CurrentLineNumber, attributes=attributes)
        open_elements[-1].children.append(element)
        open_elements.append(element)

    def end(_tag: str) -> None:
        element = open_elements.pop()
        element.text = element.text.strip()

    def add_text(text: str) -> None:
        element = open_elements[-1]
        if not element.children:
            element.text += text

    def refuse_entity(name: str, *_details: object) -> None:
        raise InputError(f"cropctl does not expand the XML entity `{name}`", "write its text in its place")

    parser.buffer_text = True
    parser.StartElementHandler, parser.EndElementHandler, parser.CharacterDataHandler = start, end, add_text
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse_entity
    try:
        parser.Parse(data, True)
    except expat.ExpatError as error:
        cause = f"this is not valid XML: {expat.ErrorString(error.code)}"
        raise InputError(f"{where}:{error.lineno}: {cause}", "correct it, and save it as UTF-8") from None
    except InputError as error:
        raise InputError.from_error(error, prefix=f"{where}:{parser.CurrentLineNumber}: ") from None
    except (ValueError, LookupError) as error:  # an encoding that expat does not have
        raise InputError(f"{where}:1: {error}", "save the file as UTF-8, and declare it so") from None
    return open_elements[0].children[0]
