"""The stored tiles that `untile` joins: which belong together, and which are missing."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby

from cropctl.config.keys import Config
from cropctl.core.progress import Advance
from cropctl.core.table import Table
from cropctl.core.types import Record
from cropctl.errors import InputError, PipelineError, suggest
from cropctl.sources.companions import Companions
from cropctl.sources.providers.stored import StoredOutput
from cropctl.sources.source import Source
from cropctl.steps.base import Join

_OR_FILL = "or add `--missing fill` to leave a gap"


def joined_sources(stored: StoredOutput, config: Config, step: Join, advance: Advance) -> Iterator[Source]:
    """One source for all the tiles of each image."""
    if step.split is not None and step.split not in stored.splits:
        way_out = suggest(step.split, stored.splits) if stored.splits else "it has none, so leave `split` out"
        raise PipelineError(f"{stored.where} has no split `{step.split}`; {way_out}")
    tiles: Table[tuple[str, Source]] = Table()
    for tile in stored.samples(advance):
        if step.split in (None, tile.split):
            cuts = _undone(tile.parts[0].record, step)
            if not (cuts or step.source_frame or step.predictions):
                raise PipelineError(
                    f"{stored.where} holds no tiles to reassemble; to undo its crops and resizes, "
                    "add --source-frame"
                )
            key = cuts[0]["key"] if cuts else tile.key
            tiles[f"{key}\0{tile.key}"] = key, tile
    # Whole images lie side by side, but those that are cut again must not leak out of their splits.
    keeps_split = any(later.multiplies for later in config.steps)
    for key, group in groupby(tiles.values(), lambda item: item[0]):
        first, *others = (tile for _, tile in group)
        parts = (*first.parts, *(tile.parts[0] for tile in others))
        yield first._replace(key=key, name=key, parts=parts, split=first.split if keeps_split else None)


def check_none_is_missing(source: Source, step: Join, predictions: Companions | None) -> None:
    if absent := [part.record or {} for part in source.parts if part.absent]:
        key = absent[0]["key"]
        more = f", like {len(absent) - 1:,} more of its image" if absent[1:] else ""
        if predictions and "dropped" not in absent[0]:
            name = predictions.expected_name(key)
            raise InputError(f"the tile {key} has no prediction {name}{more}; add it, {_OR_FILL}")
        way_out = "choose another --split" if "split" in absent[0] else "tile without it"
        raise InputError(f"the tile {key} was thinned by `keep_empty`{more}; {way_out}, {_OR_FILL}")
    if lost := _lost_tiles(source, step):
        raise InputError(
            f"{source.origin} lacks {lost:,} of its tiles, which an earlier run thinned or failed on; "
            f"tile it again, {_OR_FILL}"
        )


def _undone(record: Record | None, step: Join) -> list[Record]:
    """The cuts that `step` undoes, outermost first."""
    cuts: list[Record] = (record or {}).get("cuts", [])
    return cuts[-1:] if step.last_phases_only else cuts


def _lost_tiles(source: Source, step: Join) -> int:
    """How many tiles, of any cut, the receipts do not know of."""
    seen: dict[tuple[str, int], set[str]] = defaultdict(set)
    for part in source.parts:
        for cut in _undone(part.record, step):
            seen[cut["key"], cut["tiles"]].add(str(cut["windows"]))
    return sum(made - len(windows) for (_, made), windows in seen.items())
