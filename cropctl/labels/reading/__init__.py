"""Reads labels: finds the files, recognises their format, and matches them with the images."""

from collections.abc import Iterable, Sequence

from cropctl.errors import InputError, PipelineError
from cropctl.labels.formats import LABEL_FORMATS
from cropctl.labels.reading.finding import find_files, load
from cropctl.labels.reading.label_set import LabelInput, LabelSet
from cropctl.labels.reading.recognising import recognise
from cropctl.labels.text import class_name
from cropctl.storage.folder import Folder


def open_labels(
    folder: Folder,
    name: str,
    *,
    format: str | None = None,
    classes: Sequence[str] | None = None,
    images: Iterable[str],
    images_in: str = "",
) -> LabelSet:
    """Reads the file or subfolder `name` and matches its labels with `images`, which lie in `images_in`.

    A fault of the whole set is a `PipelineError`. A fault in one image's labels waits for `resolve`.
    """
    where = folder.describe(name)
    try:
        found = find_files(folder, name, format)
        format, files = recognise(load(folder, found.labels), where, format or found.format)
        class_files = [load(folder, level) for level in found.class_files]
        listed = None if classes is None else tuple(map(class_name, classes))
        source = LabelInput(format, where, files, class_files, listed, list(images), images_in)
        return LABEL_FORMATS[format].reader.read(source)
    except InputError as error:
        raise PipelineError(str(error)) from None
