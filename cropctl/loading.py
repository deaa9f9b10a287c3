"""`Dataset`: reads the samples of any output."""

import operator
import os
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import accumulate, islice
from typing import SupportsIndex, TypeVar

import numpy as np

from cropctl.core.types import ROLES, Array, Record
from cropctl.dataset import receipts
from cropctl.dataset.index import ShardIndex
from cropctl.dataset.receipts import MANIFEST
from cropctl.dataset.slots import read_slot
from cropctl.errors import InputError, OutputError, ParameterError, suggest, unreadable
from cropctl.images.reading import ImageFile
from cropctl.sample import Sample, meta_of
from cropctl.storage import locate, open_folder

T = TypeVar("T")
R = TypeVar("R")


class Dataset:
    """The samples of a cropctl output in any format, on a disk or in a bucket: one `split`, or all of them.

    `len`, `dataset[i]` and iteration give `Sample`s in the order of the shards, with the pixels as stored.
    It can be pickled, and shared by threads and forked processes. [Loading](../loading.md) has examples.
    """

    def __init__(self, path: str | os.PathLike[str], *, split: str | None = None) -> None:
        folder = self._folder = open_folder(locate(os.fspath(path), "").removesuffix(f"/{MANIFEST}"))
        where, manifest = folder.describe(""), receipts.read_document(folder, MANIFEST)
        if not manifest:
            raise ParameterError(
                f"{where} has no {MANIFEST}",
                "give the top folder of a cropctl output, and choose a split "
                "with `split`. If its run was stopped, finish that",
            )
        with receipts.reading(folder, MANIFEST):
            self.splits: tuple[str, ...] = tuple(manifest["splits"])
            """The names of all the output's splits."""
            self.classes: tuple[str, ...] = tuple(manifest.get("classes") or ())
            """The name of each `class_id`."""
            self.box_classes: tuple[str, ...] = _object_classes(manifest)
            """The name of each of the `box_ids`."""
            if split is not None and split not in self.splits:
                way_out = suggest(split, self.splits) if self.splits else "it has none, so leave `split` out"
                raise ParameterError(f"{where} has no split `{split}`", f"{way_out}")
            shards = [own for own in manifest["shards"] if own["samples"] and split in (None, own["split"])]
            if not manifest["shards"]:
                raise ParameterError(
                    f"{where} holds labels and no images", "give the output of `tile` or `run`"
                )
            self._shards = list(self._map(partial(ShardIndex, folder), shards))
        self._starts, self._split = [0, *accumulate(map(len, self._shards))], split

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: SupportsIndex) -> Sample:
        if not -len(self) <= (number := operator.index(index)) < len(self):
            raise IndexError(f"there is no sample {number} among {len(self):,}")
        position = bisect_right(self._starts, number := number % len(self)) - 1
        shard = self._shards[position]
        try:
            return self._sample(shard, shard.record(self._folder, number - self._starts[position]))
        except FileNotFoundError:
            raise OutputError(
                f"{self._folder.describe('')} has changed since it was opened", "open it again"
            ) from None

    def __getitems__(self, indices: Sequence[SupportsIndex]) -> list[Sample]:
        """PyTorch's DataLoader asks for a whole batch by this name."""
        return list(self._map(self.__getitem__, indices))

    def __iter__(self) -> Iterator[Sample]:
        for shard in self._shards:
            yield from self._map(partial(self._sample, shard), shard.records(self._folder))

    def __repr__(self) -> str:
        split = f", split {self._split}" if self._split else ""
        return f"<Dataset of {len(self):,} samples in {self._folder.describe('')}{split}>"

    def _map(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Keeps several requests under way, if the store is slow to answer."""
        if not (at_once := self._folder.waits):
            yield from map(function, items)
            return
        items = iter(items)
        while some := list(islice(items, 2 * at_once)):
            with ThreadPoolExecutor(at_once) as threads:  # none is left to be forked
                results = list(threads.map(function, some))
            yield from results

    def _sample(self, shard: ShardIndex, record: Record) -> Sample:
        slots, looks = record.pop("slots"), shard.looks[record.pop("looks")] if "looks" in record else {}
        image, mask, pair = (
            self._pixels(record["key"], slots[role], role, looks.get(role, {})) if role in slots else None
            for role in ROLES
        )
        assert image is not None
        sample = Sample(record["key"], image, mask, pair, meta=meta_of(record))
        sample.class_id, sample.caption = record.get("class"), record.get("caption")
        if mask is not None and mask.shape[2] == 1:
            sample.mask = mask[..., 0]
        if (objects := record.get("objects")) is not None:
            objects = [obj for obj in objects if not _is_ignored(obj)]  # an array of boxes cannot mark them
            sample.boxes = np.array([own["box"] for own in objects], np.float32).reshape(-1, 4)
            sample.box_ids = np.array([own["category"] for own in objects], np.int64)
        return sample

    def _pixels(self, key: str, slot: Record, role: str, looks: Record) -> Array:
        receipts.check_inside(self._folder, MANIFEST, [slot["file"]])
        try:
            data = read_slot(self._folder, slot)
            is_mask = role == "mask" or bool(looks.get("is_mask"))
            pixels = ImageFile(data, as_mask=is_mask, all_pages="stack" in looks).pixels()
            if pixels.shape != tuple(slot["shape"]) or pixels.dtype != slot["dtype"]:
                raise InputError("is not the picture that was written")
        except (InputError, OSError) as error:
            name = self._folder.describe(slot["file"])
            cause = unreadable(name, error).cause if isinstance(error, OSError) else f"{name} {error.cause}"
            remedy = "`cropctl verify --repair` lets a rerun replace it"
            raise OutputError(f"the {role} of {key}: {cause}", remedy) from None
        return pixels if pixels.flags.carray else pixels.copy()


def _is_ignored(obj: Record) -> bool:
    return bool(obj.get("crowd")) or obj.get("extra", {}).get("ignore") == 1


def _object_classes(manifest: Record) -> tuple[str, ...]:
    if not manifest.get("catalog"):
        return ()
    from cropctl.labels import Catalog

    return Catalog.from_record(manifest["catalog"]).names
