"""Puts a model's files in the place of the tiles that they were predicted for."""

from collections import Counter
from collections.abc import Iterable
from itertools import islice

from cropctl.errors import InputError
from cropctl.job.context import Predictions, Root
from cropctl.job.inputs.companions import Companions
from cropctl.job.sources import Part, Ref, Source
from cropctl.job.work.pictures import PictureFile
from cropctl.shards.files import file_stem
from cropctl.shards.webdataset import escape

VOTERS = 9  # so that one odd file at the start does not put the blame on all the others


def with_predictions(source: Source, found: Companions) -> Source:
    """Each part's image becomes its prediction, whose `expected` is still the tile's."""
    parts = []
    for part in source.parts:
        assert part.record
        key, tile = part.record["key"], part.refs["image"]
        ref = found.find(f"the tile {key}", key, escape(key), file_stem(key))
        image = ref._replace(expected=tile.expected) if ref else tile
        parts.append(Part({"image": image}, part.record, absent=not ref))
    return source._replace(parts=tuple(parts))


def usual_prediction(sources: Iterable[Source], root: Root) -> Predictions | None:
    """What most of the first few are like. None if no tile has a prediction."""
    refs = (part.refs["image"] for source in sources for part in source.parts if not part.absent)
    votes, faults = [], []
    for ref in islice((ref for ref in refs if ref.root == "predictions"), VOTERS):
        try:
            votes.append(_describe(ref, root))
        except InputError as fault:
            faults.append(fault)
    if faults and not votes:
        raise faults[0]
    tally = Counter(vote[:3] for vote in votes)
    return max(votes, key=lambda vote: tally[vote[:3]], default=None)


def _describe(ref: Ref, root: Root) -> Predictions:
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
