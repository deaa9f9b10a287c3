"""Writes Pascal VOC."""

import posixpath
import re
from collections.abc import Collection, Iterable, Iterator
from html import escape
from math import floor
from typing import Any

from cropctl.core.types import Shape, Size
from cropctl.errors import PipelineError
from cropctl.images.geo import Geo
from cropctl.labels.catalog import Catalog
from cropctl.labels.model import Annotation, Fields, Object
from cropctl.labels.reading.voc import EDGES, IMAGE_TAGS, OBJECT_TAGS, UNMOVABLE_TAGS
from cropctl.labels.writing.writer import LabelWriter, decimal, traits

_TAG = re.compile(r"[A-Za-z_\u4e00-\u9fa5][A-Za-z0-9_.\-\u4e00-\u9fa5]*")
_FORBIDDEN = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")  # by XML 1.0, even escaped
_TAKEN = OBJECT_TAGS | UNMOVABLE_TAGS


class VocWriter(LabelWriter):
    """Writes one XML file for each sample."""

    folder = "Annotations"

    def __init__(self, format: str, catalog: Catalog) -> None:
        super().__init__(format, catalog)
        for name in filter(_FORBIDDEN.search, catalog.names):
            raise PipelineError(
                f"XML cannot hold the class name {name!r}", "rename it, or write another format"
            )

    def sample_file(
        self, image_name: str, shape: Shape, annotation: Annotation, geo: Geo | None = None
    ) -> bytes:
        height, width, depth = shape
        document = {
            "folder": posixpath.dirname(f"images/{image_name}"),
            "filename": posixpath.basename(image_name),
            **_writable(annotation.extra, IMAGE_TAGS),
            "size": {"width": width, "height": height, "depth": depth},
            "segmented": 0,
            "object": [self._object(obj, width, height) for obj in annotation.objects],
        }
        # No declaration, as in VOC itself: lxml refuses one in a string, which is how trainers call it
        return "".join(_lines("annotation", document, "")).encode()

    def as_written(self, obj: Object, size: Size) -> Object:
        return Object(obj.category, obj.box)

    def _lost(self, obj: Object) -> Iterable[str]:
        held = {
            "crowd flag": True,
            "difficulty": obj.difficulty <= 1,
            "extra fields": _writable(obj.extra, _TAKEN) == obj.extra,
        }
        return (trait for trait in traits(obj) if not held.get(trait))

    def _holds_image_fields(self, annotation: Annotation) -> bool:
        return _writable(annotation.extra, IMAGE_TAGS) == annotation.extra

    def _object(self, obj: Object, width: int, height: int) -> dict[str, Any]:
        xmin, xmax = self._span(obj.box.x0, obj.box.x1, width)
        ymin, ymax = self._span(obj.box.y0, obj.box.y1, height)
        record = {"name": self.catalog.categories[obj.category].name, "pose": "Unspecified", "truncated": 0}
        return {
            **record,
            **_writable(obj.extra, _TAKEN),
            **({"truncated": 1} if obj.cut else {}),
            "difficult": int(obj.difficulty > 0 or obj.is_crowd_or_ignored),
            "bndbox": dict(zip(EDGES, (xmin, ymin, xmax, ymax), strict=True)),
        }

    def _span(self, low: float, high: float, length: int) -> tuple[str, str]:
        """The first and last pixel of an interval, counted from 1. Many readers need whole numbers."""
        if not self.catalog.fractional:
            low = min(floor(low + 0.5), length - 1)
            high = max(floor(high + 0.5), low + 1)
        return decimal(low + 1, 6), decimal(high, 6)


def _writable(fields: Fields, taken: Collection[str]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if key not in taken and _fits({key: value})}


def _fits(value: Any) -> bool:
    if isinstance(value, dict):
        return all(_TAG.fullmatch(key) and _fits(item) for key, item in value.items())
    if isinstance(value, list):
        return all(not isinstance(item, list) and _fits(item) for item in value)
    return not _FORBIDDEN.search(str(value))


def _lines(tag: str, value: Any, indent: str) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from _lines(tag, item, indent)
    elif isinstance(value, dict):
        yield f"{indent}<{tag}>\n"
        for key, item in value.items():
            yield from _lines(key, item, indent + "\t")
        yield f"{indent}</{tag}>\n"
    else:
        text = "" if value is None else str(int(value) if isinstance(value, bool) else value)
        yield f"{indent}<{tag}>{escape(_FORBIDDEN.sub('_', text), quote=False)}</{tag}>\n"
