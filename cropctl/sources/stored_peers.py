"""Finds the stored samples that were cut from one image or stack, which must share a `stretch`."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from cropctl.core.table import Table
from cropctl.core.types import Record
from cropctl.dataset import receipts
from cropctl.dataset.sample import RasterMeta
from cropctl.images.stacks import without_page
from cropctl.sources.providers.stored import stored_source
from cropctl.sources.source import Peers, Source
from cropctl.sources.stamps import receipts_stamp
from cropctl.storage.folder import Entry, Folder


def whole_of(sample: Source) -> str | None:
    """Returns the key of the image or stack that a stored tile or page is a part of."""
    assert sample.record
    cuts = sample.record.get("cuts")
    key: str = cuts[0]["key"] if cuts else sample.key
    stack = sample.metas.get("image", RasterMeta()).stack
    if stack and stack.is_one_page:
        return without_page(key)[0]
    return key if cuts else None


def parts_in_receipt(folder: Folder, receipt: str) -> Mapping[str, list[Source]]:
    """Returns a shard's tiles and pages, by the key of their whole."""
    head, lines = receipts.read_receipt(folder, receipt)
    parts, unlisted = defaultdict(list), Table[Entry]()
    with receipts.reading(folder, receipt):
        looks = [{role: RasterMeta.from_record(look[role]) for role in look} for look in head["looks"]]
        for line in lines:
            if "dropped" in line:
                continue
            sample = stored_source(line, looks[line["looks"]] if "looks" in line else {}, unlisted)
            if whole := whole_of(sample):
                parts[whole].append(sample)
    return dict(parts)


def peers_by_whole(folder: Folder, shards: Iterable[Record]) -> Table[Peers]:
    """`shards` are a manifest's."""
    peers = Table[Peers]()
    for shard in shards:
        for whole in parts_in_receipt(folder, shard["receipt"]):
            known = peers.get(whole) or Peers(whole, (), "")
            stamp = receipts_stamp(known.stamp, shard["sha256"])
            peers[whole] = Peers(whole, (*known.receipts, shard["receipt"]), stamp)
    return peers
