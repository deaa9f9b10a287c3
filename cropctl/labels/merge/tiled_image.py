"""Merges the detections of one stored image, and counts what becomes of them."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from cropctl.errors import InputError, PipelineError
from cropctl.labels.catalog import Catalog
from cropctl.labels.formats.detection_input import DOUBLED
from cropctl.labels.formats.label_set import LabelEntry, LabelSet
from cropctl.labels.formats.tile_set import PlacedTile, TiledImage
from cropctl.labels.merge import merge_tiles
from cropctl.labels.merge.detections import TooManyPairs, to_image_pixels
from cropctl.labels.model import Object, score_of
from cropctl.labels.placer import UNSWAPPABLE, cannot_be_mirrored, without_keypoints
from cropctl.steps.untiles import Untile

DROPPED_AS_DOUBLED = "dropped: doubled"


class MergedImage(NamedTuple):
    objects: list[Object]
    counts: Counter[str]  # of detections: read, merged, written, and dropped for each reason


def merge_image(image: TiledImage, detections: LabelSet, step: Untile, ignores_shapes: bool) -> MergedImage:
    """Merges one image. Raises an `InputError` if a tile's detections cannot be read, or overlap too much."""
    counts = Counter[str]()
    counts_by_file = Counter[str]()
    tiles = []
    for tile in image.tiles:
        entry = detections.entry(tile.name)
        if not entry:
            continue
        objects = _read(entry, tile, step.min_score, counts)
        if tile.placement.mirrored:
            objects = _mirrorable(objects, detections.catalog, ignores_shapes, counts)
        counts_by_file[entry.file.where] += len(objects)
        moved = to_image_pixels(objects, tile.placement, image.size, detections.catalog)
        counts["dropped: in padding"] += len(objects) - len(moved.objects)
        tiles.append(moved)
    try:
        merged = merge_tiles(tiles, step.merge, step.iou)
    except TooManyPairs as error:
        fullest_file, _ = counts_by_file.most_common(1)[0]
        raise InputError.from_error(error, prefix=f"{fullest_file}: on {image.name}, ") from None
    counts["merged"] = sum(len(tile.objects) for tile in tiles) - len(merged)
    counts["written"] = len(merged)
    return MergedImage(merged, counts)


def _read(
    entry: LabelEntry, tile: PlacedTile, min_score: float | None, counts: Counter[str]
) -> Sequence[Object]:
    annotation, tile_counts = entry.resolve(tile.size, tile.geo)
    doubled = tile_counts.pop(f"ignored: {DOUBLED}", 0)
    counts.update(tile_counts)
    counts["read"] += doubled
    counts[DROPPED_AS_DOUBLED] += doubled
    if min_score is None:
        return annotation.objects
    kept = [obj for obj in annotation.objects if score_of(obj) >= min_score]
    counts["dropped: low score"] += len(annotation.objects) - len(kept)
    return kept


def _mirrorable(
    objects: Sequence[Object], catalog: Catalog, ignores_shapes: bool, counts: Counter[str]
) -> list[Object]:
    """Returns a mirrored tile's detections, without the keypoints whose left and right are unknown."""
    mirrorable = []
    for obj in objects:
        if cannot_be_mirrored(obj, catalog):
            if not ignores_shapes:
                raise PipelineError(
                    "the tiles are mirrored, but nothing says which keypoints of "
                    f"`{catalog.names[obj.category]}` are left and right",
                    "give the labels a `flip_idx` and tile again, or leave the keypoints out with "
                    "--ignore shapes",
                )
            counts[f"ignored: {UNSWAPPABLE}"] += obj.labelled_keypoint_count
            obj = without_keypoints(obj)
        mirrorable.append(obj)
    return mirrorable
