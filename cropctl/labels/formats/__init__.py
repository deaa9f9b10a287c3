"""The table of label formats. A new format takes one module in this package, and one line in the table.

A format's module has the two functions of `LabelReader`, and a `LabelWriter` if the format can be written.
If detectors write the format too, it also has the two functions of `ResultsReader`.

The command line and the pipeline file take their choices from the table, so it must import nothing heavy.
"""

from collections.abc import Sequence
from functools import partial
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, cast

if TYPE_CHECKING:
    from cropctl.labels.catalog import Catalog
    from cropctl.labels.formats.detection_input import DetectionInput
    from cropctl.labels.formats.label_set import LabelFile, LabelInput, LabelSet
    from cropctl.labels.formats.label_writer import LabelWriter


class LabelReader(Protocol):
    """The two functions of a module that reads labels."""

    def recognises(self, data: bytes) -> bool:
        """True if a file with this content looks like one of the format's."""

    def read(self, source: "LabelInput") -> "LabelSet":
        """Builds the class table, and gives each image its labels."""


class ResultsReader(Protocol):
    """The two functions of a module that reads a detector's results."""

    def claim_results(self, files: Sequence["LabelFile"]) -> list["LabelFile"]:
        """Returns those of the files that hold results in this format."""

    def read_results(self, source: "DetectionInput", files: list["LabelFile"]) -> "LabelSet":
        """Gives each tile its detections, by the tile's name. The classes are those of `source.classes`."""


class LabelFormat(NamedTuple):
    """A format's file suffix, and where its code is in this package. The code is imported on first use."""

    suffix: str
    reader_module: str
    writer_class: str = ""  # as module:Class
    results_writer_class: str = ""  # likewise, if merged detections take more files than labels do
    file_per_image: bool = True
    has_data_yaml: bool = False  # a YAML file describes the set, and all classes have the same keypoints
    written_as: str = "coco"  # the default output, if the format has no writer
    has_typed_classes: bool = False  # each object spells out its class, so that slips make new classes
    has_properties: bool = False  # one of which names a feature's class
    is_vector: bool = False  # it is read by `vectors.py`, and so can hold an area
    has_lines: bool = False  # and points. Its parser then has a `radius`, by which it widens them
    other_suffixes: tuple[str, ...] = ()
    is_last_resort: bool = False  # in a folder that has other labels too, its files are passed over
    is_binary: bool = False  # then a file is known by its suffix, and read only if the format is chosen
    sidecars: tuple[str, ...] = ()  # the suffixes of the files that belong with each label file

    @property
    def suffixes(self) -> set[str]:
        return {self.suffix, *self.other_suffixes}

    @property
    def reader(self) -> LabelReader:
        return cast(LabelReader, _load(self.reader_module))


_vector = partial(LabelFormat, has_typed_classes=True, is_vector=True, has_lines=True)
_of_maps = partial(_vector, file_per_image=False, has_properties=True)
_by_gdal = partial(_of_maps, reader_module="gdal_vectors", written_as="geojson", is_binary=True)

# If two formats recognise a file, the later one wins: a DOTA row could pass for a YOLO row.
LABEL_FORMATS = {
    "coco": LabelFormat(
        ".json", "coco", "coco:CocoWriter", "coco_results:CocoResultsWriter", file_per_image=False
    ),
    "yolo": LabelFormat(".txt", "yolo", "yolo:YoloWriter", has_data_yaml=True),
    "voc": LabelFormat(".xml", "voc", "voc:VocWriter", has_typed_classes=True),
    "dota": LabelFormat(".txt", "dota", "dota:DotaWriter", "dota:DotaResultsWriter", has_typed_classes=True),
    "geojson": _of_maps(".geojson", "geojson", "geojson:GeoJsonWriter", other_suffixes=(".json",)),
    "shapefile": _by_gdal(".shp", sidecars=(".shx", ".dbf", ".prj", ".cpg")),
    "geopackage": _by_gdal(".gpkg", sidecars=(".gpkg-wal",)),  # which holds the latest edits while it is open
    "asap": _vector(".xml", "asap", written_as="geojson"),
    "labelme": LabelFormat(".json", "labelme", has_typed_classes=True, has_lines=True),
    "cvat": LabelFormat(".xml", "cvat", file_per_image=False, has_lines=True),
    "visdrone": LabelFormat(".txt", "visdrone"),
    "table": LabelFormat(
        ".csv",
        "tables",
        file_per_image=False,
        has_typed_classes=True,
        other_suffixes=(".tsv", ".jsonl"),
        is_last_resort=True,
    ),
}
WRITTEN_FORMATS = tuple(name for name, format in LABEL_FORMATS.items() if format.writer_class)

# Each claims its files before the next is asked, since a row of DOTA's results could pass for a YOLO row.
_RESULTS_READERS = ("coco_results", "dota", "yolo_results")


def written_format(format: str) -> str:
    """Returns the format in which labels of this one are written by default: itself, if it has a writer."""
    if format in WRITTEN_FORMATS:
        return format
    return LABEL_FORMATS[format].written_as


def writer_for(format: str, catalog: "Catalog") -> "LabelWriter":
    """Makes the writer of `written_format`. Raises `PipelineError` if it cannot spell the class names."""
    format = written_format(format)
    writer_class = _load(LABEL_FORMATS[format].writer_class)
    return cast("LabelWriter", writer_class(format, catalog))


def results_writer_for(format: str, catalog: "Catalog") -> "LabelWriter":
    """Makes the writer of merged detections: the format's label files, and those that scorers read."""
    if not LABEL_FORMATS[format].results_writer_class:
        return writer_for(format, catalog)
    writer_class = _load(LABEL_FORMATS[format].results_writer_class)
    return cast("LabelWriter", writer_class(format, catalog))


def results_readers() -> list[ResultsReader]:
    return [_load(module) for module in _RESULTS_READERS]


def _load(name: str) -> Any:
    """Imports a module of this package, or a class in one."""
    module, _, class_name = name.partition(":")
    return resolve_name(f"{__name__}.{module}:{class_name}")
