"""Reads detections. A kind of file is a module here, with `claimed` and `read`, and a name in `_READERS`."""

from collections.abc import Sequence
from typing import Protocol

from cropctl.detections.naming import none_fits
from cropctl.detections.reading import coco_results, dota_results, label_files, yolo_rows
from cropctl.detections.reading.base import DetectionInput
from cropctl.errors import PipelineError
from cropctl.labels.reading.label_set import LabelFile, LabelSet


class DetectionReader(Protocol):
    def claimed(self, files: Sequence[LabelFile]) -> list[LabelFile]:
        """Those of the files that are of this kind."""

    def read(self, source: DetectionInput, files: list[LabelFile]) -> LabelSet:
        """Gives each tile an entry, by its name. A catalog's classes are those of `source.classes`."""


# What a detector writes. Each takes its files before the next is asked, and anything else is read as labels.
_READERS: tuple[DetectionReader, ...] = (coco_results, dota_results, yolo_rows)


def read_detections(source: DetectionInput) -> LabelSet:
    """A fault of the whole set is raised. A fault in one tile's detections waits for `resolve`."""
    if not source.found.labels:
        return coco_results.read(source, [])
    files, claims = source.found.load(source.found.labels), []
    for reader in _READERS:
        if own := reader.claimed(files):
            taken = {file.name for file in own}
            files = [file for file in files if file.name not in taken]
            claims.append((reader, own))
    if len(claims) > 1:
        kinds = " and ".join(own[0].where for _, own in claims)
        raise PipelineError(f"{source.where} holds detections of several kinds, such as {kinds}", "give one")
    found = claims[0][0].read(source, claims[0][1]) if claims else label_files.read(source)
    names = [*found.unmatched, *found.entries]
    if names and not any(tile.name in found.entries for tile in source.tiles.chosen):
        raise none_fits(source.where, names[0], source.tiles)
    return found
