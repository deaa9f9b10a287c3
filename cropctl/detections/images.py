"""Merges the detections of one image, and counts what becomes of them."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from cropctl.core.warnings import Warnings
from cropctl.detections.reading.base import DOUBLED
from cropctl.detections.tiles import StoredPlace, TiledImage
from cropctl.errors import InputError
from cropctl.labels.doubts import doubts_if_mirrored
from cropctl.labels.model import Object
from cropctl.labels.reading.label_set import OBJECTS_DROPPED, LabelEntry, LabelSet
from cropctl.merging import merge
from cropctl.merging.budget import TooManyPairs
from cropctl.merging.detections import score_of
from cropctl.merging.returning import returned
from cropctl.steps.untiles import Untile


class MergedImage(NamedTuple):
    objects: list[Object]
    counts: Counter[str]  # of detections: read, merged, written, and dropped for each reason
    warnings: Warnings


def merge_image(image: TiledImage, found: LabelSet, keys: Untile) -> MergedImage:
    """Raises an `InputError` if the detections of one of the tiles cannot be read, or overlap too much."""
    counts, warnings, seen = Counter[str](), Warnings(), []
    per_file = Counter[str]()
    for tile in image.tiles:
        if entry := found.entry(tile.name):
            objects = _read(entry, tile, keys.min_score, counts, warnings)
            per_file[entry.file.where] += len(objects)
            seen.append(returned(objects, tile.placement, image.size, found.catalog))
            counts["dropped: in padding"] += len(objects) - len(seen[-1].objects)
            for kind, count in (
                doubts_if_mirrored(objects, found.catalog).items() if tile.placement.mirrored else ()
            ):
                warnings.add(kind, tile.key, count)
    try:
        merged = merge(seen, keys.merge, keys.iou)
    except TooManyPairs as error:
        fullest = per_file.most_common(1)[0][0]
        raise InputError(f"{fullest}: on {image.name}, {error}") from None
    counts.update(merged=sum(len(tile.objects) for tile in seen) - len(merged), written=len(merged))
    return MergedImage(merged, counts, warnings)


def _read(
    entry: LabelEntry, tile: StoredPlace, min_score: float | None, counts: Counter[str], warnings: Warnings
) -> Sequence[Object]:
    annotation, own_counts, own_warnings = entry.resolve(tile.size, tile.own_geo)
    objects = annotation.objects
    doubled = own_counts.pop(f"ignored: {DOUBLED}", 0)
    counts.update(own_counts)
    counts.update({"read": doubled, "dropped: doubled": doubled})
    records = {record["kind"]: record for record in own_warnings.to_records()}
    records.pop(OBJECTS_DROPPED.name, None)  # every detector gives a few boxes with no area; a count will do
    warnings.update(Warnings.from_records(records.values()))
    if min_score is None:
        return objects
    kept = [obj for obj in objects if score_of(obj) >= min_score]
    counts["dropped: low score"] += len(objects) - len(kept)
    return kept
