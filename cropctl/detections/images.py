"""Merges the detections of one image, and counts what becomes of them."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from cropctl.detections.reading.base import DOUBLED
from cropctl.detections.tiles import StoredPlace, TiledImage
from cropctl.errors import InputError, PipelineError
from cropctl.labels.catalog import Catalog
from cropctl.labels.model import Object
from cropctl.labels.reading.label_set import LabelEntry, LabelSet
from cropctl.labels.unmovable import UNSWAPPABLE, cannot_be_mirrored, without_keypoints
from cropctl.merging import merge
from cropctl.merging.budget import TooManyPairs
from cropctl.merging.detections import score_of
from cropctl.merging.returning import returned
from cropctl.steps.untiles import Untile


class MergedImage(NamedTuple):
    objects: list[Object]
    counts: Counter[str]  # of detections: read, merged, written, and dropped for each reason


def merge_image(image: TiledImage, found: LabelSet, keys: Untile, ignores_shapes: bool) -> MergedImage:
    """Raises an `InputError` if the detections of one of the tiles cannot be read, or overlap too much."""
    counts, seen = Counter[str](), []
    per_file = Counter[str]()
    for tile in image.tiles:
        if entry := found.entry(tile.name):
            objects = _read(entry, tile, keys.min_score, counts)
            if tile.placement.mirrored:
                objects = _mirrorable(objects, found.catalog, ignores_shapes, counts)
            per_file[entry.file.where] += len(objects)
            seen.append(returned(objects, tile.placement, image.size, found.catalog))
            counts["dropped: in padding"] += len(objects) - len(seen[-1].objects)
    try:
        merged = merge(seen, keys.merge, keys.iou)
    except TooManyPairs as error:
        fullest = per_file.most_common(1)[0][0]
        raise InputError.from_error(error, prefix=f"{fullest}: on {image.name}, ") from None
    counts.update(merged=sum(len(tile.objects) for tile in seen) - len(merged), written=len(merged))
    return MergedImage(merged, counts)


def _mirrorable(
    objects: Sequence[Object], catalog: Catalog, ignores_shapes: bool, counts: Counter[str]
) -> list[Object]:
    """Returns a mirrored tile's detections, without the keypoints whose left and right are unknown."""
    results = []
    for obj in objects:
        if cannot_be_mirrored(obj, catalog):
            if not ignores_shapes:
                raise PipelineError(
                    f"the tiles are mirrored, but nothing says which keypoints of "
                    f"`{catalog.names[obj.category]}` are left and right",
                    "give the labels a `flip_idx` and "
                    "tile again, or leave the keypoints out with --ignore shapes",
                )
            counts[f"ignored: {UNSWAPPABLE}"] += sum(point.visibility > 0 for point in obj.keypoints)
            obj = without_keypoints(obj)
        results.append(obj)
    return results


def _read(
    entry: LabelEntry, tile: StoredPlace, min_score: float | None, counts: Counter[str]
) -> Sequence[Object]:
    annotation, own_counts = entry.resolve(tile.size, tile.own_geo)
    objects = annotation.objects
    doubled = own_counts.pop(f"ignored: {DOUBLED}", 0)
    counts.update(own_counts)
    counts.update({"read": doubled, "dropped: doubled": doubled})
    if min_score is None:
        return objects
    kept = [obj for obj in objects if score_of(obj) >= min_score]
    counts["dropped: low score"] += len(objects) - len(kept)
    return kept
