"""Puts a model's files in the place of the tiles that they were predicted for."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from cropctl.core import values
from cropctl.core.names import stem_of
from cropctl.core.table import Table
from cropctl.core.types import Size, is_volume, shown_size
from cropctl.dataset.file_names import file_stem
from cropctl.dataset.formats.webdataset import escape
from cropctl.errors import InputError, PipelineError
from cropctl.images.header import ReadOptions
from cropctl.images.names import InputLayout
from cropctl.labels.formats import WRITTEN_FORMATS
from cropctl.sources.classes import catalog_of_mask_values
from cropctl.sources.companions import ANY_TAG, CompanionFolder
from cropctl.sources.job import PredictionShape
from cropctl.sources.picture_files import PictureFile
from cropctl.sources.source import FileRef, Root, Source, StoredTile, StoredTiles
from cropctl.steps.untiles import Untile

if TYPE_CHECKING:
    from cropctl.labels.catalog import Catalog

_VOTERS = 9  # so that one odd file at the start does not put the blame on all the others
_MOST_UNNAMED_CLASSES = 255


# --- Each tile's file ---


def with_predictions(source: Source, folder: CompanionFolder) -> Source:
    """Replaces each tile's image by its prediction. The file's `info` stays that of the tile."""
    content = source.content
    assert isinstance(content, StoredTiles)
    tiles = []
    for tile in content.tiles:
        image = tile.files["image"]
        files = claim_prediction(tile, folder)
        if len(files) == 1:
            prediction = files[0]._replace(info=image.info)
            tiles.append(StoredTile({"image": prediction}, tile.record, absent=False, original=image))
        else:
            tiles.append(StoredTile({"image": image}, tile.record, absent=True, original=image))
        if len(files) > 1:
            source = source.with_problem(folder.too_many(f"the tile {tile.record['key']}", files))
    return source._replace(content=content._replace(tiles=tuple(tiles)), extras={})


def claim_prediction(tile: StoredTile, folder: CompanionFolder) -> list[FileRef]:
    """Returns the files that are named for a tile. There should be one."""
    return folder.files.claim(_names_for(tile, folder))


def stems_of(tile: StoredTile) -> list[str]:
    """Returns the ways in which the output formats spell a tile's key."""
    key = tile.record["key"]
    split = tile.record.get("split")
    stems = [key, escape(key), file_stem(key), file_stem(key, flat=True)]
    image = tile.files["image"]
    if image.name and not image.slot:  # its file may have a safe name in place of the key
        _, _, below_images = image.name.removeprefix(f"{split}/").partition("/")
        stems.append(stem_of(below_images))
    return list(dict.fromkeys(stems))


def _names_for(tile: StoredTile, predictions: CompanionFolder) -> Iterator[str]:
    """Yields the names that a tile's prediction may have. A script may keep the tile's folders, or not."""
    stems = stems_of(tile)
    split = tile.record.get("split")
    folders = [""]
    if split:
        folders.append(f"{split}/")
    if predictions.place is None:  # inside the tiles' own output, images/ holds the tiles
        folders += [f"{folder}images/" for folder in folders]
    tags = [""]
    if "cuts" in tile.record:  # with no tile's suffix, `a.b` may be another key
        tags.append(ANY_TAG)

    for tag in tags:
        for folder in folders:
            for stem in stems:
                yield folder + stem + tag


# --- The shape that they all must have ---


def usual_prediction(sources: Table[Source], folder: CompanionFolder, root: Root) -> PredictionShape:
    """Reads the headers of the first few predictions, and returns what most of them are like."""
    shapes = []
    errors = []
    for ref in islice(_predicted_files(sources), _VOTERS):
        try:
            shapes.append(_shape_of(ref, root))
        except InputError as error:
            errors.append(error)
    if shapes:
        votes = Counter(map(_layout_only, shapes))
        return max(shapes, key=lambda shape: votes[_layout_only(shape)])
    if errors:
        raise errors[0]
    raise _no_prediction(next(sources.values()), folder)


def _predicted_files(sources: Table[Source]) -> Iterator[FileRef]:
    for source in sources.values():
        assert isinstance(source.content, StoredTiles)
        for tile in source.content.tiles:
            if not tile.absent:
                yield tile.files["image"]


def _layout_only(shape: PredictionShape) -> PredictionShape:
    return shape._replace(palette=None, example="")


def _no_prediction(first: Source, folder: CompanionFolder) -> InputError:
    if first.problem:
        return InputError(first.problem)
    assert first.record
    name = folder.expected_name(first.record["key"])
    return InputError("no tile has a prediction", f"name each as its tile is, such as {name}")


def _shape_of(ref: FileRef, root: Root) -> PredictionShape:
    """Reads one prediction's header. Raises an `InputError` if its size does not fit that of its tile."""
    assert ref.info
    tile_size = ref.info.shape[:-1]
    options = ReadOptions(stack_pages=True)
    channels_first: InputLayout = "chw"
    if is_volume(ref.info.shape):
        options = ReadOptions(as_volume=True, layout="dhwc")
        channels_first = "cdhw"
    header = PictureFile(root, ref, options._replace(as_mask=True)).header
    if not header.info.palette:
        header = PictureFile(root, ref, options).header
    info = header.info
    channels = info.shape[-1]
    shown = root.show(ref.name)

    # The ways to read the file's axes, each with the size that the prediction then has
    as_stored = PredictionShape(
        1, channels, info.dtype.name, info.palette, shown, layout=options.layout or "hwc"
    )
    readings = []
    if len(info.shape) == len(ref.info.shape):
        readings.append((as_stored, info.shape[:-1]))
        if header.format == "npy" and channels > 1:
            readings.append(
                (as_stored._replace(channels=info.shape[0], layout=channels_first), info.shape[1:])
            )

    for shape, size in readings:
        if scale := _magnification(size, tile_size):
            return shape._replace(scale=scale)
    # A reduction is tried last, since a few channels may pass for a short side.
    for shape, size in readings:
        if reduction := _reduction(size, tile_size):
            return shape._replace(reduction=reduction)
    raise InputError(
        f"{shown} is {shown_size(info.shape[:-1])} but its tile is {shown_size(tile_size)}",
        "predict at the tile's size, or at a whole multiple or fraction of it",
    )


def _magnification(size: Size, tile_size: Size) -> int | None:
    """Returns the whole number by which the tile was enlarged to this size, if there is one."""
    scale = size[0] // tile_size[0]
    return scale if size == tuple(side * scale for side in tile_size) else None


def _reduction(size: Size, tile_size: Size) -> int | None:
    """Returns the whole number by which the tile was reduced to this size, rounding up, if there is one."""
    factor = round(max(tile_size) / max(size))
    if factor > 1 and size == tuple(math.ceil(side / factor) for side in tile_size):
        return factor
    return None


# --- Predictions that are maps of classes ---


def map_catalog(join: Untile, shape: PredictionShape, classes_of_tiles: Sequence[str]) -> "Catalog":
    """Returns the classes of a map that is traced: those of its values 1, 2 and so on. 0 is background."""
    format = values.named("labels_to", values.choice, join.labels_to, WRITTEN_FORMATS)
    if join.instances:
        only_class = classes_of_tiles if len(classes_of_tiles) == 1 else ("object",)
        return catalog_of_mask_values(format, join.classes or only_class)
    check_is_map(join, shape, "labels_to")
    class_count = _count_classes(join, shape)

    names: Sequence[str] = ()
    if join.classes:
        names = _listed_classes(join.classes, class_count)
    elif class_count in (None, len(classes_of_tiles)):
        names = classes_of_tiles
    if not names:
        names = [str(value) for value in range(1, (class_count or _MOST_UNNAMED_CLASSES) + 1)]
    return catalog_of_mask_values(format, names)


def _count_classes(join: Untile, shape: PredictionShape) -> int | None:
    """Counts the map's classes besides 0. Returns None if the predictions hold ids, which may be any."""
    if join.argmax:
        return shape.channels - 1
    if join.decides:
        return 1
    return None


def _listed_classes(names: Sequence[str], class_count: int | None) -> Sequence[str]:
    if class_count in (None, len(names)):
        return names
    if class_count == len(names) - 1:  # the first is the background's
        return names[1:]
    raise PipelineError(
        f"the map has {class_count} classes besides 0, but `classes` lists {len(names)}", "name each"
    )


def check_is_map(join: Untile, shape: PredictionShape, key: str) -> None:
    """Refuses the step's `key` unless joining the predictions gives a map of classes."""
    if join.argmax:
        return
    holds_ids = np.dtype(shape.dtype).kind != "f"
    if shape.channels == 1 and (join.decides or holds_ids):
        return
    raise PipelineError(
        f"`{key}` is for a map of classes, but {shape.example} has {shape.channels} channels of "
        f"{shape.dtype}",
        "add --argmax, or for one channel --threshold",
    )
