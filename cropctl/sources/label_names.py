"""Matches labels with images whose names have more in them than the two share."""

import posixpath
from collections.abc import Callable, Iterable

from cropctl.config.keys import Config
from cropctl.core.names import stem_of
from cropctl.errors import PipelineError
from cropctl.labels.formats.matching import Matches, match_images
from cropctl.sources.name_advice import pattern_for_stems
from cropctl.sources.naming import NamePattern
from cropctl.storage.listing import Glob, split_glob


class LabelMatcher:
    """Does what `match_images` does, after it has cut both sides' names down to what they share.

    A label may still have its image's whole name, as COCO's `file_name` does.
    """

    def __init__(self, config: Config) -> None:
        self._pattern = NamePattern(config.input.name)
        paths = config.input.images, (config.input.labels and config.input.labels.path) or ""
        ours, theirs = (Glob(split_glob(path)[1]).fixed_folders for path in paths)
        self._fixed_folders = ours | theirs if ours and theirs else set()

    def __call__(self, named: Iterable[str], images: Iterable[str], images_in: str) -> Matches:
        named, images = list(named), list(images)
        if self._pattern.is_bare and not self._fixed_folders:
            matches = match_images(named, images, images_in)
        else:
            matches = self._match_shortened(named, images, images_in)
        if named and images and not matches.names:
            self._refuse_with_pattern(named, images)
        return matches

    def _match_shortened(self, named: list[str], images: list[str], images_in: str) -> Matches:
        pictures = _by_short_name(images, self._shortened)
        # A label that is named by a stem already must not be cut again.
        stems = {_base_stem(picture) for picture in pictures}
        labels = _by_short_name(named, lambda name: self._shortened(name, _base_stem(name) in stems))
        matches = match_images(labels, pictures, images_in)
        names = {pictures[image]: labels[name] for image, name in matches.names.items()}
        return Matches(names, [labels[name] for name in matches.unmatched])

    def _shortened(self, path: str, keeps_file_name: bool = False) -> str:
        *folders, file = path.replace("\\", "/").split("/")
        before, after = self._pattern.before, self._pattern.after
        # A label's name may have no extension, or two: `12_sat`, `12_sat.jpg.txt`.
        once = stem_of(file)
        for stem in () if keeps_file_name else (once, stem_of(once), file):
            if stem.startswith(before) and stem.endswith(after) and len(stem) > len(before + after):
                file = stem[len(before) : len(stem) - len(after)] + file[len(stem) :]
                break
        return "/".join([*(folder for folder in folders if folder not in self._fixed_folders), file])

    def _refuse_with_pattern(self, named: list[str], images: list[str]) -> None:
        pattern = pattern_for_stems(images, set(map(_base_stem, named)))
        if pattern and pattern != self._pattern.text:
            raise PipelineError(
                f"the labels are named like {posixpath.basename(min(named))}, and the images like "
                f"{min(images)}",
                f'set `input.name: "{pattern}"` (--name)',
            )


def _by_short_name(names: list[str], shortened: Callable[[str], str]) -> dict[str, str]:
    by_short_name: dict[str, str] = {}
    for name in names:
        if (other := by_short_name.setdefault(shortened(name), name)) != name:
            raise PipelineError(f"{other} and {name} stand for the same image", "remove or rename one")
    return by_short_name


def _base_stem(path: str) -> str:
    return stem_of(path.replace("\\", "/").rpartition("/")[2])
