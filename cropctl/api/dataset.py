"""`Dataset`: reads the samples of any output."""

import operator
import os
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import accumulate, islice
from typing import Any, SupportsIndex, TypeVar

import numpy as np

from cropctl.api.batches import teach_pytorch_to_batch
from cropctl.api.sample import Sample, meta_of
from cropctl.core.types import Array, Record
from cropctl.dataset import receipts
from cropctl.dataset.index import ShardIndex
from cropctl.dataset.receipts import MANIFEST
from cropctl.dataset.slots import read_slot
from cropctl.dataset.stored import StoredOutput, StoredPicture, StoredSample
from cropctl.errors import InputError, OutputError, ParameterError, suggest, unreadable
from cropctl.images.header import ReadOptions
from cropctl.images.reading import ImageFile
from cropctl.storage import open_folder
from cropctl.storage.locations import locate

T = TypeVar("T")
R = TypeVar("R")


class Dataset:
    """The samples of a cropctl output in any format, on a disk or in a bucket: one `split`, or all of them.

    `len`, `dataset[i]` and iteration give `Sample`s in the order of the shards, with the pixels as stored.
    With `transform`, they give `transform(sample)` instead. PyTorch's `DataLoader` batches samples of one
    shape as they are. A dataset can be pickled, and shared by threads and forked processes.
    [Loading](../loading.md) has examples.
    """

    _transform: Callable[[Sample], Any] | None = None  # an old pickle has none of its own

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        split: str | None = None,
        transform: Callable[[Sample], Any] | None = None,
    ) -> None:
        if not (transform is None or callable(transform)):
            raise ParameterError(f"`transform` is {transform!r}", "give a function that takes a `Sample`")
        folder = open_folder(locate(os.fspath(path), "").removesuffix(f"/{MANIFEST}"))
        where = folder.describe("")
        output = StoredOutput.open(folder)
        if not output:
            raise ParameterError(
                f"{where} has no {MANIFEST}",
                "give the top folder of a cropctl output, and choose a split "
                "with `split`. If its run was stopped, finish that",
            )
        if split is not None and split not in output.splits:
            remedy = suggest(split, output.splits) if output.splits else "it has none, so leave `split` out"
            raise ParameterError(f"{where} has no split `{split}`", remedy)
        if not output.shards:
            raise ParameterError(f"{where} holds labels and no images", "give the output of `tile` or `run`")

        # Pickles hold these attributes, so they keep their names.
        self._folder = folder
        self._split = split
        self._transform = transform
        self.splits: tuple[str, ...] = output.splits
        """The names of all the output's splits."""
        with receipts.reading(folder, MANIFEST):
            self.classes: tuple[str, ...] = tuple(output.classes or ())
            """The name of each `class_id`."""
            self.box_classes: tuple[str, ...] = _object_classes(output)
            """The name of each of the `box_ids`."""
            shards = [shard for shard in output.shards if shard.samples and split in (None, shard.split)]
            self._shards = list(self._map(partial(ShardIndex, folder), shards))
        self._starts = [0, *accumulate(map(len, self._shards))]

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: SupportsIndex) -> Any:
        return self._transformed(self._sample_at(index))

    def _sample_at(self, index: SupportsIndex) -> Sample:
        number = operator.index(index)
        if not -len(self) <= number < len(self):
            raise IndexError(f"there is no sample {number} among {len(self):,}")
        number %= len(self)
        position = bisect_right(self._starts, number) - 1
        try:
            return self._loaded(self._shards[position].sample(self._folder, number - self._starts[position]))
        except FileNotFoundError:
            where = self._folder.describe("")
            raise OutputError(f"{where} has changed since it was opened", "open it again") from None

    def __getitems__(self, indices: Sequence[SupportsIndex]) -> list[Any]:
        """PyTorch's DataLoader asks for a whole batch by this name."""
        return [self._transformed(sample) for sample in self._map(self._sample_at, indices)]

    def __iter__(self) -> Iterator[Any]:
        for shard in self._shards:
            yield from map(self._transformed, self._map(self._loaded, shard.samples(self._folder)))

    def __repr__(self) -> str:
        split = f", split {self._split}" if self._split else ""
        return f"<Dataset of {len(self):,} samples in {self._folder.describe('')}{split}>"

    def _map(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Keeps several requests under way, if the store is slow to answer."""
        at_once = self._folder.extra_threads
        if not at_once:
            yield from map(function, items)
            return
        items = iter(items)
        while some := list(islice(items, 2 * at_once)):
            with ThreadPoolExecutor(at_once) as threads:  # none is left to be forked
                results = list(threads.map(function, some))
            yield from results

    def _transformed(self, sample: Sample) -> Any:
        """Applies `transform` on the caller's thread, since it may draw random numbers in a set order."""
        teach_pytorch_to_batch()  # here, because a spawned worker imports its own PyTorch
        return self._transform(sample) if self._transform else sample

    def _loaded(self, stored: StoredSample) -> Sample:
        record = stored.record
        pixels = {role: self._pixels(stored.key, picture) for role, picture in stored.pictures.items()}
        mask = pixels.get("mask")
        if mask is not None and mask.shape[-1] == 1:
            mask = mask[..., 0]
        sample = Sample(stored.key, pixels["image"], mask, pixels.get("pair"), meta=meta_of(record))
        sample.class_id = record.get("class")
        sample.caption = record.get("caption")
        if record.get("objects") is not None:
            # An array of boxes cannot mark those that are to be ignored.
            objects = [obj for obj in record["objects"] if not _is_ignored(obj)]
            sample.boxes = np.array([obj["box"] for obj in objects], np.float32).reshape(-1, 4)
            sample.box_ids = np.array([obj["category"] for obj in objects], np.int64)
        return sample

    def _pixels(self, key: str, picture: StoredPicture) -> Array:
        info, slot = picture
        receipts.check_inside(self._folder, MANIFEST, [slot["file"]])
        try:
            data = read_slot(self._folder, slot)
            pixels = ImageFile(data, ReadOptions.for_stored(info)).pixels()
            if (pixels.shape, pixels.dtype) != (info.shape, info.dtype):
                raise InputError("is not the picture that was written")
        except (InputError, OSError) as error:
            name = self._folder.describe(slot["file"])
            cause = unreadable(name, error).cause if isinstance(error, OSError) else f"{name} {error.cause}"
            remedy = "`cropctl verify --repair` lets a rerun replace it"
            raise OutputError(f"the {info.role} of {key}: {cause}", remedy) from None
        return pixels if pixels.flags.carray else pixels.copy()


def _is_ignored(obj: Record) -> bool:
    return bool(obj.get("crowd")) or obj.get("extra", {}).get("ignore") == 1


def _object_classes(output: StoredOutput) -> tuple[str, ...]:
    if not output.catalog:
        return ()
    from cropctl.labels import Catalog  # slow to import

    return Catalog.from_record(output.catalog).names
