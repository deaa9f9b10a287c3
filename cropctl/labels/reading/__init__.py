"""Reads labels: recognises the format of the files that were found, and matches them with the images."""

from collections.abc import Iterable, Sequence

from cropctl.core.system import gc_paused
from cropctl.errors import InputError, PipelineError
from cropctl.labels.formats import LABEL_FORMATS
from cropctl.labels.matching import Matcher, match_images
from cropctl.labels.reading.finding import Found
from cropctl.labels.reading.label_set import LabelInput, LabelSet, SceneReader
from cropctl.labels.reading.recognising import Recognised, recognise
from cropctl.labels.text import class_name, suffix_of


def open_labels(
    found: Found,
    *,
    classes: Sequence[str] | None = None,
    images: Iterable[str],
    images_in: str = "",
    class_field: str | None = None,
    read_scenes: SceneReader | None = None,
    matcher: Matcher = match_images,
) -> LabelSet:
    """Reads the label files and matches them with `images`, which lie in `images_in`.

    A fault of the whole set is a `PipelineError`. A fault in one image's labels waits for `resolve`.
    """
    where = found.folder.describe(found.name)
    try:
        format, files = _load(found, where)
        if class_field and not LABEL_FORMATS[format].has_properties:
            raise PipelineError(
                f"{where} holds {format} labels, but `class_field` is for the properties of GeoJSON, "
                "Shapefile and GeoPackage",
                "leave it out, or choose one of those with the labels' `format`",
            )
        class_files = list(map(found.load, found.class_files))
        listed = None if classes is None else tuple(map(class_name, classes))
        source = LabelInput(
            format,
            where,
            files,
            class_files,
            listed,
            list(images),
            images_in,
            class_field,
            read_scenes,
            matcher,
        )
        with gc_paused():
            labels = LABEL_FORMATS[format].reader.read(source)
    except InputError as error:
        raise PipelineError.from_error(error) from None
    return labels


def _load(found: Found, where: str) -> Recognised:
    """Reads the files of the set's format. A binary file may be huge, so it waits until it is wanted."""
    binary = {format.suffix: format.sidecars for format in LABEL_FORMATS.values() if format.is_binary}
    sidecars = set[str]().union(*binary.values())
    entries = [entry for entry in found.labels if suffix_of(entry.name) not in sidecars] or found.labels
    recognised = recognise(found.load(entries, unread=binary), where, found.format)
    if (suffix := LABEL_FORMATS[recognised.format].suffix) not in binary:
        return recognised
    own = [entry for entry in found.labels if suffix_of(entry.name) in (suffix, *binary[suffix])]
    if not any(suffix_of(entry.name) == suffix for entry in own):
        raise PipelineError(f"{where} is not a {suffix} file", "check the path and the labels' `format`")
    return recognised._replace(files=found.load(own))
