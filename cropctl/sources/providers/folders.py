"""Sources from a folder of image files, or of other tools' tars, each with a key of its own."""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import accumulate, groupby

from cropctl.core.names import extension_of, stem_of
from cropctl.core.progress import Advance
from cropctl.core.table import Table
from cropctl.errors import InputError
from cropctl.images.names import EXTENSIONS
from cropctl.sources.job import Root
from cropctl.sources.providers.tars import TAR_EXTENSIONS, is_tar, samples_in
from cropctl.sources.source import FileRef, Part, Source
from cropctl.storage.folder import Entry
from cropctl.storage.listing import Listing

Candidates = Table[tuple[Source, str]]  # by stem, each with what its key gets where another has that stem


def sources_in(
    listing: Listing, root: Root, is_companion: Callable[[str], bool], ignored: Counter[str], advance: Advance
) -> Iterator[Source]:
    """Tars are read only where there is no image file."""
    found: Candidates = Table()
    tars, dotted_folders = [], set()
    for entry in listing:
        if is_tar(entry.name) and not listing.why_ignored(entry.name, TAR_EXTENSIONS):
            tars.append(entry)
        elif reason := listing.why_ignored(entry.name, EXTENSIONS):
            ignored[reason] += 1
        elif not is_companion(entry.name):
            stem = stem_of(entry.name)
            extension = entry.name[len(stem) + 1 :]
            key = stem if stem.strip(".") else extension_of(entry.name)[1:] or "_"  # `..` names no file
            found[f"{stem}\0{extension}"] = _source(key, entry), extension
            if "." in (folder := entry.name.rpartition("/")[0]):
                dotted_folders.add(folder)
    if found:
        ignored["tars beside image files"] += len(tars)
        tars.clear()
    for tar in tars:
        try:
            for number, sample in enumerate(samples_in(tar, root, ignored)):
                found[f"{sample.key}\0{tar.name}\0{number:012}"] = (
                    sample,
                    stem_of(tar.name).rpartition("/")[2],
                )
                advance(0)
        except InputError as error:
            yield _source(f"{tar.name}/", tar)._replace(problem=str(error))  # no sample's key ends so
    yield from _keyed(found, _stems_of_folders_named_as_images(dotted_folders))


def _source(key: str, file: Entry) -> Source:
    return Source(key, file.name, file.name, (Part({"image": FileRef("images", *file)}),))


def _stems_of_folders_named_as_images(folders: set[str]) -> set[str]:
    """The sample of a.jpg cannot be written as a.png where a folder has that name."""
    paths = (path for folder in folders for path in accumulate(folder.split("/"), "{}/{}".format))
    return {stem_of(path) for path in paths if extension_of(path) in EXTENSIONS}


def _keyed(found: Candidates, taken: set[str]) -> Iterator[Source]:
    """A coined key sorts after its stem, so a file that already has that name is still to come."""
    for stem, group in groupby(found.values(), lambda candidate: candidate[0].key):
        rivals = list(group)
        if len(rivals) == 1 and stem not in taken:
            yield rivals[0][0]
            continue
        for source, distinction in rivals:
            key = f"{stem}_{distinction}"
            while key in taken:
                key += "_"
            taken.add(key)
            yield source._replace(key=key)
