"""What an image's name shares with the names of its mask, its pair and its labels."""

import re
from collections.abc import Callable

from cropctl.core.names import extension_of, normalised
from cropctl.images.names import EXTENSIONS
from cropctl.storage.listing import Glob

STEM = "{stem}"


class NamePattern:
    """A file name with `{stem}` in it. Unless it ends in an extension, any will do."""

    def __init__(self, text: str = STEM) -> None:
        self.text, self.is_bare = text, text == STEM
        extension = extension_of(text) if extension_of(text) in EXTENSIONS else ""
        self._shown = text if extension else f"{text}.*"
        self.before, self.after = normalised(text[: len(text) - len(extension)]).split(STEM)
        # If two patterns fit one file, the stricter one has it: `a_mask.png` is no `{stem}.png`.
        self.strictness = len(self.before + self.after), bool(extension)
        ending = f"(?i:{re.escape(extension)})" if extension else r"\.[^./]+"
        self._regex = re.compile(
            f"(.*/|){re.escape(self.before)}([^/]+){re.escape(self.after)}{ending}", re.DOTALL
        )

    def stem_in(self, name: str) -> str | None:
        """The name's folders and its `{stem}`, or None if it does not fit."""
        match = self._regex.fullmatch(normalised(name))
        return match[1] + match[2] if match else None

    def fits(self, name: str) -> bool:
        return self.is_bare or self.stem_in(name) is not None

    def name_for(self, stem: str) -> str:
        folder, slash, base = stem.rpartition("/")
        return folder + slash + self._shown.replace(STEM, base)


class Naming:
    """How the files of one path are named: by its glob, and by its `name` pattern."""

    def __init__(self, glob: str, pattern: str) -> None:
        self.glob, self.pattern = Glob(glob), NamePattern(pattern)

    def whole_path(self, name: str) -> str:
        return name

    def without_fixed_folders(self, name: str) -> str:
        return self.glob.without_fixed_folders(name)

    def wildcards_only(self, name: str) -> str:
        """A path made of what the wildcards matched. A `name` pattern keeps its say over the file's name."""
        file = name.rpartition("/")[2]
        if self.pattern.is_bare:
            matched = self.glob.matched_in_file_name(name)
            file = ("/".join(matched) or "*") + extension_of(file)
        return "/".join([*self.glob.matched_in_folders(name), file])


PairingRule = Callable[[Naming, str], str]  # reduces a file's path to what its partner's must equal


def pairing_rules(images: Naming, others: Naming) -> list[PairingRule]:
    """The rules that may pair two paths' files, the plainest first.

    One rule must serve all the files. Otherwise, under `1*.jpg`, a 12.jpg with no mask would get 2.png.
    """
    rules: list[PairingRule] = [Naming.whole_path]
    if images.glob.fixed_folders or others.glob.fixed_folders:
        rules.append(Naming.without_fixed_folders)
    if images.glob.wildcards and others.glob.wildcards:
        rules.append(Naming.wildcards_only)
    return rules
