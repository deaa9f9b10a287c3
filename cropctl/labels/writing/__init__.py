"""From each sample's labels to the files of a format."""

from cropctl.labels.catalog import Catalog, LabelFormat
from cropctl.labels.writing.coco import CocoWriter
from cropctl.labels.writing.dota import DotaWriter
from cropctl.labels.writing.voc import VocWriter
from cropctl.labels.writing.writer import LabelWriter
from cropctl.labels.writing.yolo import YoloWriter

_WRITERS: dict[LabelFormat, type[LabelWriter]] = {
    "coco": CocoWriter,
    "yolo": YoloWriter,
    "voc": VocWriter,
    "dota": DotaWriter,
}


def writer_for(format: LabelFormat, catalog: Catalog) -> LabelWriter:
    """Raises a `PipelineError` where the format cannot spell the catalog's classes."""
    return _WRITERS[format](catalog)
