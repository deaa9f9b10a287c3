"""Puts a model's files in the place of the tiles that they were predicted for."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice, product

from cropctl.core.table import Table
from cropctl.core.types import Record
from cropctl.dataset.formats.files import file_stem
from cropctl.dataset.formats.webdataset import escape
from cropctl.errors import InputError
from cropctl.sources.companions import ANY_TAG, Companions
from cropctl.sources.job import Predictions, Root
from cropctl.sources.pictures import PictureFile
from cropctl.sources.source import FileRef, Part, Source

VOTERS = 9  # so that one odd file at the start does not put the blame on all the others


def with_predictions(source: Source, found: Companions) -> Source:
    """Each part's image becomes its prediction, whose `expected` is still the tile's."""
    parts, problem = [], None
    for part in source.parts:
        assert part.record
        tile = part.refs["image"]
        try:
            ref = found.find(f"the tile {part.record['key']}", _names_for(part.record, found))
        except InputError as error:
            ref, problem = None, problem or str(error)
        image = ref._replace(expected=tile.expected) if ref else tile
        parts.append(Part({"image": image}, part.record, absent=not ref))
    return source._replace(parts=tuple(parts), extras={}, problem=problem)


def _names_for(tile: Record, found: Companions) -> Iterator[str]:
    """A loop over the tiles may have kept any of the names and folders under which it met them."""
    key, split = tile["key"], tile.get("split")
    names = dict.fromkeys((key, escape(key), file_stem(key)))
    folders = ["", f"{split}/"] if split else [""]
    if found.place is None:  # inside the tiles' own output, images/ holds the tiles
        folders += [f"{folder}images/" for folder in folders]
    tags = ("", ANY_TAG) if "cuts" in tile else ("",)  # with no tile's suffix, `a.b` may be another key
    return (folder + name + tag for tag, folder, name in product(tags, folders, names))


def usual_prediction(sources: Table[Source], found: Companions, root: Root) -> Predictions:
    """What most of the first few are like."""
    refs = (part.refs["image"] for source in sources.values() for part in source.parts if not part.absent)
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


def _none_found(first: Source, found: Companions) -> InputError:
    name = found.expected_name((first.parts[0].record or {})["key"])
    return InputError(first.problem or f"no tile has a prediction; name each as its tile is, such as {name}")


def _describe(ref: FileRef, root: Root) -> Predictions:
    assert ref.expected
    (tile_height, tile_width, _), _ = ref.expected
    header = PictureFile(root, ref, as_mask=True).header
    if not header.palette:
        header = PictureFile(root, ref, as_mask=False).header
    height, width, channels = header.shape
    scale = height // tile_height
    if (height, width) != (tile_height * scale, tile_width * scale):
        way_out = "predict at the tile's size, or at a whole multiple of it"
        if header.format == "npy" and width % tile_height == channels % tile_width == 0:
            way_out = "it looks like (C, H, W), so save it as (H, W, C)"
        raise InputError(
            f"{root.show(ref.name)} is {width}x{height} but its tile is {tile_width}x{tile_height}; {way_out}"
        )
    return Predictions(scale, channels, header.dtype.name, header.palette, root.show(ref.name))
