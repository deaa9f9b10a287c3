"""Tells the format of label files from their content."""

import posixpath
import re
from collections import Counter, defaultdict

from cropctl.errors import PipelineError
from cropctl.labels.formats import LABEL_FORMATS
from cropctl.labels.reading.label_set import LabelFile
from cropctl.labels.text import decode, suffix_of


def recognise(files: list[LabelFile], where: str, format: str | None) -> tuple[str, list[LabelFile]]:
    """Returns the format of a set, and the files to read in it. `format` is the user's choice, if any.

    The files of one folder and suffix go by their majority. A damaged file thus stays among them and is
    reported as damaged, while a folder of something else is left alone.
    """
    groups = defaultdict(list)
    for file in files:
        groups[posixpath.dirname(file.name), suffix_of(file.name)].append(file)
    readers = [(name, known.reader) for name, known in reversed(LABEL_FORMATS.items())]

    def format_of(file: LabelFile) -> str | None:
        if file.fault:
            candidates = _formats_with(suffix_of(file.name))
            return candidates[0] if len(candidates) == 1 else None
        return next((name for name, reader in readers if reader.recognises(file.data)), None)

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
    format = format or next(iter(found), None) or _format_by_suffix(files, where)
    if format not in found:
        if not files:
            raise PipelineError(f"{where} holds no {format} labels; check the path and the labels' `format`")
        return format, files
    if LABEL_FORMATS[format].suffix == ".txt":
        found[format] += [file for file in undecided if not _is_list_of_images(file)]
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


def _is_list_of_images(file: LabelFile) -> bool:
    """Recognises Darknet's `train.txt` and its like, which lie beside the labels."""
    return bool(re.match(rb"[^\r\n]*\.(jpe?g|png|bmp|tiff?|webp)\s*($|[\r\n])", file.data, re.IGNORECASE))
