"""The base class of the label writers, and what several of them need."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import ClassVar, NamedTuple

from cropctl.core.types import DatasetFiles, Shape, Size
from cropctl.images.geo import Geo
from cropctl.labels.box import Ring, points_of
from cropctl.labels.catalog import Catalog
from cropctl.labels.formats import LABEL_FORMATS
from cropctl.labels.model import Annotation, Object


class LabelledSample(NamedTuple):
    """What a writer needs to know of one sample."""

    image_name: str  # relative to its split's `images/`
    shape: Shape
    annotation: Annotation


Samples = Callable[[str | None], Iterable[LabelledSample]]  # gives the samples of a split


class LabelWriter(ABC):
    """Turns samples' labels into the files of one format.

    A writer keeps no state, so threads may share it and the same labels always give the same bytes.
    """

    folder: ClassVar[str | None] = None  # where each sample's file goes, beside `images/`
    marks_ignored: ClassVar[bool] = True  # whether the format can tell a trainer to pass over an object
    holds_outlines: ClassVar[bool] = False

    def __init__(self, format: str, catalog: Catalog) -> None:
        self.catalog = catalog
        self.suffix = LABEL_FORMATS[format].suffix

    def sample_file_name(self, stem: str) -> str:
        """Returns the path, in its split's folder, of the label file of `images/STEM`."""
        return f"{self.folder}/{stem}{self.suffix}"

    def sample_file(
        self, image_name: str, shape: Shape, annotation: Annotation, geo: Geo | None = None
    ) -> bytes | None:
        """Returns the content of one sample's label file, or None if the format has no such files.

        `geo` is the sample's own georeference.
        """
        return None

    def dataset_files(self, splits: Sequence[str | None], samples: Samples) -> DatasetFiles:
        """Yields the name and content of each file that covers many samples, such as `data.yaml`.

        `samples(split)` may be called several times.
        """
        return iter(())

    def results_files(self, samples: Samples) -> DatasetFiles:
        """Yields the files that scorers read. Only a merge of detections writes these."""
        return iter(())

    def choices(self, splits: Sequence[str | None]) -> list[str]:
        """Returns what the summary must say of the `dataset_files` for these splits."""
        return []

    def as_written(self, obj: Object, size: Size) -> Object:
        """Returns the object with the shape that the files give it in a sample of `size`, for previews."""
        return obj

    def no_room(self, annotation: Annotation) -> Counter[str]:
        """Counts what the format cannot hold of one sample's labels, by the objects that lose it."""
        lost = Counter(trait for obj in annotation.objects for trait in self._lost_traits(obj))
        if not self._holds_image_fields(annotation):
            lost["image fields"] = 1
        return lost

    def writes_boxes_as_outlines(self, objects: Sequence[Object]) -> bool:
        """True if some of the objects have only a box, which must stand in for the outline of the others."""
        task = self.catalog.yolo_task
        is_fitted = task == "obb" and self.catalog.task != "obb"  # among oriented boxes, one may be upright
        if not self.holds_outlines or not (task == "segment" or is_fitted):
            return False
        return any(not (obj.rings or obj.rle) for obj in objects)

    def no_room_in_catalog(self) -> list[str]:
        """Lists what the format cannot hold of the set as a whole, such as its licences."""
        lost = [f"`{key}`" for key, value in self.catalog.extra.items() if value]
        if any(category.extra for category in self.catalog.categories):
            lost.append("category fields")
        return lost

    @abstractmethod
    def _lost_traits(self, obj: Object) -> Iterable[str]:
        """Returns those of the object's `traits` that the format cannot hold."""

    def _holds_image_fields(self, annotation: Annotation) -> bool:
        return not annotation.extra


def traits(obj: Object) -> list[str]:
    """Lists what an object has besides its class and box, in the report's words."""
    present = []
    if obj.polygons:
        present.append("polygons")
    if obj.corners and set(points_of(obj.corners)) != set(points_of(obj.box.corners)):
        present.append("oriented box")
    if obj.rle:
        present.append("mask")
    if any(point.visibility for point in obj.keypoints):
        present.append("keypoints")
    if obj.crowd:
        present.append("crowd flag")
    if obj.difficulty:
        present.append("difficulty")
    if obj.extra:
        present.append("extra fields")
    return present


def traits_except(obj: Object, held: set[str]) -> list[str]:
    return [trait for trait in traits(obj) if trait not in held]


def four_corners_of(obj: Object) -> Ring:
    """Returns the object's outline if that has exactly four points, or else nothing."""
    if len(obj.rings) == 1 and len(obj.rings[0]) == 8:
        return obj.rings[0]
    return ()


def decimal(value: float, places: int) -> str:
    """Formats a number without an exponent or trailing zeros, which not every reader accepts."""
    return f"{value + 0.0:.{places}f}".rstrip("0").rstrip(".")
