"""Sources from the output of an earlier run."""

from collections.abc import Iterator

from cropctl.core.progress import Advance
from cropctl.core.table import Table
from cropctl.core.types import ROLES, Record
from cropctl.dataset import receipts
from cropctl.dataset.formats import is_plain_file
from cropctl.errors import PipelineError
from cropctl.sources.source import FileRef, Part, RasterMeta, Source
from cropctl.storage.folder import Entry
from cropctl.storage.listing import Listing


class StoredOutput:
    def __init__(self, listing: Listing) -> None:
        self._listing, self._folder, self.where = listing, listing.folder, listing.where
        if not (manifest := receipts.read_document(self._folder, receipts.MANIFEST)):
            raise PipelineError(
                f"{self.where} is a cropctl output with no {receipts.MANIFEST}, so samples may be "
                "missing; finish it with the command that began it"
            )
        self.manifest = manifest
        with receipts.reading(self._folder, receipts.MANIFEST):
            self.splits: list[str] = list(manifest["splits"])
            self._receipts = [(shard["receipt"], shard["sha256"]) for shard in manifest["shards"]]

    def samples(self, advance: Advance) -> Iterator[Source]:
        """Those that were thinned too, marked as absent."""
        files: Table[Entry] = Table()
        for entry in self._listing:
            files[entry.name] = entry
        for receipt, sha256 in self._receipts:
            yield from self._samples_of(receipt, sha256, files)
            advance(0)

    def _samples_of(self, receipt: str, sha256: str, files: Table[Entry]) -> list[Source]:
        head, lines = receipts.read_receipt(self._folder, receipt, sha256)
        with receipts.reading(self._folder, receipt):
            metas = [
                {role: RasterMeta.from_record(meta) for role, meta in own.items()} for own in head["looks"]
            ]
            sources = [
                _source(line, metas[line.pop("looks")] if "looks" in line else {}, files) for line in lines
            ]
            names = {name for source in sources for name in _names_to_write(source)}
            receipts.check_inside(self._folder, receipt, names)
        return sources


def _source(line: Record, metas: Record, files: Table[Entry]) -> Source:
    absent = "dropped" in line
    slots = line.pop("shapes" if absent else "slots")
    refs = {kind: _ref(slot, files) for kind, slot in slots.items()}
    part = Part({role: refs.pop(role) for role in ROLES if role in refs}, line, absent)
    extras = {kind.removeprefix("extras/"): ref for kind, ref in refs.items()}
    key = line["key"]
    return Source(
        key,
        f"{key}.png",
        line["source"],
        (part,),
        {role: metas[role] for role in ROLES if role in metas},
        extras,
        line.get("split"),
        line.get("class"),
    )


def _ref(slot: Record, files: Table[Entry]) -> FileRef:
    name = slot.get("file", "")
    entry = files.get(name) or Entry(name, 0, 0)  # one that is gone fails by name when it is read
    expected = (tuple(slot["shape"]), slot["dtype"]) if "shape" in slot else None
    if is_plain_file(slot):
        return FileRef("images", *entry, None, expected)
    return FileRef("images", name, slot.get("length", entry.size), entry.version, slot, expected)


def _names_to_write(source: Source) -> Iterator[str]:
    """What a receipt gives, besides the key, that becomes part of a path in the new output."""
    yield from (cut["key"] for cut in (source.parts[0].record or {}).get("cuts", ()))
    yield from (f"{source.key}.{extension}" for extension in source.extras)
    if source.split is not None:
        yield source.split
