"""The table of label formats. A new format takes a reader, perhaps a writer, and one line here.

The command line and the pipeline file take their choices from it, so it must import nothing heavy.
"""

from functools import partial
from pkgutil import resolve_name
from typing import TYPE_CHECKING, NamedTuple, Protocol, cast

if TYPE_CHECKING:
    from cropctl.labels.catalog import Catalog
    from cropctl.labels.reading.label_set import LabelInput, LabelSet
    from cropctl.labels.writing.writer import LabelWriter


class LabelReader(Protocol):
    """The two functions that a reader's module has."""

    def recognises(self, data: bytes) -> bool:
        """Whether a file with this content looks like one of the format's."""

    def read(self, source: "LabelInput") -> "LabelSet":
        """Builds the class table, and gives each image its labels."""


class LabelFormat(NamedTuple):
    """A format's file suffix, and where its code is. The code is imported on first use."""

    suffix: str
    reader_module: str  # in labels/reading
    writer_class: str = ""  # in labels/writing, as module:Class
    file_per_image: bool = True
    has_data_yaml: bool = False  # a YAML file describes the set, and all classes have the same keypoints
    written_as: str = ""  # the default output, if it has no writer
    has_typed_classes: bool = False  # each object spells out its class, so that slips make new classes
    has_properties: bool = False  # one of which names a feature's class
    other_suffix: str = ""
    is_binary: bool = False  # then it is known by its suffix, and read only if it is chosen
    sidecars: tuple[str, ...] = ()  # the suffixes of the files that belong with each of its own

    @property
    def suffixes(self) -> set[str]:
        return {self.suffix, self.other_suffix or self.suffix}

    @property
    def reader(self) -> LabelReader:
        return cast(LabelReader, resolve_name(f"cropctl.labels.reading.{self.reader_module}:"))


_vector = partial(LabelFormat, file_per_image=False, has_typed_classes=True, has_properties=True)
_by_gdal = partial(_vector, reader_module="gdal_vectors", written_as="geojson", is_binary=True)
_only_read = partial(LabelFormat, written_as="coco")

# If two formats recognise a file, the later one wins: a DOTA row could pass for a YOLO row.
LABEL_FORMATS = {
    "coco": LabelFormat(".json", "coco", "coco:CocoWriter", file_per_image=False),
    "yolo": LabelFormat(".txt", "yolo", "yolo:YoloWriter", has_data_yaml=True),
    "voc": LabelFormat(".xml", "voc", "voc:VocWriter", has_typed_classes=True),
    "dota": LabelFormat(".txt", "dota", "dota:DotaWriter", has_typed_classes=True),
    "geojson": _vector(".geojson", "geojson", writer_class="geojson:GeoJsonWriter", other_suffix=".json"),
    "shapefile": _by_gdal(".shp", sidecars=(".shx", ".dbf", ".prj", ".cpg")),
    "geopackage": _by_gdal(".gpkg", sidecars=(".gpkg-wal",)),  # which holds the latest edits while it is open
    "labelme": _only_read(".json", "labelme", has_typed_classes=True),
    "cvat": _only_read(".xml", "cvat", file_per_image=False),
    "visdrone": _only_read(".txt", "visdrone"),
}
WRITTEN_FORMATS = tuple(name for name, format in LABEL_FORMATS.items() if format.writer_class)


def written_format(format: str) -> str:
    """The format in which labels of this one are written by default: itself, unless it is only read."""
    return LABEL_FORMATS[format].written_as or format


def writer_for(format: str, catalog: "Catalog") -> "LabelWriter":
    """Makes the writer of `written_format`. Raises `PipelineError` if it cannot spell the class names."""
    format = written_format(format)
    writer = resolve_name(f"cropctl.labels.writing.{LABEL_FORMATS[format].writer_class}")
    return cast("LabelWriter", writer(format, catalog))
