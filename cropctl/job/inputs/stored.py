"""Sources from the output of an earlier run: each sample, or each image's tiles together."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby

from cropctl.errors import PipelineError, suggest
from cropctl.job import receipts
from cropctl.job.context import Root
from cropctl.job.inputs.listing import Listing
from cropctl.job.progress import Advance
from cropctl.job.sources import ROLES, Look, Part, Ref, Source
from cropctl.job.table import Table
from cropctl.sample import Record
from cropctl.shards import is_plain_file
from cropctl.steps.untiles import BatchToSpace, Untile
from cropctl.storage.folder import Entry


class StoredOutput:
    def __init__(self, listing: Listing, root: Root) -> None:
        self._listing, self._root = listing, root
        if not (manifest := receipts.read_document(listing.folder, receipts.MANIFEST)):
            raise PipelineError(
                f"{listing.where} is a cropctl output with no {receipts.MANIFEST}, so samples may be "
                "missing; finish it with the command that began it"
            )
        self.manifest = manifest

    def samples(self, advance: Advance) -> Iterator[Source]:
        """Those that were thinned too, marked as absent."""
        folder = self._listing.folder
        files: Table[Entry] = Table()
        for entry in self._listing:
            files[entry.name] = entry
        for shard in self.manifest["shards"]:
            head, lines = receipts.read_receipt(folder, shard["receipt"], shard["sha256"])
            with receipts.reading(folder, shard["receipt"]):
                palettes = [bytes.fromhex(palette) for palette in head["palettes"]]
                looks = {
                    origin: {role: Look.from_record(look, palettes) for role, look in by_role.items()}
                    for origin, by_role in head["looks"].items()
                }
                sources = [
                    _source(line, files)._replace(looks=looks.get(line["source"], {})) for line in lines
                ]
            yield from sources
            advance(0)

    def images(self, step: Untile, advance: Advance) -> Iterator[Source]:
        """One source for all the tiles that `step` joins."""
        splits = self.manifest["splits"]
        if step.split is not None and step.split not in splits:
            way_out = suggest(step.split, splits) if splits else "it has none, so leave `split` out"
            raise PipelineError(f"{self._listing.where} has no split `{step.split}`; {way_out}")
        tiles: Table[tuple[str, Source]] = Table()
        for tile in self.samples(advance):
            if step.split in (None, tile.split):
                key = self._key_once_joined(tile, step)
                tiles[f"{key}\0{tile.key}"] = key, tile
        for key, group in groupby(tiles.values(), lambda item: item[0]):
            first, *others = (tile for _, tile in group)
            parts = (*first.parts, *(tile.parts[0] for tile in others))
            yield Source(key, key, first.origin, parts, first.looks, class_id=first.class_id)

    def _key_once_joined(self, tile: Source, step: Untile) -> str:
        cuts = (tile.parts[0].record or {}).get("cuts")
        if not (cuts or step.source_frame or step.predictions):
            raise PipelineError(
                f"{self._listing.where} holds no tiles to reassemble; to undo its crops and resizes, "
                "add --source-frame"
            )
        return cuts[-1 if isinstance(step, BatchToSpace) else 0]["key"] if cuts else tile.key


def _source(line: Record, files: Table[Entry]) -> Source:
    absent = "dropped" in line
    slots = line.pop("shapes" if absent else "slots")
    refs = {kind: _ref(slot, files) for kind, slot in slots.items()}
    part = Part({role: refs.pop(role) for role in ROLES if role in refs}, line, absent)
    extras = {kind.removeprefix("extras/"): ref for kind, ref in refs.items()}
    key = line["key"]
    return Source(
        key, f"{key}.png", line["source"], (part,), {}, extras, line.get("split"), line.get("class")
    )


def _ref(slot: Record, files: Table[Entry]) -> Ref:
    name = slot.get("file", "")
    entry = files.get(name) or Entry(name, 0, 0)  # one that is gone fails by name when it is read
    expected = (tuple(slot["shape"]), slot["dtype"]) if "shape" in slot else None
    if is_plain_file(slot):
        return Ref("images", *entry, None, expected)
    return Ref("images", name, slot.get("length", entry.size), entry.version, slot, expected)


def lost_tiles(source: Source) -> int:
    """How many tiles no receipt knows of, because their image failed part of the way through."""
    frames: dict[str, int] = {}
    seen: Counter[str] = Counter()
    for part in source.parts:
        if cuts := (part.record or {}).get("cuts"):
            frames[cuts[-1]["key"]] = cuts[-1]["tiles"]
            seen[cuts[-1]["key"]] += 1
    return sum(frames.values()) - seen.total()
