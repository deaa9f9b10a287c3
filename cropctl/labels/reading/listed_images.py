"""Matches images with their records in files that each list many images, as COCO's and CVAT's do."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import Generic, NamedTuple, TypeVar

from cropctl.errors import PipelineError
from cropctl.labels.matching import plain_spelling
from cropctl.labels.reading.label_set import LabelInput

T = TypeVar("T")


class Listed(NamedTuple, Generic[T]):
    """An image as a label file lists it."""

    file: str  # the label file's name
    name: str  # what that calls the image
    where: str  # the record, as a message shows it
    record: T
    folder: str = ""  # of the image, if the file says so apart from its name


def match_listed(
    source: LabelInput, listed: Sequence[Listed[T]], pattern: str
) -> tuple[dict[str, T], list[T]]:
    """Finds each image's record. Also returns the records that have no image.

    `pattern` is an example of a path that chooses some of the format's files.
    """
    folders = {part for image in source.images for part in image.split("/")[:-1]}
    folders.add(posixpath.basename(source.images_in.rstrip("/")))
    places = {file: _image_folder_of(file, folders) for file in {image.file for image in listed}}
    in_files = Counter(_base_name(image.name) for image in listed)
    present = Counter(map(_base_name, source.images))
    named = defaultdict(list)
    for image in listed:
        base = _base_name(image.name)
        shared = in_files[base] > 1 or present[base] > 1  # then a folder must tell them apart
        named[posixpath.join((image.folder or places[image.file]) if shared else "", image.name)].append(
            image
        )
    matches = source.match(named)
    for image_name, name in matches.names.items():
        if len(named[name]) > 1:
            first, second = named[name][:2]
            raise PipelineError(
                f"{image_name} has labels twice, as {first.where} and {second.where}",
                f"give one file that lists each image once, or a pattern such as '{pattern}'",
            )
    unmatched = [image.record for name in matches.unmatched for image in named[name]]
    return {image: named[name][0].record for image, name in matches.names.items()}, unmatched


def _base_name(name: str) -> str:
    return plain_spelling(name).replace("\\", "/").rpartition("/")[2].rsplit(".", 1)[0]


def _image_folder_of(name: str, folders: Collection[str]) -> str:
    """Guesses which folder of images a file labels: `val` for `val/a.json` or `instances_val.json`."""
    path, _ = posixpath.splitext(name)
    parent, stem = posixpath.split(path)
    words = [stem, *reversed(re.split(r"[_.-]", stem)), *reversed(parent.split("/")[-2:])]
    return next((word for word in words if word and word in folders), "")
