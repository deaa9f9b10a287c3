"""The table of label formats. A new format takes a reader, a writer and one line here.

The command line and the pipeline file take their choices from it, so it must import nothing heavy.
"""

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
    writer_class: str  # in labels/writing, as module:ClassIndex
    file_per_image: bool = True
    has_data_yaml: bool = False  # a YAML file describes the set, and all classes have the same keypoints

    @property
    def reader(self) -> LabelReader:
        return cast(LabelReader, resolve_name(f"cropctl.labels.reading.{self.reader_module}:"))


# If two formats recognise a file, the later one wins: a DOTA row could pass for a YOLO row.
LABEL_FORMATS = {
    "coco": LabelFormat(".json", "coco", "coco:CocoWriter", file_per_image=False),
    "yolo": LabelFormat(".txt", "yolo", "yolo:YoloWriter", has_data_yaml=True),
    "voc": LabelFormat(".xml", "voc", "voc:VocWriter"),
    "dota": LabelFormat(".txt", "dota", "dota:DotaWriter"),
}
WRITTEN_FORMATS = tuple(name for name, format in LABEL_FORMATS.items() if format.writer_class)


def writer_for(format: str, catalog: "Catalog") -> "LabelWriter":
    """Makes the writer of a format. Raises `PipelineError` if the format cannot spell the class names."""
    writer = resolve_name(f"cropctl.labels.writing.{LABEL_FORMATS[format].writer_class}")
    return cast("LabelWriter", writer(format, catalog))
