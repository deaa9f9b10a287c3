"""Notices when the images come from several of the splits that their labels name."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import PurePosixPath

from cropctl.core.warnings import WarningKind
from cropctl.errors import PipelineError
from cropctl.labels.formats import LABEL_FORMATS
from cropctl.labels.matching import match_images
from cropctl.labels.reading.finding import Found, files_at
from cropctl.labels.reading.label_set import DatasetLayout, LabelInput, LabelSet

MERGED_SPLITS = WarningKind(
    "merged_splits",
    "the labels name several splits, and the output merges them; give the images as a folder that holds one "
    "folder for each split, and set `output.split: folders` (--split folders)",
)
_SPLIT_WORD = re.compile(r"(?<![a-z])(train|val|test)(id|idation|ing)?(?![a-z])")
_IMAGE_SETS = [f"ImageSets/Main/{split}.txt" for split in ("train", "val", "test")]  # VOC's

Split = tuple[str, frozenset[str]]  # the file that names it, and its images


def warn_of_merged_splits(found: Found, source: LabelInput, labels: LabelSet) -> None:
    if labels.layout and labels.layout.splits:
        splits = list(_in_yaml(found, source, labels.layout))
    elif LABEL_FORMATS[source.format].file_per_image:
        place = PurePosixPath(source.files[0].name)
        lists = found.load(files_at(found.folder, list(place.parents)[1:2], _IMAGE_SETS))
        splits = [(file.short, _listed(file.data, source)) for file in lists]
    else:
        splits = list(_by_file_name(labels))
    if len({images for _, images in splits if images}) > 1:
        for file in {file for file, images in splits if images}:
            labels.warnings.add(MERGED_SPLITS, file)


def _in_yaml(found: Found, source: LabelInput, layout: DatasetLayout) -> Iterator[Split]:
    """A split is given as folders, or as text files that list its images."""
    home = posixpath.dirname(layout.file)
    roots = [PurePosixPath(root) for root in (posixpath.join(home, layout.path), found.base, home)]
    places = [root for root in dict.fromkeys(roots) if not root.is_absolute() and ".." not in root.parts]
    for paths in layout.splits.values():
        images: set[str] = set()
        for path in paths:
            parts = [part for part in path.split("/") if part not in ("", ".", "..")]
            if path.lower().endswith(".txt"):
                # The start of the path may be of another machine, or of Darknet's own folder
                lists = files_at(found.folder, places, ["/".join(parts[i:]) for i in range(len(parts))])
                images.update(*(_listed(file.data, source) for file in found.load(lists[:1])))
            else:
                images.update(_under("/".join(parts[-2:]), source))
        yield found.short_name(layout.file), frozenset(images)


def _under(folder: str, source: LabelInput) -> Iterable[str]:
    """Letter case does not count, since the YAML may have been written on Windows."""
    part = f"/{folder}/".lower()
    return (image for image in source.images if part in f"/{source.images_in}/{image}".lower())


def _listed(text: bytes, source: LabelInput) -> frozenset[str]:
    names = filter(None, map(str.strip, text.decode("utf-8-sig", errors="replace").splitlines()))
    with suppress(PipelineError):  # a list that is only looked at for a warning must not stop the job
        return frozenset(match_images(names, source.images, source.images_in).names)
    return frozenset()


def _by_file_name(labels: LabelSet) -> Iterator[Split]:
    """For files that each label many images, such as `instances_val.json` or `val/labels.json`."""
    by_file = defaultdict(list)
    for image, entry in labels.entries.items():
        by_file[entry.file.short].append(image)
    words = {file: match[-1][0] for file in by_file if (match := _SPLIT_WORD.findall(file.lower()))}
    if len(set(words.values())) > 1:
        yield from ((file, frozenset(by_file[file])) for file in words)
