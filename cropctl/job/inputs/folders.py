"""Sources from a folder of image files, or of other tools' WebDataset tars."""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import groupby
from typing import NamedTuple

from cropctl.errors import InputError, PipelineError
from cropctl.images import EXTENSIONS
from cropctl.job.context import Root
from cropctl.job.inputs.listing import Listing
from cropctl.job.progress import Advance
from cropctl.job.receipts import is_inside
from cropctl.job.sources import ROLES, Part, Ref, Source, stem_of
from cropctl.job.table import Table
from cropctl.plan.stages import Role
from cropctl.storage.folder import Entry


class _Found(NamedTuple):
    name: str
    distinction: str  # what its key gets where another has the same stem
    refs: dict[Role, Ref]
    extras: dict[str, Ref]


def sources_in(
    listing: Listing, root: Root, is_companion: Callable[[str], bool], ignored: Counter[str], advance: Advance
) -> Iterator[Source]:
    """Tars are read only where there is no image file."""
    found: Table[_Found] = Table()
    tars = []
    for entry in listing:
        if entry.name.lower().endswith(".tar") and not listing.why_ignored(entry.name, [".tar"]):
            tars.append(entry)
        elif reason := listing.why_ignored(entry.name):
            ignored[reason] += 1
        elif not is_companion(entry.name):
            stem = stem_of(entry.name)
            extension = entry.name[len(stem) + 1 :]
            found[f"{stem}\0{extension}"] = _Found(
                entry.name, extension, {"image": Ref("images", *entry)}, {}
            )
    if found:
        ignored["tars beside image files"] += len(tars)
    else:
        for tar in tars:
            for number, sample in enumerate(_samples_in(tar, root, ignored)):
                found[f"{stem_of(sample.name)}\0{tar.name}\0{number:012}"] = sample
                advance(0)
    return _keyed(found)


def _keyed(found: Table[_Found]) -> Iterator[Source]:
    coined: set[str] = set()
    for stem, group in groupby(found.values(), lambda sample: stem_of(sample.name)):
        rivals = list(group)
        for name, distinction, refs, extras in rivals:
            key = stem
            if len(rivals) > 1 or stem in coined:
                key = f"{stem}_{distinction}"
                while key in coined:
                    key += "_"
                coined.add(key)
            yield Source(key, name, name, (Part(refs),), extras=extras)


def _samples_in(tar: Entry, root: Root, ignored: Counter[str]) -> Iterator[_Found]:
    from cropctl.shards.foreign import list_tar

    try:
        for key, members in list_tar(root.folder, tar.name):
            extras = {
                extension: Ref("images", tar.name, slot["length"], tar.version, slot)
                for extension, slot in members.items()
            }
            pictures = [e for e in sorted(extras) if f".{e.rpartition('.')[2].lower()}" in EXTENSIONS]
            by_role = {role: e for role in ROLES[1:] for e in pictures if e.startswith(f"{role}.")}
            # Of several, `jpg` is the image sooner than `depth.png`, and a photo sooner than an array.
            candidates = sorted(
                (e for e in pictures if e not in by_role.values()), key=lambda e: ("." in e, e == "npy")
            )
            if not candidates:
                ignored["samples in tars that have no image"] += 1
                continue
            refs = {role: extras.pop(e) for role, e in ({ROLES[0]: candidates[0]} | by_role).items()}
            name = f"{_made_safe(key)}.{candidates[0].rpartition('.')[2]}"
            yield _Found(name, stem_of(tar.name).replace("/", "_"), refs, extras)
    except InputError as error:
        raise PipelineError(str(error)) from None


def _made_safe(key: str) -> str:
    """A tar may call a member `../x` or `/x`, and its key becomes a file's name."""
    if is_inside(key):
        return key
    return "/".join(part.replace("\0", "_") for part in key.split("/") if part.strip(".")) or "_"
