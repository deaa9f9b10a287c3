"""The output of an earlier run, in any format."""

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from cropctl.core.caching import cached_attribute
from cropctl.core.names import normalised
from cropctl.core.table import Table
from cropctl.core.types import ROLES, Record, Shape
from cropctl.dataset import receipts
from cropctl.dataset.receipts import MANIFEST
from cropctl.dataset.sample import RasterMeta
from cropctl.dataset.slots import is_plain_file
from cropctl.errors import PipelineError
from cropctl.geometry.provenance import share_geometry
from cropctl.sources.providers.base import Inherited, Provider
from cropctl.sources.source import FileRef, Row, Source
from cropctl.storage.folder import Entry

_NO_ROW = Row()


class OutputProvider(Provider):
    """Each stored sample is a source. It keeps its key, split, class, objects and place in the original."""

    def claims(self) -> bool:
        return self.listing.is_cropctl_output

    def sources(self) -> Iterator[Source]:
        if not any(step.uses_whole_image for step in self.search.config.steps):
            return self._kept_samples()
        from cropctl.sources.stored_peers import peers_by_whole, whole_of  # which imports this module

        with receipts.reading(self.root.folder, MANIFEST):
            peers = peers_by_whole(self.root.folder, self.manifest["shards"])
        return (sample._replace(peers=peers.get(whole_of(sample) or "")) for sample in self._kept_samples())

    def _kept_samples(self) -> Iterator[Source]:
        is_converted = self._is_converted_to_coco()
        positions = Counter[str | None]()  # by split
        for source, record in self.stored_samples():
            if "dropped" in record:
                continue
            positions[source.split] += 1
            if is_converted and "cuts" not in record:
                # So that detections on its tiles can be scored against this output's `annotations.json`.
                record["source_id"] = positions[source.split]
            yield source

    def _is_converted_to_coco(self) -> bool:
        catalog = self.manifest.get("catalog")
        written_as = self.manifest["pipeline"].get("output", {}).get("labels")
        return bool(catalog and catalog["format"] != "coco" and written_as == "coco")

    def inherited(self) -> Inherited:
        return Inherited(self.manifest.get("classes"), self.manifest.get("catalog"))

    @cached_attribute
    def manifest(self) -> Record:
        if not (manifest := receipts.read_document(self.root.folder, MANIFEST)):
            raise PipelineError(
                f"{self.listing.where} is a cropctl output with no {MANIFEST}, so samples may be missing",
                "finish it with the command that began it",
            )
        return manifest

    def stored_samples(self) -> Iterator[tuple[Source, Record]]:
        """Yields every sample in the receipts with its line there, including those that were thinned."""
        files: Table[Entry] = Table()
        for entry in self.listing:
            files[entry.name] = entry
            if (name := normalised(entry.name)) != entry.name and not files.get(name):
                files[name] = entry  # some disks give a name back with its accents apart
        with receipts.reading(self.root.folder, MANIFEST):
            shards = [(shard["receipt"], shard["sha256"]) for shard in self.manifest["shards"]]
        shared: dict[object, Any] = {}
        for receipt, sha256 in shards:
            head, lines = receipts.read_receipt(self.root.folder, receipt, sha256)
            with receipts.reading(self.root.folder, receipt):
                share_geometry(lines, shared)
                metas = [{role: RasterMeta.from_record(own[role]) for role in own} for own in head["looks"]]
                sources = [
                    stored_source(line, metas[line.pop("looks")] if "looks" in line else {}, files)
                    for line in lines
                ]
                if head["format_version"] == 1 and "warnings" not in head:  # the first release wrote it
                    sources = list(map(_with_implied_alpha, sources))
                names = {name for source in sources for name in _names_to_write(source)}
                receipts.check_inside(self.root.folder, receipt, names)
            yield from zip(sources, lines, strict=True)
            self.search.advance(0)


def stored_source(line: Record, metas: Record, files: Table[Entry]) -> Source:
    slots = line.pop("shapes" if "dropped" in line else "slots")
    refs = {kind: _ref(slot, files) for kind, slot in slots.items()}
    has_details = "caption" in line or "columns" in line
    return Source(
        key=line["key"],
        name=f"{line['key']}.png",
        origin=line["source"],
        files={role: refs[role] for role in ROLES if role in refs},
        record=line,
        metas={role: metas[role] for role in ROLES if role in metas},
        extras={kind.removeprefix("extras/"): ref for kind, ref in refs.items() if kind not in ROLES},
        split=line.get("split"),
        class_id=line.get("class"),
        row=Row(caption=line.get("caption"), columns=line.get("columns", {})) if has_details else _NO_ROW,
    )


def _with_implied_alpha(source: Source) -> Source:
    """The first release marked a second or fourth channel of a TIFF as alpha, but not in its receipt."""
    metas = dict(source.metas)
    for role, meta in source.metas.items():
        (_, _, channels), dtype = source.files[role].expected or ((0, 0, 0), "")
        if meta.is_tiff and not meta.geo and channels in (2, 4) and dtype.startswith("uint"):
            metas[role] = meta._replace(channels=meta.channels._replace(alpha=channels - 1))
    return source._replace(metas=metas)


def _ref(slot: Record, files: Table[Entry]) -> FileRef:
    name = slot.get("file", "")
    entry = files.get(name) or files.get(normalised(name)) or Entry(name, 0, 0)  # if gone, it fails when read
    expected = _expected(slot["dtype"], *slot["shape"]) if "shape" in slot else None
    if is_plain_file(slot):
        return FileRef("images", *entry, None, expected)
    return FileRef("images", *entry._replace(size=slot.get("length", entry.size)), slot, expected)


@lru_cache(256)  # so that tiles share one
def _expected(dtype: str, height: int, width: int, channels: int) -> tuple[Shape, str]:
    return (height, width, channels), dtype


def _names_to_write(source: Source) -> Iterator[str]:
    """The text in a receipt, besides the key, that becomes part of a path in the new output."""
    yield from (cut["key"] for cut in (source.record or {}).get("cuts", ()))
    yield from (f"{source.key}.{extension}" for extension in source.extras)
    if source.split is not None:
        yield source.split
