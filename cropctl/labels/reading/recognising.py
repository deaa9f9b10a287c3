"""Tells the format of label files from their content."""

import posixpath
import re
from collections import Counter, defaultdict
from typing import NamedTuple

from cropctl.errors import PipelineError
from cropctl.labels.formats import LABEL_FORMATS
from cropctl.labels.reading.class_files import is_likely_class_list
from cropctl.labels.reading.label_set import LabelFile
from cropctl.labels.reading.other_tools import refuse_known_format
from cropctl.labels.text import decode, first_numeric_row, suffix_of

_IMAGE_PATH = re.compile(rb"[^\r\n]*\.(jpe?g|png|bmp|tiff?|webp)\s*($|[\r\n])", re.IGNORECASE)
_SAMPLE = 20  # files to look at for another tool's format


ByFormat = dict[str, list[LabelFile]]


class Recognised(NamedTuple):
    """The format of a set of labels, and the files to read in it."""

    format: str
    files: list[LabelFile]


def recognise(files: list[LabelFile], where: str, format: str | None) -> Recognised:
    """Tells the format of a set. `format` is the user's choice, if any."""
    files = [file for file in files if not _is_a_list(file)]
    found, undecided = _by_format(files)
    if format is None and len(found) > 1:
        kinds = " and ".join(f"{kind} ({group[0].where})" for kind, group in found.items())
        flags = " or ".join(f"--labels-format {kind}" for kind in found)
        raise PipelineError(
            f"{where} holds labels as {kinds}", f"choose one with the labels' `format`: {flags}"
        )
    if not found or (format and format not in found):
        for file in files[:_SAMPLE]:
            refuse_known_format(file)
    format = format or next(iter(found), None) or _format_by_suffix(files, where)
    if format not in found:
        if not files:
            raise PipelineError(
                f"{where} holds no {format} labels", "check the path and the labels' `format`"
            )
        return Recognised(format, files)
    found[format] += (file for file in undecided if suffix_of(file.name) in LABEL_FORMATS[format].suffixes)
    return Recognised(format, sorted(found[format]))


def _by_format(files: list[LabelFile]) -> tuple[ByFormat, list[LabelFile]]:
    """Sorts files by format. Also returns those that could be of any: unreadable ones, and text files.

    In a format with a file for each image, the files of one folder and suffix go by their majority. A damaged
    file thus stays among them and is reported as damaged, while a folder of something else is left alone.
    """
    formats = reversed(LABEL_FORMATS.items())
    readers = [(name, format.reader) for name, format in formats if not format.is_binary]

    def format_of(file: LabelFile) -> str | None:
        if len(candidates := _formats_with(suffix_of(file.name))) == 1:
            return candidates[0]
        return next((name for name, reader in readers if reader.recognises(file.data)), None)

    found: ByFormat = defaultdict(list)
    groups, undecided = defaultdict(list), list[LabelFile]()
    for file in files:
        if (verdict := format_of(file)) and not LABEL_FORMATS[verdict].file_per_image:
            found[verdict].append(file)
        else:
            groups[posixpath.dirname(file.name), suffix_of(file.name)].append((file, verdict))
    for (_, suffix), group in groups.items():
        if votes := Counter(verdict for _, verdict in group if verdict):
            found[votes.most_common(1)[0][0]] += (file for file, _ in group)
        else:
            undecided += (file for file, _ in group if file.fault or suffix == ".txt")
    return found, undecided


def _formats_with(suffix: str) -> list[str]:
    return [name for name, format in LABEL_FORMATS.items() if suffix in format.suffixes]


def _format_by_suffix(files: list[LabelFile], where: str) -> str:
    """Picks a reader for files that none recognises, since a reader can best say what is wrong with them."""
    suffixes = {suffix_of(file.name) for file in files}
    if suffixes == {".txt"}:
        for file in files:
            decode(file.data, file.where)
    if len(suffixes) == 1 and (candidates := _formats_with(suffixes.pop())):
        return candidates[0]
    known = ", ".join(f"{name} ({format.suffix})" for name, format in LABEL_FORMATS.items())
    raise PipelineError(
        f"{where} holds no labels that cropctl knows", f"give a data.yaml, or files of {known}"
    )


def _is_a_list(file: LabelFile) -> bool:
    """Recognises a list of classes, or of images as Darknet's `train.txt` is, among the label files."""
    if suffix_of(file.name) != ".txt" or not (
        is_likely_class_list(file.name) or _IMAGE_PATH.match(file.data)
    ):
        return False
    return len(first_numeric_row(file.data)) < 5
