"""Stamps: the hashes by which a rerun sees what has changed.

Receipts store them, so the text that is hashed is part of the stored format. All of it is spelled out here,
field by field, so that renaming a class or adding a field changes no stamp.
"""

from collections.abc import Iterable, Mapping, Sequence
from hashlib import blake2b, sha256
from typing import TYPE_CHECKING, Any

from cropctl.dataset.sample import RasterMeta
from cropctl.sources.job import PredictionShape
from cropctl.sources.source import FileRef, Source
from cropctl.storage.folder import Entry
from cropctl.storage.listing import Listing

if TYPE_CHECKING:
    from cropctl.labels import Catalog, LabelEntry

RESULTS_VERSION = 1  # raise it when a release corrects a result, so that reruns redo their shards

_CATEGORY = "name id keypoints flip extra"
_CATALOG = "format categories task keypoint_count fractional extra"


def listings_stamp(listings: Iterable[Listing], label_files: Iterable[Entry], box_file: Entry | None) -> str:
    """Changes when any input file does."""
    folders = [  # sums, so that the order of a listing does not matter
        sum(int.from_bytes(blake2b(b"%a" % (row,), digest_size=16).digest()) for row in listing.rows())
        for listing in listings
    ]
    boxes = box_file and _spelled("Entry", box_file, "name size version")
    return _hash(RESULTS_VERSION, folders, sorted(map(tuple, label_files)), boxes)


def job_stamp(
    roles: Sequence[str],
    classes: Sequence[str] | None,
    extras: Sequence[str],
    labels: str,
    predictions: PredictionShape | None,
    shuffled_sources: int,
) -> str:
    """Changes with anything that every shard depends on. A shuffled shard depends on all the sources."""
    p = predictions
    shared = roles, classes, extras, labels, p and (p.scale, p.channels, p.dtype, p.palette)
    return _hash(RESULTS_VERSION, shared, shuffled_sources)


def source_stamp(source: Source, labels: object) -> str:
    """Changes with anything that the samples of this one source depend on."""
    parts = [(_files(part.files), part.record) for part in source.parts]
    metas = {role: _meta(meta) for role, meta in source.metas.items()}
    given = source.name, source.split, source.class_id, source.problem
    return _hash((parts, metas, _files(source.extras)), given, labels)


def catalog_stamp(catalog: "Catalog | None", shared_files: Iterable[Entry]) -> str:
    """Changes with the class table, or with a file that speaks for all images, such as a class list."""
    spelled = None
    if catalog:
        categories = tuple(_spelled("Category", c, _CATEGORY) for c in catalog.categories)
        spelled = _spelled("Catalog", catalog, _CATALOG, categories=categories)
    return _hash(spelled, [(file.size, file.version) for file in shared_files])


def meaning_stamp(meaning: Mapping[str, object]) -> bytes:
    """Of `LabelSet.meaning`: the same label file gives other objects under other classes."""
    return sha256(_spelled("_Parser", 0, " ".join(meaning), **meaning).encode()).digest() if meaning else b""


def labels_stamp(entry: "LabelEntry", meaning: bytes, file: Entry | None) -> object:
    """Changes with one image's labels, or with the `file` that holds them."""
    content = sha256(meaning + (entry.file.data or entry.file.fault.encode())).hexdigest()[:24]
    return content, file and (file.size, file.version)


def _files(files: Mapping[Any, FileRef]) -> dict[str, str]:
    return {kind: _spelled("Ref", ref, "root name size version slot expected") for kind, ref in files.items()}


def _meta(meta: RasterMeta) -> str:
    geo = meta.geo and _spelled(
        "Geo", meta.geo, "matrix control_points keys key_numbers key_text alpha_channel"
    )
    return _spelled("Look", meta, "is_tiff is_mask palette geo nodata fill", geo=geo)


class _Unquoted(str):
    __repr__ = str.__str__


def _spelled(kind: str, value: object, fields: str, /, **given: object) -> str:
    """The text `kind(field=..., ...)`, from the attributes of `value` or from what is `given`."""
    texts = [f"{name}={given[name] if name in given else getattr(value, name)!r}" for name in fields.split()]
    return _Unquoted(f"{kind}({', '.join(texts)})")


def _hash(*plain_values: object) -> str:
    return blake2b(ascii(plain_values).encode(), digest_size=12).hexdigest()
