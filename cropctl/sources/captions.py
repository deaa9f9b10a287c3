"""`input.captions`: finds the text file beside each image. A worker reads it."""

from itertools import chain

from cropctl.core.findings import WarningKind
from cropctl.core.names import extension_of, normalised, stem_of
from cropctl.core.table import Table
from cropctl.errors import PipelineError
from cropctl.sources.providers.base import Search
from cropctl.sources.source import FileRef, Source
from cropctl.storage.folder import Entry

WITHOUT_CAPTION = WarningKind(
    "images_without_caption",
    "images have no caption, or an empty one, while others have",
    "write their captions, or move them away",
)


class CaptionFiles:
    """The files that have the captions' extension, by their names without it."""

    def __init__(self, search: Search, extension: str) -> None:
        self._search, self._extension, self._is_used = search, extension, False
        self._files = Table[Entry]()
        for entry in chain(search.inputs.images, search.inputs.sidecars["images"]):
            if extension_of(entry.name) == extension:
                self._files[normalised(stem_of(entry.name))] = entry

    def attached(self, source: Source) -> Source:
        """Takes `a.txt` or `a.jpg.txt`. In a tar, or in an output that was made from one, it is a member."""
        extras = dict(source.extras)
        ref = extras.pop(self._extension[1:], None)
        if not (ref or source.record or source.tiles or source.files["image"].slot):
            name = normalised(source.name)
            if entry := self._files.get(name) or self._files.get(stem_of(name)):
                ref = FileRef("images", *entry)
                self._search.findings.ignore(
                    "files that are not images", -self._search.inputs.images.is_whole_folder
                )
        self._is_used |= bool(ref) or source.row.caption is not None
        return source._replace(caption_file=ref, extras=extras) if ref else source

    def check_any_is_used(self) -> None:
        if not self._is_used:
            raise PipelineError(
                f"no image in {self._search.inputs.images.where} has a {self._extension} file beside it",
                "give their extension as `input.captions` (--caption-extension), or a table of "
                "them as `input.table` (--table)",
            )


def has_caption(source: Source) -> bool:
    return bool(source.caption_file.size if source.caption_file else source.row.caption)
