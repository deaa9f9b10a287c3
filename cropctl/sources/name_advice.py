"""When no image finds its mask, pair or labels, works out the patterns and globs with which they would."""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import combinations, islice
from typing import NamedTuple

from cropctl.core.names import extension_of, stem_of
from cropctl.core.vocabulary import split_in
from cropctl.images.names import EXTENSIONS
from cropctl.sources.naming import STEM, NamePattern
from cropctl.storage.listing import Listing
from cropctl.storage.locations import without_credentials

_SAMPLE, _EXAMPLES, _PARTNERS = 200, 12, 24  # images to judge a guess by; to guess from; and files for each
_PRIMES = (7, 17, 53, 151, 503, 1511, 5003, 15013, 50021)
_WORD = re.compile(r"[^\W\d_]+|\d+")
_TARGET_WORD = re.compile(r"mask|label|seg|ann|truth|target|clean|sharp|(?<![a-z])(gt|hr)", re.IGNORECASE)


class _Form(NamedTuple):
    """How the files of one side are named."""

    folders: tuple[str, ...]  # `*` for each that the other side has too
    pattern: str

    def shared_part(self, name: str) -> list[str] | None:
        """What the wildcards match in a name, and then the rest of it up to the end of its stem."""
        parts = (NamePattern(self.pattern).stem_in(name) or "").split("/")
        levels = list(zip(self.folders, parts[:-1], strict=False))
        if not parts[-1] or len(levels) < len(self.folders) or any(f not in ("*", p) for f, p in levels):
            return None
        return [part for folder, part in levels if folder == "*"] + parts[len(levels) :]

    def path_for(self, shared: list[str]) -> str:
        """The inverse of `shared_part`, without an extension."""
        parts = iter(shared[:-1])
        folders = [next(parts, "") if folder == "*" else folder for folder in self.folders]
        return "/".join([*folders, *parts, self.pattern.replace(STEM, shared[-1])])


class _Guess(NamedTuple):
    images: _Form
    others: _Form


def advice_on_names(images: Listing, others: Listing, kind: str, given: tuple[str, str]) -> str | None:
    """The settings that would pair the images with their masks or pairs, ready to paste.

    `given` are the name patterns of both sides as they are now.
    """
    files = {stem_of(name): name for name in _pictures(others)}
    is_shared = images.folder.location == others.folder.location
    guesses = _best_guesses(_pictures(images), files, is_shared)
    guesses = [guess for guess in guesses if not _crosses_splits(guess, images, others)]
    if not guesses or images.is_cropctl_output:
        return None
    (ours, theirs), *rivals = guesses
    settings = [
        f"`input.{key}: {_quoted(_path(listing, form))}`"
        for key, listing, form in [("images", images, ours), (f"{kind}s.path", others, theirs)]
        if ours.folders != theirs.folders and "/".join(form.folders) != listing.glob
    ]
    if ours.pattern != given[0]:
        settings.append(f'`input.name: "{ours.pattern}"` (--name)')
    if theirs.pattern != given[1]:
        settings.append(f'`input.{kind}s.name: "{theirs.pattern}"` (--{kind}-name)')
    if not settings:
        return None
    same_images = (guess.others for guess in rivals if guess.images == ours)
    choices = [f'"{form.pattern}"' for form in same_images if form.folders == theirs.folders]
    also = f"; the {kind}s' name could also be {' or '.join(choices[:3])}" if choices else ""
    return f"set {' and '.join(settings)}{also}"


def pattern_for_stems(images: Collection[str], stems: Collection[str]) -> str | None:
    """The `input.name` under which most of the images have one of these stems, which have no folders."""
    sample = _spread(sorted(name.rpartition("/")[2] for name in images), _SAMPLE)
    patterns = dict.fromkeys(p for name in _spread(sample, _EXAMPLES) for p, _ in _readings(name, sample))

    def found(pattern: str) -> int:
        return sum(stem in stems for stem in map(NamePattern(pattern).stem_in, sample))

    return next((pattern for pattern in sorted(patterns, key=len) if found(pattern) * 2 >= len(sample)), None)


def _best_guesses(images: list[str], files: dict[str, str], is_shared: bool) -> list[_Guess]:
    """The guesses that pair the most images, the likeliest first. `files` are by their path's stem."""
    sample, scores = _spread(images, _SAMPLE), dict[_Guess, int]()
    for image in _spread(sample, _EXAMPLES):
        for pattern, stem in _readings(image, sample):
            for other, its_pattern in islice(_files_with(stem, files), _PARTNERS):
                guess = _Guess(
                    _Form(_folders_of(image, other), pattern), _Form(_folders_of(other, image), its_pattern)
                )
                if guess not in scores and (not is_shared or _is_right_way_round(guess, image, other)):
                    scores[guess] = _count_paired(guess, sample, files)
    best = max(scores.values(), default=0)
    guesses = [guess for guess, score in scores.items() if score == best > 0]
    # The shortest pattern leaves the longest stem. Of Cityscapes' kinds of mask, `labelIds` is the usual one.
    guesses.sort(
        key=lambda g: (len(g.images.pattern), "label" not in g.others.pattern, len(g.others.pattern))
    )
    return guesses


def _count_paired(guess: _Guess, sample: list[str], files: Collection[str]) -> int:
    """How many of the images find a file. It is 0 if most do not, since those few did so by chance."""
    shared = list(filter(None, map(guess.images.shared_part, sample)))
    paired = sum(guess.others.path_for(part) in files for part in shared)
    return paired if paired * 2 >= len(shared) and paired * 10 >= len(sample) else 0


def _readings(image: str, sample: list[str]) -> Iterator[tuple[str, str]]:
    """Yields the patterns that fit this image and a fair share of the others, each with the image's stem."""
    base = stem_of(image).rpartition("/")[2]
    bases = [stem_of(name).rpartition("/")[2] for name in sample]
    for start, end in combinations(_word_edges(base), 2):
        before, stem, after = base[:start], base[start:end], base[end:]
        is_whole_words = (stem[0].isalnum() or not before) and (stem[-1].isalnum() or not after)
        if is_whole_words and sum(b.startswith(before) and b.endswith(after) for b in bases) * 5 >= len(
            bases
        ):
            yield before + STEM + after, stem


def _files_with(stem: str, files: dict[str, str]) -> Iterator[tuple[str, str]]:
    """Yields the files that have `stem` as whole words of their name, each with its pattern."""
    for path in (path for path in files if stem in path):
        base = path.rpartition("/")[2]
        edges = _word_edges(base)
        for start in edges:
            if base.startswith(stem, start) and start + len(stem) in edges:
                yield files[path], base[:start] + STEM + base[start + len(stem) :]


def _word_edges(name: str) -> list[int]:
    return sorted({0, len(name), *(edge for word in _WORD.finditer(name) for edge in word.span())})


def _folders_of(name: str, partner: str) -> tuple[str, ...]:
    """The name's folders as a glob. It ends at the last that is not the partner's too."""
    shared = partner.split("/")[:-1]
    folders = ["*" if folder in shared else folder for folder in name.split("/")[:-1]]
    while folders[-1:] == ["*"]:
        folders.pop()
    return tuple(folders)


def _is_right_way_round(guess: _Guess, image: str, other: str) -> bool:
    """Where both sides are one folder, only words such as `mask`, or a JPEG, tell which is the image."""
    ours, theirs = (bool(_TARGET_WORD.search(name)) for name in (image, other))
    is_photo, other_is_photo = (extension_of(name) in (".jpg", ".jpeg") for name in (image, other))
    return guess.images != guess.others and (theirs, is_photo) > (ours, other_is_photo)


def _crosses_splits(guess: _Guess, images: Listing, others: Listing) -> bool:
    """Splits often repeat each other's file names, yet the masks of `train` are never those of `test`."""
    ours, theirs = (
        {split[0] for folder in _path(listing, form).split("/") if (split := split_in(folder))}
        for listing, form in zip((images, others), guess, strict=True)
    )
    return bool(ours - theirs and theirs - ours)


def _pictures(listing: Listing) -> list[str]:
    return sorted(entry.name for entry in listing if not listing.why_ignored(entry.name, EXTENSIONS))


def _spread(names: Sequence[str], count: int) -> list[str]:
    """About `count` of the names. The step is a prime, so that kinds of file which alternate all occur."""
    return list(names[:: max((step for step in _PRIMES if step * count <= len(names)), default=1)])


def _path(listing: Listing, form: _Form) -> str:
    """It is absolute, so that it means the same in a pipeline file and on the command line."""
    return "/".join([without_credentials(listing.folder.location), *form.folders])


def _quoted(path: str) -> str:
    return "'" + path.replace("'", "''") + "'"
