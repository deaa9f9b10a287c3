"""The output of an earlier run, in any format."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from cropctl.core.caching import cached_attribute
from cropctl.core.names import normalised
from cropctl.core.table import Table
from cropctl.core.types import Record
from cropctl.dataset.receipts import MANIFEST
from cropctl.dataset.slots import is_plain_file
from cropctl.dataset.stored import StoredOutput, StoredSample, read_samples
from cropctl.errors import PipelineError
from cropctl.images.info import PictureInfo
from cropctl.images.stacks import without_page
from cropctl.sources.providers.base import Inherited, Provider
from cropctl.sources.source import NO_ROW, FileRef, Peers, Row, Source, StoredImage
from cropctl.sources.stamps import stamp_with
from cropctl.storage.folder import Entry, Folder


class OutputProvider(Provider):
    """Each stored sample is a source. It keeps its key, split, class, objects and place in the original."""

    def claims(self) -> bool:
        return self.listing.is_cropctl_output

    @cached_attribute
    def output(self) -> StoredOutput:
        output = StoredOutput.open(self.root.folder)
        if not output:
            raise PipelineError(
                f"{self.listing.where} is a cropctl output with no {MANIFEST}, so samples may be missing",
                "finish it with the command that began it",
            )
        return output

    def inherited(self) -> Inherited:
        return Inherited(self.output.classes, self.output.catalog)

    def sources(self) -> Iterator[Source]:
        peers = Table[Peers]()
        if any(step.uses_whole_image for step in self.search.config.steps):
            peers = self._peers_by_whole()
        is_converted = self._is_converted_to_coco()
        positions = Counter[str | None]()  # by split
        for sample in self.stored_samples():
            if sample.dropped:
                continue
            positions[sample.split] += 1
            if is_converted and "cuts" not in sample.record:
                # So that detections on its tiles can be scored against this output's `annotations.json`.
                sample.record["source_id"] = positions[sample.split]
            yield stored_source(sample, self.listed_files, peers.get(whole_of(sample)) if peers else None)

    def stored_samples(self) -> Iterator[StoredSample]:
        """Yields every sample in the receipts, with those that were dropped."""
        for shard in self.output.shards:
            yield from self.output.samples_of(shard)
            self.search.advance(0)

    @cached_attribute
    def listed_files(self) -> Table[Entry]:
        files = Table[Entry]()
        for entry in self.listing:
            files[entry.name] = entry
            name = normalised(entry.name)
            if name != entry.name and not files.get(name):
                files[name] = entry  # some disks give a name back with its accents apart
        return files

    def _is_converted_to_coco(self) -> bool:
        catalog = self.output.catalog
        return bool(
            catalog and catalog["format"] != "coco" and self.output.output_setting("labels") == "coco"
        )

    def _peers_by_whole(self) -> Table[Peers]:
        """Finds the stored samples that were cut from one image or stack, which must share a `stretch`."""
        peers = Table[Peers]()
        for shard in self.output.shards:
            for whole in parts_in_receipt(self.root.folder, shard.receipt):
                known = peers.get(whole) or Peers(whole, (), "")
                stamp = stamp_with(known.stamp, shard.sha256)
                peers[whole] = Peers(whole, (*known.receipts, shard.receipt), stamp)
        return peers


def stored_source(sample: StoredSample, listed: Table[Entry], peers: Peers | None = None) -> Source:
    """Returns the source of a stored sample. `listed` has the output's files, by name."""
    record = sample.record
    files = {role: _file_ref(slot, info, listed) for role, (info, slot) in sample.pictures.items()}
    row = NO_ROW
    if "caption" in record or "columns" in record:
        captions = tuple(record.get("captions", ()))
        row = Row(caption=record.get("caption"), columns=record.get("columns", {}), captions=captions)
    return Source(
        key=sample.key,
        name=f"{sample.key}.png",
        origin=sample.origin,
        content=StoredImage(files, record, peers),
        extras={extension: _file_ref(slot, None, listed) for extension, slot in sample.extras.items()},
        split=sample.split,
        class_id=record.get("class"),
        row=row,
    )


def _file_ref(slot: Record, info: PictureInfo | None, listed: Table[Entry]) -> FileRef:
    name = slot.get("file", "")
    entry = listed.get(name) or listed.get(normalised(name))
    if not entry:
        entry = Entry(name, 0, 0)  # it is gone, and fails when it is read
    if is_plain_file(slot):
        return FileRef("images", *entry, None, info)
    size = slot.get("length", entry.size)
    return FileRef("images", entry.name, size, entry.version, entry.inode_stamp, slot, info)


def whole_of(sample: StoredSample) -> str:
    """Returns the key of the image or stack that a stored tile or page is a part of, or an empty string."""
    cuts = sample.record.get("cuts")
    key: str = cuts[0]["key"] if cuts else sample.key
    stack = sample.pictures["image"].info.stack
    if stack and stack.is_one_page:
        return without_page(key)[0]
    return key if cuts else ""


def parts_in_receipt(folder: Folder, receipt: str) -> Mapping[str, list[Source]]:
    """Returns a shard's tiles and pages, by the key of their whole."""
    parts = defaultdict(list)
    unlisted = Table[Entry]()
    for sample in read_samples(folder, receipt):
        whole = whole_of(sample)
        if whole and not sample.dropped:
            parts[whole].append(stored_source(sample, unlisted))
    return dict(parts)
