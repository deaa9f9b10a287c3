"""Stops for files whose names differ only in a well-known mark of a band, such as `_B04` or `-ch2`.

They may be the channels of one image, or else wells of a plate or chapters of a book. Only the user knows.
Once they are joined, it recognises the masks that lie among them. nnU-Net's folders leave no doubt.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from posixpath import basename
from typing import NamedTuple

from cropctl.core.names import extension_of, stem_of
from cropctl.errors import Choice, NeedsChoice
from cropctl.images.names import EXTENSIONS
from cropctl.sources.band_names import BandName, BandPattern, in_natural_order
from cropctl.sources.layouts.download import Download, Reading
from cropctl.sources.layouts.words import common_folder, joined
from cropctl.sources.name_patterns import BAND, STEM

# Landsat and Sentinel-2; Harmony, Leica and Keyence; MetaMorph and ImageXpress
_BAND = r"B(?:\d\d?|8A)(?:_[126]0m)?(?![0-9A-Za-z])|(?i:band_?|ch)\d\d?(?!\d)|w\d(?!\d{1,4}\b)"
_MARK = re.compile(rf"(?:^|[-_ \0])({_BAND})")
_RESOLUTION = re.compile(r"_[126]0m$")
_RESOLUTION_FOLDER = re.compile(r"(?:^|/)R[126]0m$")  # of Sentinel-2's level 2A
# These have a band's mark too: Sentinel-2's masks of quality, and ImageXpress's thumbnails.
_BY_PRODUCTS = ("MSK_*", "*_thumb*")
_LEAST_SHARE = 0.25  # of the pictures. A scene also has previews and masks of quality
_NNUNET_FOLDER = re.compile(r"/imagesT[rs]/*\Z")
_NNUNET_MODALITY = re.compile(r"_(00\d\d)\.[^_\0]+\0")


class _MarkedFile(NamedTuple):
    path: str
    folder: str  # that all the bands of its image share
    before: str  # the mark, in its stem
    band: str
    after: str


def nnunet_name(download: Download) -> str | None:
    """Returns the `input.name` of images that are named as nnU-Net has them: `imagesTr/CASE_0000.nii.gz`."""
    if download.given("name") or download.ignores("bands"):
        return None
    counts = Counter[str]()
    for folder, group in download.pictures.items():
        if _NNUNET_FOLDER.search(f"/{download.location_of(folder)}"):
            modalities = _NNUNET_MODALITY.findall(group.text)
            if len(modalities) < group.count:
                return None
            counts.update(modalities)
    if "0000" not in counts:
        return None
    if len(counts) == 1:
        return f"{STEM}_0000"
    if counts["0000"] == 1:  # the numbers may as well be those of the cases
        return None
    return f"{STEM}_{BAND}"


def stop_for_bands(download: Download, may_stop: bool) -> None:
    """Raises `NeedsChoice`, unless the user has given a name pattern or has said that these are no bands."""
    if download.given("name") or download.ignores("bands") or not _MARK.search(download.excerpt):
        return
    images = _images_of_several_bands(_marked_files(download))
    pictures = sum(group.count for group in download.pictures.values())
    if not images or sum(map(len, images)) < _LEAST_SHARE * pictures:
        return
    if not may_stop:
        download.findings.choose(
            f"a run would stop without --name '{_pattern_for(images)}' or --ignore bands"
        )
        return
    first, second, *_ = images[0]
    raise NeedsChoice(
        f"{download.shown(first.path)} and {download.shown(second.path)} may be two bands of one image",
        [
            Choice("to join the bands of each image", _keys_for(download, images)),
            Choice("to read each file as an image", {"ignore": ["bands"]}),
        ],
    )


def masks_among_bands(download: Download) -> list[Reading]:
    """Finds `a/mask.tif` beside `a/B04.tif`, and the like, where `input.name` has `{band}`."""
    readings = []
    for band in sorted(download.masks_among_bands):
        name = download.config.input.name.replace(BAND, band)
        glob = name.replace(STEM, "*").removeprefix("*/")
        if extension_of(name) not in EXTENSIONS:
            glob += ".*"
        roots = list(download.pictures)
        folder = common_folder(roots)
        keys = {"images": folder, "masks.path": folder, "masks.name": name}
        readings.append(Reading("masks", f"masks named {name}", keys, image_roots=roots, patterns=[glob]))
    return readings


def _by_product_glob(name: str) -> str | None:
    return next((glob for glob in _BY_PRODUCTS if fnmatchcase(name, glob)), None)


def _marked_files(download: Download) -> Iterator[_MarkedFile]:
    for group in download.pictures.values():
        folder = _RESOLUTION_FOLDER.sub("", group.folder)
        for name in group.names:
            stem = stem_of(name)
            marks = list(_MARK.finditer(stem))
            if marks and not _by_product_glob(name):
                start, end = marks[-1].span(1)  # an earlier one may be a well, as in `B02_s1_w1`
                yield _MarkedFile(group.path(name), folder, stem[:start], stem[start:end], stem[end:])


def _images_of_several_bands(files: Iterable[_MarkedFile]) -> list[list[_MarkedFile]]:
    by_image = defaultdict(list)
    for file in sorted(files):
        by_image[file.folder, file.before, _shared_ending(file)].append(file)
    return [files for files in by_image.values() if len({file.band for file in files}) > 1]


def _shared_ending(file: _MarkedFile) -> str:
    """Returns what follows the mark, without the id or the stain that MetaMorph writes right after it."""
    if file.band.startswith("w"):
        return re.sub(r"^[^_]*", "", file.after)
    return file.after


def _pattern_for(images: Sequence[Sequence[_MarkedFile]]) -> str:
    """Returns the value of `--name` that joins these files, such as `{stem}_{band}`."""
    files = [file for image in images for file in image]
    return _pattern_before_band(files[0]) + BAND + _pattern_after_band(files)


def _pattern_before_band(file: _MarkedFile) -> str:
    if not file.before:  # as in `a/B04.tif`, where the folder names the image
        return f"{STEM}/"
    separator = file.before[-1]
    lies_in_shared_folder = file.path == joined(file.folder, basename(file.path))
    if lies_in_shared_folder:
        return STEM + separator
    return f"R*/{STEM}{separator}"  # its bands are spread over R10m, R20m and R60m


def _pattern_after_band(files: Sequence[_MarkedFile]) -> str:
    ending = _shared_ending(files[0])
    if any(_shared_ending(file) != ending for file in files):  # so the ending tells the images apart
        ending = re.sub(r"[0-9A-Za-z].*", STEM, ending) or STEM
    if any(file.after != _shared_ending(file) for file in files):  # an id or a stain follows the band
        return f"*{ending}"
    return ending


def _keys_for(download: Download, images: Sequence[Sequence[_MarkedFile]]) -> dict[str, str | list[str]]:
    """Returns the pattern, and also the bands if the pattern alone would read any picture otherwise."""
    name = _pattern_for(images)
    marks = {file.path: file.band for image in images for file in image}
    bands = _finest_of_each(marks.values())
    pattern = BandPattern(name, None)
    keys: dict[str, str | list[str]] = {"name": name}
    ignored = set()
    for group in download.pictures.values():
        for file in group.names:
            parsed = pattern.parse(group.path(file)) or BandName("", "")
            if glob := _by_product_glob(file):
                ignored.add(glob)
            elif parsed.band != marks.get(group.path(file), ""):
                keys["bands"] = bands
    return keys | {"ignore": sorted(ignored)}


def _finest_of_each(bands: Iterable[str]) -> list[str]:
    """Sentinel-2 repeats a band at each coarser resolution: B04_10m, B04_20m and B04_60m."""
    finest: dict[str, str] = {}
    for band in in_natural_order(set(bands)):
        finest.setdefault(_RESOLUTION.sub("", band), band)
    return list(finest.values())
