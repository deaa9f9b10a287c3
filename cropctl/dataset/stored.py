"""`StoredOutput`: the one reader of a finished output. What older releases wrote is upgraded here."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from cropctl.core.types import ROLES, Record, Role
from cropctl.dataset import receipts
from cropctl.dataset.receipts import MANIFEST, THINNED
from cropctl.geometry.provenance import share_geometry
from cropctl.images.info import PictureInfo
from cropctl.storage.folder import Folder


class StoredPicture(NamedTuple):
    """An image, mask or pair of a stored sample."""

    info: PictureInfo
    slot: Record  # where its bytes lie; that of a dropped sample has no `file`


class StoredSample(NamedTuple):
    """One line of a receipt. A sample that was dropped has a line too, but no bytes."""

    key: str
    origin: str  # the relative path of the image that it was first made from
    split: str | None
    dropped: str | None  # why
    pictures: dict[Role, StoredPicture]
    extras: dict[str, Record]  # the slots of the other members of the tar that it came from, by extension
    record: Record  # the rest of the line: its placement, cuts, class, caption, columns and objects


class StoredShard(NamedTuple):
    """A shard, as the manifest lists it."""

    receipt: str
    sha256: str
    split: str | None
    samples: int  # without those that were dropped


class StoredOutput:
    """A finished output in any format. Get one from `StoredOutput.open`."""

    def __init__(self, folder: Folder, manifest: Record) -> None:
        self.folder = folder
        with receipts.reading(folder, MANIFEST):
            self.format: str = manifest["format"]
            self.has_source_ids = manifest["format_version"] > 1  # version 1 did not keep COCO's image ids
            self._dataset_receipt = manifest["dataset"]["receipt"] if "dataset" in manifest else None
            self.splits: tuple[str, ...] = tuple(manifest["splits"])
            self.classes: list[str] | None = manifest.get("classes")
            self.catalog: Record | None = manifest.get("catalog")  # the class table of its objects
            self.object_counts: dict[str, int] = manifest.get("objects", {})
            self.pipeline: Record = manifest["pipeline"]
            self.receipt_hashes = [listed["sha256"] for listed in receipts.listed_in(manifest)]
            self.shards = [
                StoredShard(shard["receipt"], shard["sha256"], shard["split"], shard["samples"])
                for shard in manifest["shards"]
            ]
        self._shared_geometry: dict[object, Any] = {}

    @classmethod
    def open(cls, folder: Folder) -> "StoredOutput | None":
        """Returns None if the folder has no manifest: it is no output, or its run did not finish."""
        manifest = receipts.read_document(folder, MANIFEST)
        return cls(folder, manifest) if manifest else None

    def output_setting(self, key: str) -> Any:
        """Returns what its pipeline had as `output.KEY`, or None if that was at its default."""
        return self.pipeline.get("output", {}).get(key)

    def dataset_files(self) -> list[str]:
        """Returns the names of the files that describe the whole output, such as `annotations.json`."""
        if not self._dataset_receipt:
            return []
        return list(receipts.read_head(self.folder, self._dataset_receipt)["files"])

    def samples(self) -> Iterator[StoredSample]:
        """Yields every sample in the order of the shards, with those that were dropped."""
        for shard in self.shards:
            yield from self.samples_of(shard)

    def samples_of(self, shard: StoredShard) -> list[StoredSample]:
        samples = read_samples(self.folder, shard.receipt, shard.sha256)
        with receipts.reading(self.folder, shard.receipt):
            share_geometry([sample.record for sample in samples], self._shared_geometry)
        return samples


def read_samples(folder: Folder, receipt: str, sha256: str | None = None) -> list[StoredSample]:
    """Reads and checks one receipt. Returns its samples, with those that were dropped."""
    head, lines = receipts.read_receipt(folder, receipt, sha256)
    with receipts.reading(folder, receipt):
        is_of_first_release = head["format_version"] == 1 and "warnings" not in head
        parser = LineParser(head["looks"], is_of_first_release)
        samples = [parser.sample(line) for line in lines]
        names: set[str] = set()
        for sample in samples:
            names.update(_names_in_paths(sample))
        receipts.check_inside(folder, receipt, names)
    return samples


class LineParser:
    """Makes samples of the lines of one receipt. Those that look alike share their `PictureInfo`."""

    def __init__(
        self, looks: Sequence[Record], is_of_first_release: bool = False, most_shared: float = math.inf
    ) -> None:
        self._looks = looks
        self._most_shared = most_shared
        self._is_of_first_release = is_of_first_release
        self._infos: dict[tuple[object, ...], PictureInfo] = {}

    def sample(self, line: Record) -> StoredSample:
        """Takes the line over, as the sample's `record`."""
        dropped = line.get("dropped")
        slots = line.pop("shapes" if dropped else "slots")
        looks_number = line.pop("looks", None)
        pictures = {}
        for role in ROLES:
            if role in slots:
                slot = slots.pop(role)
                pictures[role] = StoredPicture(self._info(role, slot, looks_number), slot)
        extras = {kind.removeprefix("extras/"): slot for kind, slot in slots.items()}
        return StoredSample(line["key"], line["source"], line.get("split"), dropped, pictures, extras, line)

    def _info(self, role: Role, slot: Record, looks_number: int | None) -> PictureInfo:
        shape = tuple(slot["shape"])
        if len(shape) not in (3, 4):
            raise LookupError(f"a picture has the shape {shape}")
        key = role, shape, slot["dtype"], looks_number
        info = self._infos.get(key)
        if not info:
            looks = {} if looks_number is None else self._looks[looks_number].get(role, {})
            info = PictureInfo.from_record(role, shape, slot["dtype"], looks)
            if self._is_of_first_release:
                info = _with_implied_alpha(info)
            if len(self._infos) < self._most_shared:
                self._infos[key] = info
        return info


def _with_implied_alpha(info: PictureInfo) -> PictureInfo:
    """The first release marked a second or fourth channel of a TIFF as alpha, but not in its receipt."""
    channels = info.shape[2]
    if info.is_tiff and not info.geo and channels in (2, 4) and info.dtype.kind == "u":
        return info._replace(channels=info.channels._replace(alpha=channels - 1))
    return info


def _names_in_paths(sample: StoredSample) -> Iterator[str]:
    """Yields the text of a line, besides the key, that becomes part of a path in a later output."""
    for cut in sample.record.get("cuts", ()):
        yield cut["key"]
    for extension in sample.extras:
        yield f"{sample.key}.{extension}"
    if sample.split is not None:
        yield sample.split


def is_filtered(record: Record) -> bool:
    """True if a sample was dropped for what it is, and so is not missing, as a thinned one is."""
    return bool(record.get("dropped", THINNED) != THINNED)
