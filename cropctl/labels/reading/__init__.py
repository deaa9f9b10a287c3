"""From the user's path to each image's labels."""

from collections.abc import Iterable, Sequence

from cropctl.errors import InputError, PipelineError
from cropctl.labels.catalog import LabelFormat
from cropctl.labels.reading import coco, dota, voc, yolo
from cropctl.labels.reading.finding import find_files, load
from cropctl.labels.reading.label_set import LabelInput, LabelSet
from cropctl.labels.reading.recognising import recognise
from cropctl.labels.text import class_name
from cropctl.storage.folder import Folder

_READERS = {"coco": coco.read, "yolo": yolo.read, "voc": voc.read, "dota": dota.read}


def open_labels(
    folder: Folder,
    name: str,
    *,
    format: LabelFormat | None = None,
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
        return _READERS[format](LabelInput(where, files, class_files, listed, list(images), images_in))
    except InputError as error:
        raise PipelineError(str(error)) from None
