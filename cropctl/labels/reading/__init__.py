"""Reads labels: recognises the format of the files that were found, and matches them with the images."""

from collections.abc import Iterable, Sequence

from cropctl.errors import InputError, PipelineError
from cropctl.labels.doubts import warn_of_similar_classes
from cropctl.labels.formats import LABEL_FORMATS
from cropctl.labels.matching import Matcher, match_images
from cropctl.labels.reading.finding import Found
from cropctl.labels.reading.label_set import LabelInput, LabelSet, SceneReader
from cropctl.labels.reading.recognising import OTHER_LABELS, recognise
from cropctl.labels.reading.splits import warn_of_merged_splits
from cropctl.labels.text import class_name


def open_labels(
    found: Found,
    *,
    classes: Sequence[str] | None = None,
    images: Iterable[str],
    images_in: str = "",
    output_is_split: bool = False,
    class_field: str | None = None,
    read_scenes: SceneReader | None = None,
    matcher: Matcher = match_images,
) -> LabelSet:
    """Reads the label files and matches them with `images`, which lie in `images_in`.

    A fault of the whole set is a `PipelineError`. A fault in one image's labels waits for `resolve`.
    """
    where = found.folder.describe(found.name)
    try:
        format, files, outranked = recognise(found.load(found.labels), where, found.format)
        if class_field and not LABEL_FORMATS[format].has_properties:
            raise PipelineError(
                f"{where} holds {format} labels, but `class_field` is for the properties of GeoJSON, "
                "Shapefile and GeoPackage; leave it out, or choose one of those with the labels' `format`"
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
        labels = LABEL_FORMATS[format].reader.read(source)
    except InputError as error:
        raise PipelineError(str(error)) from None
    for other, group in outranked.items():
        labels.warnings.add(OTHER_LABELS, f"{group[0].short} is {other}", len(group))
    if listed is None:
        warn_of_similar_classes(labels.catalog.names, found.short_name(found.name), labels.warnings)
    if not output_is_split:
        warn_of_merged_splits(found, source, labels)
    return labels
