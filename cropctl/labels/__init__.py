"""Object labels: read in one format, placed in samples, and written in the same format or another.

    find_labels -> open_labels -> LabelSet.entry -> LabelEntry.resolve -> Placer.place -> LabelWriter

The modules here hold the model and its geometry, and `formats/` reads and writes label files. A detection is
a label with a score; `merge/` joins the detections of an image's tiles.

The names below load on first use, so that a job without labels imports no reader. shapely and pycocotools
are imported only for polygons and masks.
"""

from typing import TYPE_CHECKING

from cropctl.core.lazy import lazy_names

if TYPE_CHECKING:
    from cropctl.labels.box import Box
    from cropctl.labels.catalog import Catalog, Category, Task
    from cropctl.labels.csv_rows import CsvBox, read_box_csv
    from cropctl.labels.formats import LabelFormat, writer_for
    from cropctl.labels.formats.label_files import find_labels
    from cropctl.labels.formats.label_set import LabelEntry, LabelSet
    from cropctl.labels.formats.label_writer import LabelledSample, LabelWriter
    from cropctl.labels.formats.matching import Matches, match_images
    from cropctl.labels.formats.recognition import open_labels
    from cropctl.labels.model import Annotation, Keypoint, Object
    from cropctl.labels.placer import Placed, Placer
    from cropctl.labels.rle import Rle

__all__ = [
    "Annotation", "Box", "Catalog", "Category", "CsvBox", "Keypoint", "LabelEntry", "LabelFormat", "LabelSet",
    "LabelWriter", "LabelledSample", "Matches", "Object", "Placed", "Placer", "Rle", "Task", "find_labels",
    "match_images", "open_labels", "read_box_csv", "writer_for",
]  # fmt: skip

__getattr__ = lazy_names(
    __name__,
    {
        "box": "Box",
        "catalog": "Catalog Category Task",
        "csv_rows": "CsvBox read_box_csv",
        "formats": "LabelFormat writer_for",
        "formats.label_files": "find_labels",
        "formats.label_set": "LabelEntry LabelSet",
        "formats.label_writer": "LabelledSample LabelWriter",
        "formats.matching": "Matches match_images",
        "formats.recognition": "open_labels",
        "model": "Annotation Keypoint Object",
        "placer": "Placed Placer",
        "rle": "Rle",
    },
)
