"""Decides which image a name in a label file, or a label file's own name, stands for."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple
from urllib.parse import unquote

from cropctl.core.names import NameIndex, normalised
from cropctl.errors import PipelineError
from cropctl.labels.formats import LABEL_FORMATS

# Folders that only say what kind of file they hold, and so are left out of the comparison
_KIND_FOLDERS = {"", ".", "..", "images", "jpegimages", "labels", "labeltxt", "annotations"}
_EXTENSIONS = {format.suffix for format in LABEL_FORMATS.values()}
_EXTENSIONS |= {".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".webp"}
_SLASH = re.compile("%2F|%5C", re.IGNORECASE)

Parts = tuple[str, ...]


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

    def tails(self) -> Iterator[Parts]:
        """The path without its first 0, 1, 2, ... folders."""
        return (self.parts[i:] for i in range(len(self.parts)))


class _Claim(NamedTuple):
    """A name's claim to an image. If several names claim one image, the strongest wins."""

    name: _Path
    image: _Path
    shared: int  # how many parts they end in alike

    @property
    def strength(self) -> tuple[int, int, bool]:
        return self.shared, -len(self.name.parts), self.name.extension == self.image.extension


def match_images(named: Iterable[str], images: Iterable[str], images_in: str = "") -> Matches:
    """Pairs names with images, one to one. A name or an image with two equal matches is an error.

    First come the paths of which one ends with the whole of the other, then the others with the same base
    name. `images_in` is the path of the images' own folder, whose name can tell `train` from `val`.
    """
    pictures = [_split(image) for image in images]
    stems = {picture.parts[-1] for picture in pictures}
    extensions = _EXTENSIONS | {picture.extension for picture in pictures}
    names = [_split_name(name, extensions, stems) for name in dict.fromkeys(named)]
    names = _respelled(names, pictures, extensions)
    pictures = _with_own_folder(pictures, images_in, names)

    claims = _strongest(_claims(names, pictures, whole=True))
    # Folders paired above take no part in the looser match: `val/7.txt` is not a label of `train/7.jpg`
    agreed = [claim for claim in claims.values() if claim.shared > 1]
    name_folders = {claim.name.parts[:-1] for claim in agreed}
    image_folders = {claim.image.parts[:-1] for claim in agreed}
    used = {claim.name.text for claim in claims.values()}
    spare_names = [n for n in names if n.text not in used and n.parts[:-1] not in name_folders]
    spare_pictures = [p for p in pictures if p.text not in claims and p.parts[:-1] not in image_folders]
    claims |= _strongest(_claims(spare_names, spare_pictures, whole=False))

    used = {claim.name.text for claim in claims.values()}
    matched = {image: claim.name.text for image, claim in claims.items()}
    return Matches(matched, [name.text for name in names if name.text not in used])


def own_folder_name(images_in: str) -> str:
    """The name that sets a folder of images apart: `val` for both `images/val` and `val/images`."""
    return "".join(_split(f"{images_in}/").parts[-2:-1])


def plain_spelling(name: str) -> str:
    """A name without percent-encoding or stray spaces, which labelling tools add and remove."""
    return " ".join(normalised(unquote(name)).split())


def _split(text: str) -> _Path:
    *folders, base = normalised(text).replace("\\", "/").split("/")  # Windows writes backslashes
    stem, extension = posixpath.splitext(base)
    return _Path(text, (*(f for f in folders if f.lower() not in _KIND_FOLDERS), stem), extension.lower())


def _split_name(text: str, extensions: Collection[str], stems: Collection[str]) -> _Path:
    """Splits a label's name, which may have no extension (`scan.v1`) or two (`scan.jpg.txt`)."""
    path = _split(text)
    if path.extension not in extensions:
        whole = _split(f"{text}.jpg")
        return _Path(text, whole.parts, "") if whole.parts[-1] in stems else path
    stem, inner = posixpath.splitext(path.parts[-1])
    if path.parts[-1] not in stems and inner.lower() in extensions:
        return _Path(text, (*path.parts[:-1], stem), inner.lower())
    return path


def _respelled(names: list[_Path], pictures: list[_Path], extensions: Collection[str]) -> list[_Path]:
    """Gives each name the images' spelling, where they differ only as `plain_spelling` allows.

    An exact match always wins, and a spelling that fits two images is left alone.
    """
    stems = {picture.parts[-1] for picture in pictures}
    known = {part for picture in pictures for part in picture.parts}
    spellings = defaultdict(list)
    for part in known:
        spellings[plain_spelling(part)].append(part)
    taken = {name.parts for name in names}

    def respell_part(part: str) -> str:
        fitting = [] if part in known else spellings.get(plain_spelling(part), [])
        return fitting[0] if len(fitting) == 1 else part

    def respell(name: _Path) -> _Path:
        # An encoded name may hide slashes too
        path = name if name.parts[-1] in stems else _split_name(_SLASH.sub("/", name.text), extensions, stems)
        parts = tuple(map(respell_part, path.parts))
        return name if parts in taken else _Path(name.text, parts, path.extension)

    return list(map(respell, names))


def _with_own_folder(pictures: list[_Path], images_in: str, names: list[_Path]) -> list[_Path]:
    """Puts the name of the images' folder before their paths, if the names have it there too."""
    if not (folder := own_folder_name(images_in)):
        return pictures
    longer = [picture._replace(parts=(folder, *picture.parts)) for picture in pictures]
    paths = {picture.parts for picture in longer}
    return longer if any(tail in paths for name in names for tail in name.tails()) else pictures


def _claims(names: list[_Path], pictures: list[_Path], whole: bool) -> Iterator[_Claim]:
    """Finds each name's best image. With `whole`, one path must end with the whole of the other."""
    by_path, by_tail = NameIndex[_Path](), NameIndex[_Path]()
    for picture in pictures:
        by_path.add("/".join(picture.parts), picture)
        for tail in picture.tails():
            by_tail.add("/".join(tail), picture)
    for name in names:
        for tail in name.tails():
            found = _fitting(name, tail, by_path)
            if not found and (tail == name.parts or not whole):
                found = _fitting(name, tail, by_tail)
            if found:
                yield _Claim(name, _only(name, found), len(tail))
                break


def _fitting(name: _Path, tail: Parts, pictures: NameIndex[_Path]) -> list[_Path]:
    return pictures.find(
        ["/".join(tail)], lambda p: p.text == name.text, lambda p: p.extension == name.extension
    )


def _only(name: _Path, found: list[_Path]) -> _Path:
    first, *others = sorted(found)
    if others:
        raise PipelineError(
            f"{name.text} fits both the images {first.text} and {others[0].text}",
            "give the labels the same folders and names as the images, or leave one image out",
        )
    return first


def _strongest(claims: Iterable[_Claim]) -> dict[str, _Claim]:
    by_image = defaultdict(list)
    for claim in claims:
        by_image[claim.image.text].append(claim)
    for image, rivals in by_image.items():
        rivals.sort(key=lambda claim: claim.strength, reverse=True)
        if len(rivals) > 1 and rivals[0].strength == rivals[1].strength:
            raise PipelineError(
                f"both {rivals[0].name.text} and {rivals[1].name.text} fit the image {image}",
                "give only the labels that belong to these images",
            )
    return {image: rivals[0] for image, rivals in by_image.items()}
