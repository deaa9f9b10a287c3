"""What an image's name shares with the names of its mask, its pair and its labels.

Where no image finds its file, the advice at the end works out the patterns and globs with which they would.
"""

import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import combinations, islice
from typing import TYPE_CHECKING, NamedTuple

from cropctl.config.keys import Config
from cropctl.core.names import extension_of, normalised, stem_of
from cropctl.core.vocabulary import split_in
from cropctl.errors import PipelineError
from cropctl.images.names import EXTENSIONS
from cropctl.storage.globs import Glob, split_glob
from cropctl.storage.listing import Listing
from cropctl.storage.locations import without_credentials

if TYPE_CHECKING:
    from cropctl.labels.formats.matching import Matches

STEM = "{stem}"
BAND = "{band}"

_IMAGES_TO_JUDGE_BY = 200
_IMAGES_TO_GUESS_FROM = 12
_FILES_TRIED_PER_IMAGE = 24
_PRIMES = (7, 17, 53, 151, 503, 1511, 5003, 15013, 50021)
_ANY_EXTENSION = r"\.(?i:nii\.gz|(?!gz\Z)[^./]+)"  # so `a.nii.gz` never has the stem `a.nii`
_WORD = re.compile(r"[^\W\d_]+|\d+")
_TARGET_WORD = re.compile(r"mask|label|seg|ann|truth|target|clean|sharp|(?<![a-z])(gt|hr)", re.IGNORECASE)


class NamePattern:
    """A file name with `{stem}` in it. Unless it ends in an extension, any extension will do."""

    def __init__(self, text: str = STEM) -> None:
        self.text = text
        self.is_bare = text == STEM
        has_extension = extension_of(text) in EXTENSIONS
        self._shown = text if has_extension else f"{text}.*"
        without_extension, ending = self._split_off_extension(text)
        self.before, self.after = without_extension.split(STEM)
        # If two patterns fit one file, the stricter one has it: `a_mask.png` is no `{stem}.png`.
        self.strictness = (len(self.before + self.after), has_extension)
        self._regex = re.compile(
            f"(.*/|){re.escape(self.before)}([^/]+){re.escape(self.after)}{ending}", re.DOTALL
        )

    @staticmethod
    def _split_off_extension(text: str) -> tuple[str, str]:
        """Returns a pattern without its extension, and the regular expression for the extension."""
        extension = extension_of(text)
        if extension in EXTENSIONS:
            return normalised(text[: -len(extension)]), f"(?i:{re.escape(extension)})"
        return normalised(text), _ANY_EXTENSION

    def stem_in(self, name: str) -> str | None:
        """Returns the name's folders and its `{stem}`, or None if the name does not fit."""
        match = self._regex.fullmatch(normalised(name))
        return match[1] + match[2] if match else None

    def fits(self, name: str) -> bool:
        return self.is_bare or self.stem_in(name) is not None

    def name_for(self, stem: str) -> str:
        """Returns the name that this stem would have, as a message shows it."""
        folder, slash, base = stem.rpartition("/")
        return folder + slash + self._shown.replace(STEM, base)


def first_group(pattern: re.Pattern[str], path: str) -> str | None:
    """Returns what the first group of a user's regular expression finds in a path, unless that is empty."""
    match = pattern.search(path)
    if not match:
        return None
    return match[1] or None


# --- Masks and pairs ---


class Naming:
    """How the files of one path are named: by its glob, and by its `name` pattern.

    Each method is a `PairingRule`.
    """

    def __init__(self, glob: str, pattern: NamePattern) -> None:
        self.glob = Glob(glob)
        self.pattern = pattern

    def whole_path(self, name: str) -> str:
        return name

    def without_fixed_folders(self, name: str) -> str:
        return self.glob.without_fixed_folders(name)

    def wildcards_only(self, name: str) -> str:
        """Returns a path made of what the wildcards matched. A `name` pattern still rules the file's name."""
        file = name.rpartition("/")[2]
        if self.pattern.is_bare:
            stem = "/".join(self.glob.matched_in_file_name(name)) or "*"
            file = stem + extension_of(file)
        return "/".join([*self.glob.matched_in_folders(name), file])


PairingRule = Callable[[Naming, str], str]  # reduces a file's path to what its partner's must equal


def pairing_rules(images: Naming, companions: Naming) -> list[PairingRule]:
    """Returns the rules that may pair two paths' files, the plainest first.

    One rule must serve all the files. Otherwise, under `1*.jpg`, a 12.jpg with no mask would get 2.png.
    """
    rules: list[PairingRule] = [Naming.whole_path]
    if images.glob.fixed_folders or companions.glob.fixed_folders:
        rules.append(Naming.without_fixed_folders)
    if images.glob.wildcards and companions.glob.wildcards:
        rules.append(Naming.wildcards_only)
    return rules


# --- Labels, tables and lists of images ---


class LabelMatcher:
    """Does what `match_images` does, after cutting both sides' names down to what they share.

    A label may still have its image's whole name, as COCO's `file_name` does.
    """

    def __init__(self, config: Config) -> None:
        self._has_bands = BAND in config.input.name  # such an image is named by its stem already
        self._pattern = NamePattern(STEM if self._has_bands else config.input.name)
        self._fixed_folders: set[str] = set()  # of both globs, if each has some
        if config.input.labels and config.input.labels.path:
            of_images = Glob(split_glob(config.input.images)[1]).fixed_folders
            of_labels = Glob(split_glob(config.input.labels.path)[1]).fixed_folders
            if of_images and of_labels:
                self._fixed_folders = of_images | of_labels

    def __call__(self, named: Iterable[str], images: Iterable[str], images_in: str) -> "Matches":
        from cropctl.labels.formats.matching import match_images

        label_names = list(named)
        image_names = list(images)
        if self._pattern.is_bare and not self._fixed_folders:
            matches = match_images(label_names, image_names, images_in)
        else:
            matches = self._match_shortened(label_names, image_names, images_in)
        if label_names and image_names and not matches.names:
            self._stop_if_a_pattern_would_match(label_names, image_names)
        return matches

    def _match_shortened(self, label_names: list[str], image_names: list[str], images_in: str) -> "Matches":
        from cropctl.labels.formats.matching import Matches, match_images

        images = _by_short_name(image_names, self._shortened)
        image_stems = set(map(_base_stem, images))

        def shortened_label(name: str) -> str:
            # A label that is named by a stem already must not be cut again.
            return self._shortened(name, keeps_file_name=_base_stem(name) in image_stems)

        labels = _by_short_name(label_names, shortened_label)
        matches = match_images(labels, images, images_in)
        names = {images[image]: labels[name] for image, name in matches.names.items()}
        return Matches(names, [labels[name] for name in matches.unmatched])

    def _shortened(self, path: str, keeps_file_name: bool = False) -> str:
        *folders, file = path.replace("\\", "/").split("/")
        if not keeps_file_name:
            file = self._without_pattern(file)
        kept_folders = [folder for folder in folders if folder not in self._fixed_folders]
        return "/".join([*kept_folders, file])

    def _without_pattern(self, file: str) -> str:
        """Cuts off what the pattern has around `{stem}`."""
        before = self._pattern.before
        after = self._pattern.after
        # A label's name may have no extension, or two: `12_sat`, `12_sat.jpg.txt`.
        without_extension = stem_of(file)
        for stem in (without_extension, stem_of(without_extension), file):
            if stem.startswith(before) and stem.endswith(after) and len(stem) > len(before + after):
                return stem[len(before) : len(stem) - len(after)] + file[len(stem) :]
        return file

    def _stop_if_a_pattern_would_match(self, label_names: list[str], image_names: list[str]) -> None:
        pattern = _pattern_for_stems(image_names, set(map(_base_stem, label_names)))
        if pattern and pattern != self._pattern.text and not self._has_bands:
            raise PipelineError(
                f"the labels are named like {posixpath.basename(min(label_names))}, and the images like "
                f"{min(image_names)}",
                f'set `input.name: "{pattern}"` (--name)',
            )


def _by_short_name(names: list[str], shortened: Callable[[str], str]) -> dict[str, str]:
    by_short_name: dict[str, str] = {}
    for name in names:
        first = by_short_name.setdefault(shortened(name), name)
        if first != name:
            raise PipelineError(f"{first} and {name} stand for the same image", "remove or rename one")
    return by_short_name


def _base_stem(path: str) -> str:
    return stem_of(path.replace("\\", "/").rpartition("/")[2])


# --- Advice ---


class _Form(NamedTuple):
    """How the files of one side are named: the images, or their masks or pairs."""

    folders: tuple[str, ...]  # `*` for each that the other side has too
    pattern: str

    def shared_part(self, name: str) -> list[str] | None:
        """Returns what the wildcards match in a name, and then its other parts up to the end of its stem."""
        stem = NamePattern(self.pattern).stem_in(name)
        if not stem:
            return None
        parts = stem.split("/")
        if len(parts) <= len(self.folders):
            return None
        shared = []
        for folder, part in zip(self.folders, parts, strict=False):
            if folder == "*":
                shared.append(part)
            elif folder != part:
                return None
        return shared + parts[len(self.folders) :]

    def path_for(self, shared: list[str]) -> str:
        """Returns the path, without an extension, that has this `shared_part`."""
        shared_folders = iter(shared[:-1])
        parts = []
        for folder in self.folders:
            parts.append(next(shared_folders, "") if folder == "*" else folder)
        parts += shared_folders
        parts.append(self.pattern.replace(STEM, shared[-1]))
        return "/".join(parts)

    def glob_in(self, listing: Listing) -> str:
        """Returns an absolute path, which means the same in a pipeline file and on the command line."""
        return "/".join([without_credentials(listing.folder.location), *self.folders])


class _Guess(NamedTuple):
    """A way in which images and their files may be named."""

    images: _Form
    companions: _Form


def advice_on_names(images: Listing, companions: Listing, kind: str, patterns: tuple[str, str]) -> str | None:
    """Returns the settings that would pair the images with their masks or pairs, ready to paste.

    `patterns` are the name patterns of both sides as they are now.
    """
    if images.is_cropctl_output or BAND in patterns[0]:
        return None
    files = {stem_of(name): name for name in _picture_names(companions)}
    shares_folder = images.folder.location == companions.folder.location
    guesses = _best_guesses(_picture_names(images), files, shares_folder)
    guesses = [guess for guess in guesses if not _crosses_splits(guess, images, companions)]
    if not guesses:
        return None
    best, *rivals = guesses

    settings = []
    if best.images.folders != best.companions.folders:
        if "/".join(best.images.folders) != images.glob:
            settings.append(f"`input.images: {_quoted(best.images.glob_in(images))}`")
        if "/".join(best.companions.folders) != companions.glob:
            settings.append(f"`input.{kind}s.path: {_quoted(best.companions.glob_in(companions))}`")
    image_pattern, companion_pattern = patterns
    if best.images.pattern != image_pattern:
        settings.append(f'`input.name: "{best.images.pattern}"` (--name)')
    if best.companions.pattern != companion_pattern:
        settings.append(f'`input.{kind}s.name: "{best.companions.pattern}"` (--{kind}-name)')
    if not settings:
        return None

    advice = f"set {' and '.join(settings)}"
    other_patterns = []
    for rival in rivals:
        if rival.images == best.images and rival.companions.folders == best.companions.folders:
            other_patterns.append(f'"{rival.companions.pattern}"')
    if other_patterns:
        advice += f"; the {kind}s' name could also be {' or '.join(other_patterns[:3])}"
    return advice


def patterns_that_pair(images: Sequence[str], files: Sequence[str]) -> list[tuple[str, str]]:
    """Returns the name patterns of both sides under which most images find a file. No name has a folder."""
    guesses = _best_guesses(list(images), {stem_of(name): name for name in files}, shares_folder=False)
    alike = [guess for guess in guesses if guess.images == guesses[0].images]
    return [(guess.images.pattern, guess.companions.pattern) for guess in alike]


def _pattern_for_stems(images: Collection[str], stems: Collection[str]) -> str | None:
    """Returns the `input.name` under which most images have one of these stems, which have no folders."""
    sample = _spread(sorted(name.rpartition("/")[2] for name in images), _IMAGES_TO_JUDGE_BY)
    patterns = []
    for image in _spread(sample, _IMAGES_TO_GUESS_FROM):
        patterns += [pattern for pattern, _ in _patterns_that_fit(image, sample)]
    for pattern in sorted(dict.fromkeys(patterns), key=len):
        stem_in = NamePattern(pattern).stem_in
        matched = sum(stem_in(image) in stems for image in sample)
        if matched * 2 >= len(sample):
            return pattern
    return None


def _best_guesses(images: list[str], files: Mapping[str, str], shares_folder: bool) -> list[_Guess]:
    """Returns the guesses that pair the most images, the likeliest first. `files` are by their stems."""
    sample = _spread(images, _IMAGES_TO_JUDGE_BY)
    scores: dict[_Guess, int] = {}
    for image in _spread(sample, _IMAGES_TO_GUESS_FROM):
        for image_pattern, stem in _patterns_that_fit(image, sample):
            for file, file_pattern in islice(_files_with(stem, files), _FILES_TRIED_PER_IMAGE):
                image_form = _Form(_folders_as_glob(image, file), image_pattern)
                file_form = _Form(_folders_as_glob(file, image), file_pattern)
                guess = _Guess(image_form, file_form)
                if shares_folder and not _is_right_way_round(guess, image, file):
                    continue
                if guess not in scores:
                    scores[guess] = _count_paired(guess, sample, files)
    best_score = max(scores.values(), default=0)
    if best_score == 0:
        return []
    return sorted((guess for guess, score in scores.items() if score == best_score), key=_unlikeliness)


def _unlikeliness(guess: _Guess) -> tuple[int, bool, int]:
    # The shortest pattern leaves the longest stem. Of Cityscapes' kinds of mask, `labelIds` is the usual one.
    return len(guess.images.pattern), "label" not in guess.companions.pattern, len(guess.companions.pattern)


def _count_paired(guess: _Guess, sample: list[str], files: Collection[str]) -> int:
    """Counts the images that find a file. Returns 0 if most do not, since those few did so by chance."""
    fitting = 0
    paired = 0
    for image in sample:
        shared = guess.images.shared_part(image)
        if shared:
            fitting += 1
            if guess.companions.path_for(shared) in files:
                paired += 1
    if paired * 2 < fitting or paired * 10 < len(sample):
        return 0
    return paired


def _patterns_that_fit(image: str, sample: list[str]) -> Iterator[tuple[str, str]]:
    """Yields the patterns that fit this image and a fair share of the sample, each with the image's stem."""
    base = stem_of(image).rpartition("/")[2]
    bases = [stem_of(name).rpartition("/")[2] for name in sample]
    for start, end in combinations(_word_edges(base), 2):
        before, stem, after = base[:start], base[start:end], base[end:]
        starts_with_word = stem[0].isalnum() or not before
        ends_with_word = stem[-1].isalnum() or not after
        if not (starts_with_word and ends_with_word):
            continue
        fitting = sum(other.startswith(before) and other.endswith(after) for other in bases)
        if fitting * 5 >= len(bases):
            yield before + STEM + after, stem


def _files_with(stem: str, files: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Yields the files that have `stem` as whole words of their name, each with its pattern."""
    for path, file in files.items():
        if stem not in path:
            continue
        base = path.rpartition("/")[2]
        edges = _word_edges(base)
        for start in edges:
            end = start + len(stem)
            if base.startswith(stem, start) and end in edges:
                yield file, base[:start] + STEM + base[end:]


def _word_edges(name: str) -> list[int]:
    edges = {0, len(name)}
    for word in _WORD.finditer(name):
        edges.update(word.span())
    return sorted(edges)


def _folders_as_glob(name: str, partner: str) -> tuple[str, ...]:
    """Returns the name's folders, with `*` for the partner's. They end at the last that is not shared."""
    partner_folders = partner.split("/")[:-1]
    folders = ["*" if folder in partner_folders else folder for folder in name.split("/")[:-1]]
    while folders and folders[-1] == "*":
        folders.pop()
    return tuple(folders)


def _is_right_way_round(guess: _Guess, image: str, file: str) -> bool:
    """True if, of two files in one folder, `image` is the likelier one to be the image."""
    return guess.images != guess.companions and _signs_of_image(image) > _signs_of_image(file)


def _signs_of_image(name: str) -> tuple[bool, bool]:
    """Returns what tells an image from its target: it has no word such as `mask`, or else it is a JPEG."""
    return not _TARGET_WORD.search(name), extension_of(name) in (".jpg", ".jpeg")


def _crosses_splits(guess: _Guess, images: Listing, companions: Listing) -> bool:
    """True if the guess gives `test` the masks of `train`. Splits often repeat each other's file names."""
    image_splits = _splits_in_path(guess.images.glob_in(images))
    companion_splits = _splits_in_path(guess.companions.glob_in(companions))
    return bool(image_splits - companion_splits and companion_splits - image_splits)


def _splits_in_path(path: str) -> set[str]:
    splits = set()
    for folder in path.split("/"):
        if split := split_in(folder):
            splits.add(split[0])
    return splits


def _picture_names(listing: Listing) -> list[str]:
    return sorted(entry.name for entry in listing if not listing.why_ignored(entry.name, EXTENSIONS))


def _spread(names: Sequence[str], count: int) -> list[str]:
    """Returns about `count` of the names. The step is a prime, so that kinds which alternate all occur."""
    step = max((prime for prime in _PRIMES if prime * count <= len(names)), default=1)
    return list(names[::step])


def _quoted(path: str) -> str:
    """Quotes a path for YAML."""
    return "'" + path.replace("'", "''") + "'"
