"""Opens the label files that were found: tells their format from their content, and calls its reader."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from cropctl.core.system import gc_paused
from cropctl.errors import InputError, PipelineError
from cropctl.labels.formats import LABEL_FORMATS, LabelReader
from cropctl.labels.formats.class_files import is_likely_class_list
from cropctl.labels.formats.documents import refuse_unread_format
from cropctl.labels.formats.label_files import AREA_FORMATS, FoundLabels
from cropctl.labels.formats.label_set import LabelFile, LabelInput, LabelSet, SceneReader
from cropctl.labels.formats.matching import Matcher, match_images
from cropctl.labels.text import class_name, decode, first_numeric_row, suffix_of

_IMAGE_PATH = re.compile(rb"[^\r\n]*\.(jpe?g|png|bmp|tiff?|webp)\s*($|[\r\n])", re.IGNORECASE)
_FILES_TO_TRY = 20  # for another tool's format


class Recognised(NamedTuple):
    """The format of a set of labels, and the files to read in that format."""

    format: str
    files: list[LabelFile]


def open_labels(
    found: FoundLabels,
    *,
    classes: Sequence[str] | None = None,
    images: Iterable[str],
    images_in: str = "",
    class_field: str | None = None,
    read_scenes: SceneReader | None = None,
    matcher: Matcher = match_images,
    named_classes: Collection[str] = (),
    widens_lines: bool = False,
    is_area: bool = False,
) -> LabelSet:
    """Reads the label files and matches them with `images`, which lie in `images_in`.

    A fault of the whole set is a `PipelineError`. A fault in one image's labels waits for `resolve`.
    `LabelInput` explains the options.
    """
    if classes is not None:
        classes = tuple(map(class_name, classes))
    try:
        format, files = _load(found)
        if class_field and not LABEL_FORMATS[format].has_properties:
            raise PipelineError(
                f"{found.where} holds {format} labels, but `class_field` is for the properties of GeoJSON, "
                "Shapefile and GeoPackage",
                "leave it out, or choose one of those with the labels' `format`",
            )
        if widens_lines and not LABEL_FORMATS[format].has_lines:
            raise PipelineError(
                f"{found.where} holds {format} labels, which have no lines or points to widen",
                "leave out `buffer` (--buffer)",
            )
        if is_area and not LABEL_FORMATS[format].is_vector:
            raise PipelineError(f"{found.where} holds {format} labels, and no area", AREA_FORMATS)
        source = LabelInput(
            format=format,
            where=found.where,
            files=files,
            class_files=found.load_class_files(),
            classes=classes,
            images=list(images),
            images_in=images_in,
            class_field=class_field,
            read_scenes=read_scenes,
            matcher=matcher,
            named_classes={*named_classes, *(classes or ())},
            widens_lines=widens_lines,
            is_area=is_area,
        )
        with gc_paused():
            return LABEL_FORMATS[format].reader.read(source)
    except InputError as error:
        raise PipelineError.from_error(error) from None


def _load(found: FoundLabels) -> Recognised:
    """Reads the files of the set's format. A binary file may be huge, so it waits until it is wanted."""
    binary_formats = [format for format in LABEL_FORMATS.values() if format.is_binary]
    sidecar_suffixes = {suffix for format in binary_formats for suffix in format.sidecars}
    entries = [entry for entry in found.labels if suffix_of(entry.name) not in sidecar_suffixes]
    files = found.load(entries or found.labels, unread={format.suffix for format in binary_formats})
    recognised = recognise(files, found.where, found.format)

    format = LABEL_FORMATS[recognised.format]
    if not format.is_binary:
        return recognised
    entries = [entry for entry in found.labels if suffix_of(entry.name) in (format.suffix, *format.sidecars)]
    if not any(suffix_of(entry.name) == format.suffix for entry in entries):
        raise PipelineError(
            f"{found.where} is not a {format.suffix} file", "check the path and the labels' `format`"
        )
    return recognised._replace(files=found.load(entries))


def recognise(files: Sequence[LabelFile], where: str, format: str | None) -> Recognised:
    """Tells the format of a set. `format` is the user's choice, if any."""
    files = [file for file in files if not _is_a_list(file)]
    by_format, undecided = _sort_by_format(files)
    if format is None and len(by_format) > 1:
        kinds = " and ".join(f"{name} ({group[0].where})" for name, group in by_format.items())
        flags = " or ".join(f"--labels-format {name}" for name in by_format)
        raise PipelineError(
            f"{where} holds labels as {kinds}", f"choose one with the labels' `format`: {flags}"
        )
    if not format and by_format:
        (format,) = by_format
    if format and format in by_format:
        suffixes = LABEL_FORMATS[format].suffixes
        of_same_suffix = [file for file in undecided if suffix_of(file.name) in suffixes]
        return Recognised(format, sorted(by_format[format] + of_same_suffix))

    for file in files[:_FILES_TO_TRY]:
        refuse_unread_format(file)
    if not format:
        format = _format_by_suffix(files, where)
    if not files:
        raise PipelineError(f"{where} holds no {format} labels", "check the path and the labels' `format`")
    return Recognised(format, files)


def _sort_by_format(files: list[LabelFile]) -> tuple[dict[str, list[LabelFile]], list[LabelFile]]:
    """Sorts files by format. Also returns those that could be of any: unreadable ones, and text files.

    In a format with a file for each image, the files of one folder and suffix go by their majority. A damaged
    file thus stays among them and is reported as damaged, while a folder of something else is left alone.
    """
    readers = {}
    for name, format in reversed(LABEL_FORMATS.items()):
        if not format.is_binary:
            readers[name] = format.reader

    by_format = defaultdict[str, list[LabelFile]](list)
    groups = defaultdict[tuple[str, str], list[LabelFile]](list)  # by folder and suffix
    votes = defaultdict[tuple[str, str], Counter[str]](Counter)
    for file in files:
        verdict = _format_of(file, readers)
        if verdict and not LABEL_FORMATS[verdict].file_per_image:
            by_format[verdict].append(file)
            continue
        group = posixpath.dirname(file.name), suffix_of(file.name)
        groups[group].append(file)
        if verdict:
            votes[group][verdict] += 1

    undecided = []
    for group, members in groups.items():
        if votes[group]:
            majority, _ = votes[group].most_common(1)[0]
            by_format[majority] += members
        else:
            undecided += [file for file in members if file.fault or suffix_of(file.name) == ".txt"]
    return by_format, undecided


def _format_of(file: LabelFile, readers: dict[str, LabelReader]) -> str | None:
    candidates = _formats_with(suffix_of(file.name))
    if len(candidates) == 1:
        return candidates[0]
    for name, reader in readers.items():
        if reader.recognises(file.data):
            return name
    return None


def _formats_with(suffix: str) -> list[str]:
    return [name for name, format in LABEL_FORMATS.items() if suffix in format.suffixes]


def _format_by_suffix(files: list[LabelFile], where: str) -> str:
    """Picks a reader for files that none recognises, since a reader can best say what is wrong with them."""
    suffixes = {suffix_of(file.name) for file in files}
    if suffixes == {".txt"}:
        for file in files:
            decode(file.data, file.where)  # raises, if the encoding is why none was recognised
    if len(suffixes) == 1:
        candidates = _formats_with(suffixes.pop())
        if candidates:
            return candidates[0]
    known = ", ".join(f"{name} ({format.suffix})" for name, format in LABEL_FORMATS.items())
    raise PipelineError(
        f"{where} holds no labels that cropctl knows", f"give a data.yaml, or files of {known}"
    )


def _is_a_list(file: LabelFile) -> bool:
    """True for a list of classes, or of images as Darknet's `train.txt` is, among the label files."""
    if suffix_of(file.name) != ".txt":
        return False
    if not (is_likely_class_list(file.name) or _IMAGE_PATH.match(file.data)):
        return False
    return len(first_numeric_row(file.data)) < 5
