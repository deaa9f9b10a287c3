"""Puts a model's files in the place of the tiles that they were predicted for."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice, product

import numpy as np

from cropctl import labels
from cropctl.core import values
from cropctl.core.names import stem_of
from cropctl.core.table import Table
from cropctl.core.types import Record, Size
from cropctl.dataset.file_names import file_stem
from cropctl.dataset.formats.webdataset import escape
from cropctl.errors import InputError, PipelineError
from cropctl.images.header import ReadOptions
from cropctl.labels.formats import WRITTEN_FORMATS
from cropctl.sources.companions import ANY_TAG, CompanionFolder
from cropctl.sources.job import PredictionShape
from cropctl.sources.picture_files import PictureFile
from cropctl.sources.source import FileRef, Root, Source, StoredTile, StoredTiles
from cropctl.steps.untiles import Untile

VOTERS = 9  # so that one odd file at the start does not put the blame on all the others


def with_predictions(source: Source, folder: CompanionFolder) -> Source:
    """Replaces each tile's image by its prediction. The file's `info` stays that of the tile."""
    assert isinstance(source.content, StoredTiles)
    tiles = []
    for tile in source.content.tiles:
        image = tile.files["image"]
        found = claim_prediction(tile, folder)
        if len(found) == 1:
            prediction = found[0]._replace(info=image.info)
            tiles.append(StoredTile({"image": prediction}, tile.record, absent=False, original=image))
            continue
        tiles.append(StoredTile({"image": image}, tile.record, absent=True, original=image))
        if found:
            source = source.with_problem(folder.too_many(f"the tile {tile.record['key']}", found))
    assert isinstance(source.content, StoredTiles)
    return source._replace(content=source.content._replace(tiles=tuple(tiles)), extras={})


def claim_prediction(tile: StoredTile, folder: CompanionFolder) -> list[FileRef]:
    """Returns the files that are named for a tile. There should be one."""
    return folder.files.claim(_names_for(tile.record, tile.files["image"], folder))


def _predicted_files(sources: Table[Source]) -> Iterator[FileRef]:
    for source in sources.values():
        assert isinstance(source.content, StoredTiles)
        for tile in source.content.tiles:
            if not tile.absent:
                yield tile.files["image"]


def _names_for(tile: Record, image: FileRef, found: CompanionFolder) -> Iterator[str]:
    """The names that a tile's prediction may have. A user's script may keep the tile's folders, or not."""
    key, split = tile["key"], tile.get("split")
    names = dict.fromkeys((key, escape(key), file_stem(key), file_stem(key, flat=True)))
    if image.name and not image.slot:  # its file may have a safe name in place of the key
        names[stem_of(image.name.removeprefix(f"{split}/").partition("/")[2])] = None
    folders = ["", f"{split}/"] if split else [""]
    if found.place is None:  # inside the tiles' own output, images/ holds the tiles
        folders += [f"{folder}images/" for folder in folders]
    tags = ("", ANY_TAG) if "cuts" in tile else ("",)  # with no tile's suffix, `a.b` may be another key
    return (folder + name + tag for tag, folder, name in product(tags, folders, names))


def usual_prediction(sources: Table[Source], found: CompanionFolder, root: Root) -> PredictionShape:
    """Reads the headers of the first few predictions, and returns what most of them are like."""
    votes, faults = [], []
    for ref in islice(_predicted_files(sources), VOTERS):
        try:
            votes.append(_describe(ref, root))
        except InputError as fault:
            faults.append(fault)
    if not votes:
        raise faults[0] if faults else _none_found(next(sources.values()), found)
    tally = Counter(map(_layout, votes))
    return max(votes, key=lambda vote: tally[_layout(vote)])


def _layout(like: PredictionShape) -> PredictionShape:
    return like._replace(palette=None, example="")


def _none_found(first: Source, found: CompanionFolder) -> InputError:
    name = found.expected_name((first.record or {})["key"])
    return InputError(first.problem or f"no tile has a prediction; name each as its tile is, such as {name}")


def _describe(ref: FileRef, root: Root) -> PredictionShape:
    assert ref.info
    tile_height, tile_width, _ = ref.info.shape
    header = PictureFile(root, ref, ReadOptions(as_mask=True, stack_pages=True)).header
    if not header.info.palette:
        header = PictureFile(root, ref, ReadOptions(stack_pages=True)).header
    tile, (height, width, _) = (tile_height, tile_width), header.info.shape
    readings = {False: header.info.shape}
    if header.format == "npy" and header.info.shape[2] > 1:
        readings[True] = (*header.info.shape[1:], header.info.shape[0])
    # A reduction is tried last, since a few channels may pass for a short side.
    for factors_of in (_magnification, _reduction):
        for channels_first, (*size, channels) in readings.items():
            if factors := factors_of(size, tile):
                name = root.show(ref.name)
                return PredictionShape(
                    factors[0],
                    channels,
                    header.info.dtype.name,
                    header.info.palette,
                    name,
                    factors[1],
                    channels_first,
                )
    raise InputError(
        f"{root.show(ref.name)} is {width}x{height} but its tile is {tile_width}x{tile_height}",
        "predict at the tile's size, or at a whole multiple or fraction of it",
    )


def _magnification(size: Sequence[int], tile: Size) -> tuple[int, int] | None:
    scale = size[0] // tile[0]
    return (scale, 1) if tuple(size) == (tile[0] * scale, tile[1] * scale) else None


def _reduction(size: Sequence[int], tile: Size) -> tuple[int, int] | None:
    factor = round(max(tile) / max(size))
    return (
        (1, factor) if factor > 1 and tuple(size) == (-(-tile[0] // factor), -(-tile[1] // factor)) else None
    )


def map_catalog(join: Untile, like: PredictionShape, of_tiles: Sequence[str]) -> "labels.Catalog":
    """The classes of a map that is traced: those of its values 1, 2 and so on. 0 is the background."""
    check_is_map(join, like, "labels_to")
    format = values.named("labels_to", values.choice, join.labels_to, WRITTEN_FORMATS)
    count = like.channels - 1 if join.argmax else 1 if join.decides else None
    names = list(join.classes or (of_tiles if count in (None, len(of_tiles)) else ()))
    names = names[1:] if len(names) - 1 == count else names  # the first is the background's
    if names and count not in (None, len(names)):
        raise PipelineError(
            f"the map has {count} classes besides 0, but `classes` lists {len(names)}", "name each"
        )
    names = names or [str(value) for value in range(1, (count or 255) + 1)]
    return labels.Catalog(
        format, tuple(labels.Category(name, n) for n, name in enumerate(names, 1)), "segment"
    )


def check_is_map(join: Untile, like: PredictionShape, key: str) -> None:
    if not (join.argmax or (like.channels == 1 and (join.decides or np.dtype(like.dtype).kind != "f"))):
        raise PipelineError(
            f"`{key}` is for a map of classes, but {like.example} has {like.channels} channels of "
            f"{like.dtype}",
            "add --argmax, or for one channel --threshold",
        )
