"""Stops a merge whose result would be scored wrongly."""

from collections import Counter
from collections.abc import Collection

from cropctl.detections.tiles import TileSet
from cropctl.errors import PipelineError
from cropctl.labels.misplaced import FEWEST_OUTSIDE, FRACTIONAL, MOSTLY_OUTSIDE
from cropctl.steps.untiles import Untile

# Two equal rows may be chance. A detector that has run twice doubles half of all rows.
_MOST_DOUBLED = 0.2
_FEWEST_DOUBLED = 3


def check_none_is_thinned(tiles: TileSet, keys: Untile) -> None:
    """No detector has seen the tiles that `keep_empty` left out, so false alarms there would go uncounted."""
    thinned = [image.name for image in tiles.images.values() if image.thinned]
    if not thinned or keys.missing == "fill":
        return
    whole_splits = [split for split in tiles.manifest["splits"] if split != "train"]
    way_out = "tile without `keep_empty`"
    if whole_splits:
        way_out = f"merge a whole split with --split {whole_splits[0]}"
    raise PipelineError(
        f"`keep_empty` has left tiles of {thinned[0]} out of {tiles.where}, so false alarms there would not "
        "be counted",
        f"{way_out}, or accept that with --missing fill",
    )


def check_few_are_doubled(counts: Counter[str], path: str, keys: Untile) -> None:
    """Rows of an earlier run may be of another model, and only those that are equal can be told apart."""
    doubled = counts["dropped: doubled"]
    if keys.merge == "seams" and doubled >= _FEWEST_DOUBLED and doubled > _MOST_DOUBLED * counts["read"]:
        raise PipelineError(
            f"{doubled:,} of the {counts['read']:,} detections in {path} come twice, as when a detector has "
            "appended to the files of an earlier run",
            "predict into an empty folder, or keep the best of each pile with --merge nms",
        )


def check_most_lie_on_tiles(counts: Counter[str], path: str) -> None:
    """Detections in other units than a tile's pixels would be merged in the wrong places, or lost."""
    if 2 * counts[FRACTIONAL] > counts["read"]:
        raise PipelineError(
            f"the boxes in {path} look like fractions of their tiles, but this format counts pixels",
            "multiply them by the tile's width and height, or go on without them with --ignore shapes",
        )
    if 2 * counts[MOSTLY_OUTSIDE] > counts["read"] and counts[MOSTLY_OUTSIDE] >= FEWEST_OUTSIDE:
        raise PipelineError(
            f"most detections in {path} lie mostly outside their tiles",
            "give them in each tile's own pixels "
            "and by the format's convention, or keep only what fits with --ignore shapes",
        )


def check_splits_share_no_id(tiles: TileSet, detected: Collection[str]) -> None:
    """Each split's COCO file may number its images from 1. `detected` names the tiles with detections."""
    split_by_id: dict[object, str | None] = {}
    for tile in tiles.chosen:
        if tile.source_id is None or split_by_id.setdefault(tile.source_id, tile.split) == tile.split:
            continue
        splits = Counter(tiles.by_name[name].split for name in detected)
        likeliest = max(splits, key=splits.__getitem__, default=tile.split)
        raise PipelineError(
            f"the splits {split_by_id[tile.source_id]} and {tile.split} of {tiles.where} both have an image "
            f"with the id {tile.source_id}, so one file of results cannot be scored against them",
            f"merge one at a time, as with --split {likeliest}",
        )
