"""Puts a model's files in the place of the tiles that they were predicted for."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice, product

from cropctl.core.table import Table
from cropctl.core.types import Record
from cropctl.dataset.formats.files import file_stem
from cropctl.dataset.formats.webdataset import escape
from cropctl.errors import InputError
from cropctl.sources.companions import ANY_TAG, CompanionFolder
from cropctl.sources.job import PredictionShape
from cropctl.sources.pictures import open_picture
from cropctl.sources.source import FileRef, Root, Source, StoredTile

VOTERS = 9  # so that one odd file at the start does not put the blame on all the others


def with_predictions(source: Source, found: CompanionFolder) -> Source:
    """Replaces each tile's image by its prediction. The file's `expected` shape stays that of the tile."""
    tiles, problem = [], None
    for files, record, _ in source.tiles:
        try:
            ref = found.claim(f"the tile {record['key']}", _names_for(record, found))
        except InputError as error:
            ref, problem = None, problem or str(error)
        image = ref._replace(expected=files["image"].expected) if ref else files["image"]
        tiles.append(StoredTile({"image": image}, record, absent=not ref))
    return source._replace(tiles=tuple(tiles), extras={}, problem=problem)


def _names_for(tile: Record, found: CompanionFolder) -> Iterator[str]:
    """The names that a tile's prediction may have. A user's script may keep the tile's folders, or not."""
    key, split = tile["key"], tile.get("split")
    names = dict.fromkeys((key, escape(key), file_stem(key), file_stem(key, flat=True)))
    folders = ["", f"{split}/"] if split else [""]
    if found.place is None:  # inside the tiles' own output, images/ holds the tiles
        folders += [f"{folder}images/" for folder in folders]
    tags = ("", ANY_TAG) if "cuts" in tile else ("",)  # with no tile's suffix, `a.b` may be another key
    return (folder + name + tag for tag, folder, name in product(tags, folders, names))


def usual_prediction(sources: Table[Source], found: CompanionFolder, root: Root) -> PredictionShape:
    """Reads the headers of the first few predictions, and returns what most of them are like."""
    refs = (tile.files["image"] for source in sources.values() for tile in source.tiles if not tile.absent)
    votes, faults = [], []
    for ref in islice(refs, VOTERS):
        try:
            votes.append(_describe(ref, root))
        except InputError as fault:
            faults.append(fault)
    if not votes:
        raise faults[0] if faults else _none_found(next(sources.values()), found)
    tally = Counter(vote[:3] for vote in votes)
    return max(votes, key=lambda vote: tally[vote[:3]])


def _none_found(first: Source, found: CompanionFolder) -> InputError:
    name = found.expected_name(first.tiles[0].record["key"])
    return InputError(first.problem or f"no tile has a prediction; name each as its tile is, such as {name}")


def _describe(ref: FileRef, root: Root) -> PredictionShape:
    assert ref.expected
    (tile_height, tile_width, _), _ = ref.expected
    header = open_picture(root, ref, as_mask=True, stack_pages=True).header
    if not header.palette:
        header = open_picture(root, ref, stack_pages=True).header
    height, width, channels = header.shape
    scale = height // tile_height
    if (height, width) != (tile_height * scale, tile_width * scale):
        way_out = "predict at the tile's size, or at a whole multiple of it"
        if header.format == "npy" and width % tile_height == channels % tile_width == 0:
            way_out = "it looks like (C, H, W), so save it as (H, W, C)"
        raise InputError(
            f"{root.show(ref.name)} is {width}x{height} but its tile is {tile_width}x{tile_height}; {way_out}"
        )
    return PredictionShape(scale, channels, header.dtype.name, header.palette, root.show(ref.name))
