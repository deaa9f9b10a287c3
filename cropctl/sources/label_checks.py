"""Judges a set of labels as a whole, so that a fault of the set stops the job and a few strays do not."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice

from cropctl.core.table import Table
from cropctl.errors import InputError, PipelineError
from cropctl.labels.formats.drawn_shapes import ShapeSurvey
from cropctl.labels.formats.label_set import LabelSet
from cropctl.labels.model import Wanted
from cropctl.labels.repair import FRACTIONAL, MOSTLY_OUTSIDE, fault_of_most
from cropctl.sources.scenes import read_scenes
from cropctl.sources.search import Search
from cropctl.sources.source import Source

_MOST_SURVEYED = 9  # images
_ENOUGH_BYTES = 1 << 20  # of sound labels: a slide's may take a minute to parse
_FEW_STRAYS = 2


def check_shapes(search: Search, shapes: ShapeSurvey) -> None:
    """Counts the shapes that become no object. Stops if most have no area, or if any is unknown."""
    search.findings.leave_out("points and lines", shapes.without_area)
    search.findings.leave_out("shapes that cannot be read", shapes.unread)
    if search.config.input.ignores("shapes"):
        return
    if shapes.unread:
        raise PipelineError(
            f"{shapes.first_unread}, which cropctl cannot read",
            "draw such shapes as boxes or polygons, or go on without them with --ignore shapes",
        )
    if shapes.without_area > shapes.with_area:
        raise PipelineError(
            f"{shapes.without_area:,} of the {shapes.without_area + shapes.with_area:,} shapes are points or "
            f"lines, which have no area, as in {shapes.first_without_area}",
            "turn them into polygons, or go on without them with --ignore shapes",
        )


def check_names_fit(labels: LabelSet, images: list[str], where: str) -> None:
    """Stops if many labels have no image while many images have no labels: their names have come apart."""
    without_labels = [image for image in images if image not in labels.entries]
    if min(len(labels.strays), len(without_labels)) > max(_FEW_STRAYS, len(images) / 4):
        raise PipelineError(
            f"{where}: {len(labels.strays):,} sets of labels fit no image, such as {labels.strays[0]}, while "
            f"{len(without_labels):,} images have none, such as {without_labels[0]}",
            "correct their names, "
            "keep those images with --set input.labels.unlabelled=background, or leave them out with "
            "--set input.labels.unlabelled=drop",
        )


def check_objects_fit(
    search: Search, sources: Table[Source], labels: LabelSet, wanted: Wanted, where: str
) -> None:
    """Reads a few images' labels from all over the set, and stops if most do not lie on their images."""
    if search.config.input.ignores("shapes"):
        return
    if fault := fault_of_most(_surveyed(search, sources, labels, wanted)):
        raise PipelineError(f"{where}: {fault}, or keep only what fits with --ignore shapes")


def _surveyed(
    search: Search, sources: Table[Source], labels: LabelSet, wanted: Wanted
) -> Iterator[tuple[str, Counter[str]]]:
    step = max(len(labels.entries) // _MOST_SURVEYED, 1)
    images = list(islice(sorted(labels.entries), 0, step * _MOST_SURVEYED, step))
    sound_bytes = 0
    for image, scene in zip(images, read_scenes(search, sources, images), strict=True):
        entry, size = labels.entries[image], scene.size
        if scene.fault or not all(size):
            continue
        if scene.is_transposed and search.config.input.exif != "ignore":
            size = size[1], size[0]
        try:
            counts = entry.resolve(size, scene.geo, wanted).counts
        except InputError:
            continue  # it fails by itself, when its turn comes
        yield image, counts
        if not (counts[FRACTIONAL] or counts[MOSTLY_OUTSIDE]):
            sound_bytes += len(entry.file.data)
            if sound_bytes > _ENOUGH_BYTES:
                return
