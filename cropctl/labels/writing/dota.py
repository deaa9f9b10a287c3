"""Writes DOTA, as one text file for each sample."""

from collections.abc import Iterable, Sequence

from cropctl.core.types import Shape, Size
from cropctl.errors import PipelineError
from cropctl.images.geo import Geo
from cropctl.labels.catalog import Catalog
from cropctl.labels.model import Annotation, Object
from cropctl.labels.text import one_word
from cropctl.labels.writing.writer import DatasetFiles, LabelWriter, Samples, decimal, four_corners_of, traits


class DotaWriter(LabelWriter):
    """DOTA's readers split a row at its spaces, so the spaces of a class name become hyphens."""

    folder = "labelTxt"

    def __init__(self, format: str, catalog: Catalog) -> None:
        super().__init__(format, catalog)
        self.words = tuple(map(one_word, catalog.names))
        names: dict[str, str] = {}
        for word, name in zip(self.words, catalog.names, strict=True):
            if names.setdefault(word, name) != name:
                raise PipelineError(
                    f"DOTA has no spaces in a class name, so `{names[word]}` and `{name}` would both be "
                    f"`{word}`",
                    "rename one, or write another format",
                )

    def sample_file(
        self, image_name: str, shape: Shape, annotation: Annotation, geo: Geo | None = None
    ) -> bytes:
        # No header lines: DOTA's own splitter writes none, and mmrotate cannot parse them
        return "".join(map(self._label_row, annotation.objects)).encode(errors="replace")

    def _label_row(self, obj: Object) -> str:
        difficulty = obj.difficulty or int(obj.is_crowd_or_ignored)  # DOTA's scoring passes over these
        return f"{self.corners_of(obj)} {self.words[obj.category]} {difficulty}\n"

    @staticmethod
    def corners_of(obj: Object) -> str:
        return " ".join(decimal(value, 6) for value in four_corners_of(obj) or obj.box.corners)

    def dataset_files(self, splits: Sequence[str | None], samples: Samples) -> DatasetFiles:
        if self.words != self.catalog.names:  # the true names, from which a reader restores the spaces
            yield (
                "classes.txt",
                ["".join(f"{' '.join(n.split())}\n" for n in self.catalog.names).encode(errors="replace")],
            )

    def as_written(self, obj: Object, size: Size) -> Object:
        return Object(obj.category, obj.box, corners=four_corners_of(obj))

    def _lost(self, obj: Object) -> Iterable[str]:
        room = {"oriented box", "difficulty", "crowd flag", *(["polygons"] if four_corners_of(obj) else [])}
        return (trait for trait in traits(obj) if trait not in room)
