"""Tells the format of label files from their content."""

import codecs
import posixpath
import re
from collections import Counter, defaultdict

from cropctl.errors import PipelineError
from cropctl.labels.catalog import LabelFormat
from cropctl.labels.reading.label_set import LabelFile
from cropctl.labels.text import decode, is_number, split_row

_COCO = re.compile(rb'"annotations"\s*:\s*\[|"images"\s*:\s*\[\s*\{')
_VOC = re.compile(rb"<annotation[\s/>]")
_FIRST_ROW = re.compile(rb"^[ \t]*[-+.\d][^\r\n]*", re.MULTILINE)
_BY_SUFFIX: dict[str, LabelFormat] = {".json": "coco", ".xml": "voc"}


def recognise(
    files: list[LabelFile], where: str, format: LabelFormat | None
) -> tuple[LabelFormat, list[LabelFile]]:
    """The format, and the files to read in it.

    The files of one folder and suffix go by their majority, so that a damaged one stays among them and is
    named as damaged, while a folder of something else is left alone.
    """
    groups = defaultdict(list)
    for file in files:
        groups[posixpath.dirname(file.name), posixpath.splitext(file.name)[1].lower()].append(file)
    found: dict[LabelFormat, list[LabelFile]] = defaultdict(list)
    silent: list[LabelFile] = []  # nothing in them tells; a folder of images without objects is like this
    for (_, suffix), group in groups.items():
        verdicts = [_format_of(file) for file in group]
        votes = Counter(filter(None, verdicts))
        if votes.keys() == {"coco"}:  # these are not one an image, so other JSON beside them is not damage
            found["coco"] += [file for file, verdict in zip(group, verdicts, strict=True) if verdict]
        elif votes:
            found[votes.most_common(1)[0][0]] += group
        elif suffix == ".txt":
            silent += group

    if format is None and len(found) > 1:
        kinds = " and ".join(f"{kind} ({group[0].where})" for kind, group in found.items())
        raise PipelineError(f"{where} holds labels as {kinds}; choose one with the labels' `format`")
    format = format or next(iter(found), None) or _format_of_last_resort(files, where)
    if format not in found:
        if not files:
            raise PipelineError(f"{where} holds no {format} labels; check the path and the labels' `format`")
        return format, files
    if format in ("yolo", "dota"):
        found[format] += [file for file in silent if not _is_list_of_images(file)]
    return format, sorted(found[format])


def _format_of(file: LabelFile) -> LabelFormat | None:
    if file.fault:
        return _BY_SUFFIX.get(posixpath.splitext(file.name)[1].lower())
    start = file.data[:4096].removeprefix(codecs.BOM_UTF8).lstrip()
    if start.startswith((b"{", b"[")):
        return "coco" if _COCO.search(file.data) else None
    if start.startswith(b"<"):
        return "voc" if _VOC.search(start) else None
    if start.startswith((b"imagesource:", b"gsd:")):
        return "dota"
    row = _FIRST_ROW.search(start)
    fields = split_row(row[0].decode(errors="replace").strip()) if row else []
    if len(fields) < 2 or not is_number(fields[0]):
        return None
    if len(fields) >= 9 and all(map(is_number, fields[:8])) and len(fields) < 16:
        in_pixels = max(map(float, fields[1:8])) > 2
        if in_pixels and (len(fields) == 10 or not is_number(fields[8])):
            return "dota"
    return "yolo"


def _format_of_last_resort(files: list[LabelFile], where: str) -> LabelFormat:
    """With one kind of file there is one reader to try, and it can say better what is wrong."""
    suffixes = {posixpath.splitext(file.name)[1].lower() for file in files}
    if suffixes == {".txt"}:
        for file in files:
            decode(file.data, file.where)
        return "yolo"
    if len(suffixes) == 1 and (format := _BY_SUFFIX.get(suffixes.pop())):
        return format
    raise PipelineError(
        f"{where} holds no labels that cropctl knows; give a COCO .json file, a YOLO data.yaml, "
        "or a folder of YOLO or DOTA .txt files or VOC .xml files"
    )


def _is_list_of_images(file: LabelFile) -> bool:
    """Darknet keeps `train.txt` and its like beside the labels."""
    return bool(re.match(rb"[^\r\n]*\.(jpe?g|png|bmp|tiff?|webp)\s*($|[\r\n])", file.data, re.IGNORECASE))
