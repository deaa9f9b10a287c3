"""Parses a label file as JSON or XML, and names the files of tools whose formats cropctl does not read."""

import json
import re
from dataclasses import dataclass, field
from typing import Any
from xml.parsers import expat

from cropctl.core.limits import MAX_NESTING, TOO_DEEP
from cropctl.core.quick_json import nests_too_deep
from cropctl.errors import InputError
from cropctl.labels.formats.label_set import LabelFile

_CONVERT = "convert it to COCO, YOLO, VOC or DOTA first"
_TO_GEOJSON = "convert it to GeoJSON, as `ogr2ogr OUT.geojson IN` does"
# What the file is, a pattern for the start of its content, and the remedy
_UNREAD_FORMATS = [
    (
        "Label Studio's own JSON",
        rb'"(from_name|original_width|completed_by)"\s*:',
        "export it as COCO or YOLO",
    ),
    ("VIA's JSON", rb'"(shape_attributes|_via_\w+)"\s*:', "export it as COCO"),
    ("Supervisely's JSON", rb'"classTitle"\s*:', "export it as COCO"),
    ("Datumaro's JSON", rb'"dm_format_version"|"categories"\s*:\s*\{\s*"label"', "export it as COCO"),
    ("Create ML's JSON", rb'"coordinates"\s*:\s*\{', _CONVERT),
    ("Cityscapes' JSON", rb'"imgHeight"\s*:', _CONVERT),
    ("BDD100K's JSON", rb'"(box2d|poly2d)"\s*:', _CONVERT),
    ("Esri's JSON", rb'"geometryType"\s*:\s*"esri', _TO_GEOJSON),
    ("ImageScope's XML", rb"<Annotations\b[^>]*\bMicronsPerPixel=", "convert it to GeoJSON or ASAP's XML"),
    ("KML", rb"<kml\b", _TO_GEOJSON),
    (
        "a detector's list of results",
        rb'\A\W*\[\s*\{[^}]*"image_id"\s*:',
        "give the labels as a COCO dataset",
    ),
    ("KITTI's text format", rb"\A[A-Za-z_]+( -?[\d.]+){14,15}\s", _CONVERT),
    (
        "a table of boxes under another name",
        rb"(?i)\A[^\n{<]*[,;\t]\"?x_?min\b",
        "give it the extension .csv",
    ),
]
_SEARCHED_BYTES = 1 << 16


def refuse_unread_format(file: LabelFile) -> None:
    """Raises an `InputError` that names the file's format, if that is another tool's."""
    head = file.data[:_SEARCHED_BYTES] + b"\n"
    for what, pattern, remedy in _UNREAD_FORMATS:
        if re.search(pattern, head):
            raise InputError(f"{file.where} is {what}, which cropctl does not read", remedy)


def parse_json(file: LabelFile) -> Any:
    file.check_was_read()
    try:
        document = json.loads(file.data, parse_constant=lambda _: None)  # NaN is not JSON; null is
    except json.JSONDecodeError as error:
        cause = f"this is not valid JSON: {error.msg} at column {error.colno}"
        raise InputError(f"{file.where}:{error.lineno}: {cause}", "correct it, or export it again") from None
    except UnicodeDecodeError:
        raise InputError(f"{file.where} is not UTF-8 text", "save the file as UTF-8") from None
    except ValueError:  # Python's bound on the digits of an integer
        raise InputError(f"{file.where} has a number of thousands of digits", "correct it") from None
    except RecursionError:
        raise InputError(f"{file.where} {TOO_DEEP}") from None
    if nests_too_deep(document):
        raise InputError(f"{file.where} {TOO_DEEP}")
    return document


@dataclass(slots=True)
class Element:
    """An XML element that knows its line number."""

    tag: str
    line: int
    text: str = ""
    children: list["Element"] = field(default_factory=list)
    attributes: dict[str, str] = field(default_factory=dict)

    def find_all(self, tag: str) -> list["Element"]:
        return [child for child in self.children if child.tag == tag]

    def find(self, tag: str) -> "Element | None":
        for child in self.children:
            if child.tag == tag:
                return child
        return None

    def text_of(self, tag: str) -> str:
        """Returns the text of the first child with this tag, or "" if there is none."""
        child = self.find(tag)
        return child.text if child else ""

    def to_tuple(self) -> tuple[Any, ...]:
        """Returns the element and its children as plain values."""
        return self.tag, self.line, self.text, [child.to_tuple() for child in self.children], self.attributes

    @classmethod
    def from_tuple(cls, values: tuple[Any, ...]) -> "Element":
        tag, line, text, children, attributes = values
        return cls(tag, line, text, list(map(cls.from_tuple, children)), attributes)


def parse_xml(file: LabelFile) -> Element:
    """Returns the root element. Entities are refused, since expanding them can exhaust memory."""
    file.check_was_read()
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
    parser.StartElementHandler = start
    parser.EndElementHandler = end
    parser.CharacterDataHandler = add_text
    parser.EntityDeclHandler = refuse_entity
    parser.SkippedEntityHandler = refuse_entity
    try:
        parser.Parse(file.data, True)
    except expat.ExpatError as error:
        cause = f"{file.where}:{error.lineno}: this is not valid XML: {expat.ErrorString(error.code)}"
        raise InputError(cause, "correct it, and save it as UTF-8") from None
    except InputError as error:
        raise InputError.from_error(error, prefix=f"{file.where}:{parser.CurrentLineNumber}: ") from None
    except (ValueError, LookupError) as error:  # an encoding that expat does not have
        raise InputError(f"{file.where}:1: {error}", "save the file as UTF-8, and declare it so") from None
    return open_elements[0].children[0]
