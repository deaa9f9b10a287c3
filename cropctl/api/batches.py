"""Lets a plain PyTorch `DataLoader` batch `Sample`s. cropctl itself never imports PyTorch."""

import sys
from collections.abc import Sequence
from typing import Any

from cropctl.api.sample import Sample
from cropctl.errors import ParameterError

_COLLATION = "torch.utils.data._utils.collate"  # its table is the documented way to add a type
_NO_CLASS = -1  # as `datasets` marks a test set


class Batch(dict[str, Any]):
    """The fields of several samples, as `batch["image"]` or `batch.image`. It lacks those that none has."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"this batch has no `{name}`, but {', '.join(self)}") from None


def teach_pytorch_to_batch() -> None:
    """Adds `Sample` to the types that `default_collate` knows, if the program has imported PyTorch."""
    collation = sys.modules.get(_COLLATION)
    if collation:
        collation.default_collate_fn_map.setdefault(Sample, _batch_of)


def _batch_of(samples: Sequence[Sample], *, collate_fn_map: Any = None) -> Batch:
    def stacked(values: Sequence[Any]) -> Any:
        return sys.modules[_COLLATION].collate(values, collate_fn_map=collate_fn_map)

    first = samples[0]
    batch = Batch(key=[sample.key for sample in samples])
    for role in ("image", "mask", "pair"):
        if getattr(first, role) is not None:
            _check_alike(samples, role)
            batch[role] = stacked([getattr(sample, role) for sample in samples])
    if any(sample.class_id is not None for sample in samples):
        class_ids = [_NO_CLASS if sample.class_id is None else sample.class_id for sample in samples]
        batch["class_id"] = stacked(class_ids)
    if first.boxes is not None:  # each sample has its own number of them
        batch["boxes"] = [stacked([sample.boxes])[0] for sample in samples]
        batch["box_ids"] = [stacked([sample.box_ids])[0] for sample in samples]
    if any(sample.caption is not None for sample in samples):
        batch["caption"] = [sample.caption or "" for sample in samples]
        batch["captions"] = [sample.captions for sample in samples]
    batch["meta"] = [sample.meta for sample in samples]
    return batch


def _check_alike(samples: Sequence[Sample], role: str) -> None:
    first = samples[0]
    shape = tuple(getattr(first, role).shape)
    for sample in samples:
        other_shape = tuple(getattr(sample, role).shape)
        if other_shape != shape:
            raise ParameterError(
                f"the {role} of {first.key} is {shape} and that of {sample.key} is {other_shape}, so they "
                "cannot be batched",
                "add a `resize` and a `convert: {color: rgb}` step, or give the `Dataset` a `transform`",
            )
