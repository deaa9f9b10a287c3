"""Decides which tile a name in a file of detections stands for."""

from collections.abc import Iterable, Sequence

from cropctl.core.names import extension_of
from cropctl.detections.tiles import StoredPlace, TileSet
from cropctl.errors import PipelineError
from cropctl.labels.matching import Matches, match_images


def match_tiles(tiles: TileSet, named: Iterable[str], *_: object) -> Matches:
    """Pairs names with tiles, as `match_images` does with images. A name may be a tile's file or its key."""
    names = list(named)
    try:
        return _match(names, list(tiles.by_name.values()))
    except PipelineError as error:
        if tiles.split is None:
            raise _with_way_out(error) from None
    try:
        return _match(names, tiles.chosen)  # a name that two splits share is the chosen one's
    except PipelineError as error:
        raise _with_way_out(error) from None


def _match(names: Sequence[str], tiles: Sequence[StoredPlace]) -> Matches:
    by_file = match_images(names, (tile.name for tile in tiles))
    by_key = {
        tile.key + extension_of(tile.name): tile.name for tile in tiles if tile.name not in by_file.names
    }
    rest = match_images(by_file.unmatched, by_key if by_file.unmatched else ())
    return Matches(by_file.names | {by_key[key]: name for key, name in rest.names.items()}, rest.unmatched)


def _with_way_out(error: PipelineError) -> PipelineError:
    cause = str(error).rpartition("; ")[0]
    if cause.startswith("both "):
        return PipelineError(f"{cause}", "give the detections of one run only")
    return PipelineError(f"{cause}", "tile with --flat, which gives each tile a base name of its own")


def none_fits(where: str, name: str, tiles: TileSet) -> PipelineError:
    example = next(iter(tiles.chosen or tiles.by_name.values())).key
    split = f" of the split `{tiles.split}`" if tiles.split else ""
    return PipelineError(
        f"{where}: no detection names a tile{split}: they are named like {name}, and the tiles like "
        f"{example}",
        "give the detections that were made on these tiles",
    )
