"""Object labels: read in one format, placed in samples, and written in the same format or another.

    find_labels -> open_labels -> LabelSet.entry -> LabelEntry.resolve -> Placer.place -> LabelWriter

`formats.py` lists the formats. shapely and pycocotools are imported only when they are needed.
"""

from typing import TYPE_CHECKING

from cropctl.core.lazy import lazy_names

if TYPE_CHECKING:
    from cropctl.labels.box import Box
    from cropctl.labels.box_csv import CsvBox, read_box_csv
    from cropctl.labels.catalog import Catalog, Category, Task
    from cropctl.labels.formats import LabelFormat, writer_for
    from cropctl.labels.matching import Matches, match_images
    from cropctl.labels.model import Annotation, Keypoint, Object
    from cropctl.labels.placer import Placed, Placer
    from cropctl.labels.reading import open_labels
    from cropctl.labels.reading.finding import find_labels
    from cropctl.labels.reading.label_set import LabelEntry, LabelSet
    from cropctl.labels.rle import Rle
    from cropctl.labels.writing.writer import LabelledSample, LabelWriter

__all__ = [
    "Annotation", "Box", "Catalog", "Category", "CsvBox", "Keypoint", "LabelEntry", "LabelFormat", "LabelSet",
    "LabelWriter", "LabelledSample", "Matches", "Object", "Placed", "Placer", "Rle", "Task", "find_labels",
    "match_images", "open_labels", "read_box_csv", "writer_for",
]  # fmt: skip

__getattr__ = lazy_names(
    __name__,
    {
        "box": "Box",
        "box_csv": "CsvBox read_box_csv",
        "catalog": "Catalog Category Task",
        "formats": "LabelFormat writer_for",
        "matching": "Matches match_images",
        "model": "Annotation Keypoint Object",
        "placer": "Placed Placer",
        "reading": "open_labels",
        "reading.finding": "find_labels",
        "reading.label_set": "LabelEntry LabelSet",
        "rle": "Rle",
        "writing.writer": "LabelledSample LabelWriter",
    },
)
