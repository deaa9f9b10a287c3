"""Object labels: read from COCO, YOLO, VOC or DOTA, placed in samples, and written in any of the four.

    open_labels -> LabelSet.entry -> LabelEntry.resolve -> Placer.place -> LabelWriter

shapely and pycocotools are imported only when a polygon or a mask needs them.
"""

from cropctl.labels.box import Box
from cropctl.labels.box_csv import CsvBox, read_box_csv
from cropctl.labels.catalog import Catalog, Category, LabelFormat, Task
from cropctl.labels.matching import Matches, match_images
from cropctl.labels.model import Annotation, Keypoint, Object
from cropctl.labels.placer import Placed, Placer
from cropctl.labels.reading import open_labels
from cropctl.labels.reading.finding import label_files
from cropctl.labels.reading.label_set import LabelEntry, LabelSet
from cropctl.labels.rle import Rle
from cropctl.labels.writing import writer_for
from cropctl.labels.writing.writer import LabelledSample, LabelWriter

__all__ = [
    "Annotation",
    "Box",
    "Catalog",
    "Category",
    "CsvBox",
    "Keypoint",
    "LabelEntry",
    "LabelFormat",
    "LabelSet",
    "LabelWriter",
    "LabelledSample",
    "Matches",
    "Object",
    "Placed",
    "Placer",
    "Rle",
    "Task",
    "label_files",
    "match_images",
    "open_labels",
    "read_box_csv",
    "writer_for",
]
