"""Decides which image a name in a label file, or a label file's own name, stands for."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

from cropctl.core.names import NameIndex, normalised, plain_spelling
from cropctl.errors import PipelineError
from cropctl.labels.formats import LABEL_FORMATS

# Folders that only say what kind of file they hold, and so are left out of the comparison
_KIND_FOLDERS = {"", ".", "..", "images", "jpegimages", "labels", "labeltxt", "annotations"}
_LABEL_EXTENSIONS = {format.suffix for format in LABEL_FORMATS.values()}
_IMAGE_EXTENSIONS = {".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".webp"}
_ENCODED_SLASH = re.compile("%2F|%5C", re.IGNORECASE)

Parts = tuple[str, ...]


class NameFitsSeveralImages(PipelineError):
    """One name in the labels fits two images equally well."""


class ImageFitsSeveralNames(PipelineError):
    """Two names in the labels fit one image equally well."""


class Matches(NamedTuple):
    """The name that each image was paired with, and the names that fit no image."""

    names: dict[str, str]  # by image
    unmatched: list[str]


Matcher = Callable[[Iterable[str], Iterable[str], str], Matches]  # as `match_images` is


class _Path(NamedTuple):
    """A path, reduced to the parts that can tell one image from another."""

    text: str
    parts: Parts  # the last has no extension
    extension: str

    @property
    def folders(self) -> Parts:
        return self.parts[:-1]

    @property
    def stem(self) -> str:
        return self.parts[-1]

    def tails(self) -> Iterator[Parts]:
        """Yields the path without its first 0, 1, 2, ... folders."""
        for start in range(len(self.parts)):
            yield self.parts[start:]


class _Claim(NamedTuple):
    """A name's claim to an image. If several names claim one image, the strongest wins."""

    name: _Path
    image: _Path
    shared: int  # how many parts the two end in alike

    @property
    def strength(self) -> tuple[int, int, bool]:
        return self.shared, -len(self.name.parts), self.name.extension == self.image.extension


def match_images(named: Iterable[str], images: Iterable[str], images_in: str = "") -> Matches:
    """Pairs names with images, one to one. A name or an image with two equal matches is an error.

    First come the paths of which one ends with the whole of the other, then the others with the same base
    name. `images_in` is the path of the images' own folder, whose name can tell `train` from `val`.
    """
    image_paths = [_split(image) for image in images]
    stems = {image.stem for image in image_paths}
    extensions = _LABEL_EXTENSIONS | _IMAGE_EXTENSIONS | {image.extension for image in image_paths}
    names = [_split_name(name, extensions, stems) for name in dict.fromkeys(named)]
    names = _respelled(names, image_paths, extensions, stems)
    image_paths = _with_own_folder(image_paths, images_in, names)

    claims = _strongest(_claims(names, image_paths, whole=True))

    # Folders paired above take no part in the looser match: `val/7.txt` is not a label of `train/7.jpg`
    with_folders = [claim for claim in claims.values() if claim.shared > 1]
    name_folders = {claim.name.folders for claim in with_folders}
    image_folders = {claim.image.folders for claim in with_folders}
    spare_names = [name for name in _unclaimed(names, claims) if name.folders not in name_folders]
    spare_images = [
        image for image in image_paths if image.text not in claims and image.folders not in image_folders
    ]
    claims |= _strongest(_claims(spare_names, spare_images, whole=False))

    matched = {image: claim.name.text for image, claim in claims.items()}
    return Matches(matched, [name.text for name in _unclaimed(names, claims)])


def own_folder_name(images_in: str) -> str:
    """Returns the name that sets a folder of images apart: `val` for both `images/val` and `val/images`."""
    folders = _split(f"{images_in}/").folders
    return folders[-1] if folders else ""


def _split(text: str) -> _Path:
    *folders, base = normalised(text).replace("\\", "/").split("/")  # Windows writes backslashes
    stem, extension = posixpath.splitext(base)
    folders = [folder for folder in folders if folder.lower() not in _KIND_FOLDERS]
    return _Path(text, (*folders, stem), extension.lower())


def _split_name(text: str, extensions: Collection[str], stems: Collection[str]) -> _Path:
    """Splits a label's name, which may have no extension (`scan.v1`) or two (`scan.jpg.txt`)."""
    path = _split(text)
    if path.extension not in extensions:
        as_stem = _split(f"{text}.jpg")
        if as_stem.stem in stems:
            return _Path(text, as_stem.parts, "")
    elif path.stem not in stems:
        stem, inner_extension = posixpath.splitext(path.stem)
        if inner_extension.lower() in extensions:
            return _Path(text, (*path.folders, stem), inner_extension.lower())
    return path


def _respelled(
    names: list[_Path], images: list[_Path], extensions: Collection[str], stems: Collection[str]
) -> list[_Path]:
    """Gives each name the images' spelling, where the two differ only as `plain_spelling` allows.

    An exact match always wins, and a spelling that fits two images is left alone.
    """
    image_parts = {part for image in images for part in image.parts}
    spellings = defaultdict[str, list[str]](list)
    for part in image_parts:
        spellings[plain_spelling(part)].append(part)

    def respell(part: str) -> str:
        if part in image_parts:
            return part
        fitting = spellings.get(plain_spelling(part), [])
        return fitting[0] if len(fitting) == 1 else part

    taken = {name.parts for name in names}
    respelled = []
    for name in names:
        path = name
        if name.stem not in stems:  # an encoded name may hide slashes too
            path = _split_name(_ENCODED_SLASH.sub("/", name.text), extensions, stems)
        parts = tuple(map(respell, path.parts))
        if parts in taken:
            respelled.append(name)
        else:
            respelled.append(_Path(name.text, parts, path.extension))
    return respelled


def _with_own_folder(images: list[_Path], images_in: str, names: list[_Path]) -> list[_Path]:
    """Puts the name of the images' folder before their paths, if the names have that folder too."""
    folder = own_folder_name(images_in)
    if not folder:
        return images
    longer = [image._replace(parts=(folder, *image.parts)) for image in images]
    longer_parts = {image.parts for image in longer}
    for name in names:
        if not longer_parts.isdisjoint(name.tails()):
            return longer
    return images


def _claims(names: list[_Path], images: list[_Path], whole: bool) -> Iterator[_Claim]:
    """Finds each name's best image. With `whole`, one path must end with the whole of the other."""
    by_path = NameIndex[_Path]()
    by_tail = NameIndex[_Path]()
    for image in images:
        by_path.add("/".join(image.parts), image)
        for tail in image.tails():
            by_tail.add("/".join(tail), image)
    for name in names:
        for tail in name.tails():
            fitting = _fitting(name, tail, by_path)
            if not fitting and (tail == name.parts or not whole):
                fitting = _fitting(name, tail, by_tail)
            if fitting:
                yield _Claim(name, _only_image(name, fitting), len(tail))
                break


def _fitting(name: _Path, tail: Parts, images: NameIndex[_Path]) -> list[_Path]:
    return images.find(
        ["/".join(tail)],
        lambda image: image.text == name.text,
        lambda image: image.extension == name.extension,
    )


def _only_image(name: _Path, fitting: list[_Path]) -> _Path:
    first, *others = sorted(fitting)
    if others:
        raise NameFitsSeveralImages(
            f"{name.text} fits both the images {first.text} and {others[0].text}",
            "give the labels the same folders and names as the images, or leave one image out",
        )
    return first


def _strongest(claims: Iterable[_Claim]) -> dict[str, _Claim]:
    """Returns the strongest claim to each image."""
    by_image = defaultdict(list)
    for claim in claims:
        by_image[claim.image.text].append(claim)
    for image, rivals in by_image.items():
        rivals.sort(key=lambda claim: claim.strength, reverse=True)
        if len(rivals) > 1 and rivals[0].strength == rivals[1].strength:
            raise ImageFitsSeveralNames(
                f"both {rivals[0].name.text} and {rivals[1].name.text} fit the image {image}",
                "give only the labels that belong to these images",
            )
    return {image: rivals[0] for image, rivals in by_image.items()}


def _unclaimed(names: list[_Path], claims: dict[str, _Claim]) -> list[_Path]:
    """Returns the names that have won no image."""
    winners = {claim.name.text for claim in claims.values()}
    return [name for name in names if name.text not in winners]
