"""Tells the format of label files from their content."""

import posixpath
import re
from collections import Counter, defaultdict

from cropctl.errors import PipelineError
from cropctl.labels.formats import LABEL_FORMATS
from cropctl.labels.reading.class_files import is_likely_class_list
from cropctl.labels.reading.label_set import LabelFile
from cropctl.labels.reading.other_tools import refuse_known_format
from cropctl.labels.text import decode, first_numeric_row, suffix_of

_IMAGE_PATH = re.compile(rb"[^\r\n]*\.(jpe?g|png|bmp|tiff?|webp)\s*($|[\r\n])", re.IGNORECASE)
_SAMPLE = 20  # files to look at for another tool's format


def recognise(files: list[LabelFile], where: str, format: str | None) -> tuple[str, list[LabelFile]]:
    """Returns the format of a set, and the files to read in it. `format` is the user's choice, if any.

    The files of one folder and suffix go by their majority. A damaged file thus stays among them and is
    reported as damaged, while a folder of something else is left alone.
    """
    readers = [(name, known.reader) for name, known in reversed(LABEL_FORMATS.items())]

    def format_of(file: LabelFile) -> str | None:
        if file.fault:
            candidates = _formats_with(suffix_of(file.name))
            return candidates[0] if len(candidates) == 1 else None
        return next((name for name, reader in readers if reader.recognises(file.data)), None)

    files = [file for file in files if not _is_a_list(file)]
    groups = defaultdict(list)
    for file in files:
        groups[posixpath.dirname(file.name), suffix_of(file.name)].append(file)
    found: dict[str, list[LabelFile]] = defaultdict(list)
    undecided: list[LabelFile] = []  # such as the empty files of a folder of images without objects
    for (_, suffix), group in groups.items():
        verdicts = list(map(format_of, group))
        if votes := Counter(filter(None, verdicts)):
            winner = votes.most_common(1)[0][0]
            if len(votes) == 1 and not LABEL_FORMATS[winner].file_per_image:  # other JSON may lie beside it
                group = [file for file, verdict in zip(group, verdicts, strict=True) if verdict]
            found[winner] += group
        elif suffix == ".txt":
            undecided += group

    if format is None and len(found) > 1:
        kinds = " and ".join(f"{kind} ({group[0].where})" for kind, group in found.items())
        raise PipelineError(f"{where} holds labels as {kinds}; choose one with the labels' `format`")
    if not found or (format and format not in found):
        for file in files[:_SAMPLE]:
            refuse_known_format(file)
    format = format or next(iter(found), None) or _format_by_suffix(files, where)
    if format not in found:
        if not files:
            raise PipelineError(f"{where} holds no {format} labels; check the path and the labels' `format`")
        return format, files
    if LABEL_FORMATS[format].suffix == ".txt":
        found[format] += undecided
    return format, sorted(found[format])


def _formats_with(suffix: str) -> list[str]:
    return [name for name, format in LABEL_FORMATS.items() if format.suffix == suffix]


def _format_by_suffix(files: list[LabelFile], where: str) -> str:
    """Picks a reader for files that none recognises, since a reader can best say what is wrong with them."""
    suffixes = {suffix_of(file.name) for file in files}
    if suffixes == {".txt"}:
        for file in files:
            decode(file.data, file.where)
    if len(suffixes) == 1 and (candidates := _formats_with(suffixes.pop())):
        return candidates[0]
    known = ", ".join(f"{name} ({format.suffix})" for name, format in LABEL_FORMATS.items())
    raise PipelineError(f"{where} holds no labels that cropctl knows; give a data.yaml, or files of {known}")


def _is_a_list(file: LabelFile) -> bool:
    """Recognises a list of classes, or of images as Darknet's `train.txt` is, among the label files."""
    if suffix_of(file.name) != ".txt" or not (
        is_likely_class_list(file.name) or _IMAGE_PATH.match(file.data)
    ):
        return False
    return len(first_numeric_row(file.data)) < 5
