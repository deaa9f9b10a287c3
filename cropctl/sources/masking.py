"""What a job as a whole needs in order to map its masks, paint them, or trace labels from them."""

from collections.abc import Mapping
from typing import TypeVar

from cropctl import labels
from cropctl.config.keys import Config
from cropctl.core.limits import MAX_PIPELINE_BYTES
from cropctl.core.types import Role
from cropctl.errors import PipelineError, unreadable
from cropctl.images.mask_values import MaskMap
from cropctl.sources.job import Job
from cropctl.sources.source import Source, StoredTiles
from cropctl.storage import open_folder
from cropctl.storage.locations import split_location

T = TypeVar("T")

MAX_MAP_BYTES = 4 * MAX_PIPELINE_BYTES

_BACKGROUNDS = ("background", "bg", "void", "unlabeled", "unlabelled")


def read_mask_map(config: Config) -> MaskMap | None:
    """The pipeline's `input.masks.map`, read from its file if it is in one."""
    masks = config.input.masks
    if not (masks and masks.map):
        return None
    ids = _read_file(masks.map) if isinstance(masks.map, str) else masks.map
    background = int(masks.background[0])
    fill = masks.fill[0] if masks.fill else background
    return MaskMap(ids, fill, transparent=None if config.input.ignores("alpha") else background)


def _read_file(location: str) -> dict[str, int]:
    from cropctl.config.map_file import read_map_file

    parent, name = split_location(location)
    folder = open_folder(parent)
    where = folder.describe(name)
    if not (entry := folder.stat(name)):
        raise PipelineError(f"{where} does not exist", "`map` is a file, or values with their ids: {7: 0}")
    if entry.size > MAX_MAP_BYTES:
        raise PipelineError(
            f"{where} is larger than the {MAX_MAP_BYTES >> 20} MiB that a map may be",
            "give the values that share an id as `other`",
        )
    try:
        return read_map_file(folder.read(name), where)
    except OSError as error:
        raise PipelineError.from_error(unreadable(where, error)) from None


def traced_class_names(config: Config) -> tuple[str, ...]:
    """The names of the values 1, 2 and so on. A first name such as `background` is that of the value 0."""
    names = config.input.class_names or ()
    background = config.input.masks.background if config.input.masks else ()
    if names and names[0].strip("_").lower() in _BACKGROUNDS and 1 not in background:
        return names[1:]
    return names


def traced_catalog(config: Config) -> "labels.Catalog":
    """The classes of the objects that `input.labels.trace` gives."""
    from cropctl.labels.text import class_name

    assert config.input.labels
    names = traced_class_names(config)
    if config.input.labels.trace == "instances" and len(names) > 1:
        raise PipelineError(
            "`trace: instances` gives objects of one class, since such masks tell no classes apart",
            "list one name in `input.classes`, or use `trace: classes`",
        )
    if config.input.labels.trace == "classes" and not names:
        raise PipelineError(
            "`trace: classes` needs the names of the masks' values 1, 2 and so on",
            "list them as `input.classes` (--classes)",
        )
    categories = (labels.Category(class_name(name), n) for n, name in enumerate(names or ["object"], 1))
    return labels.Catalog("coco", tuple(categories), "segment")


def without_masks(source: Source) -> Source:
    """Takes out the mask that a tar, a Parquet file or an earlier output brings."""

    def others(by_role: Mapping[Role, T]) -> dict[Role, T]:
        return {role: value for role, value in by_role.items() if role != "mask"}

    if not isinstance(source.content, StoredTiles):
        return source.with_files(others(source.files))
    tiles = tuple(tile._replace(files=others(tile.files)) for tile in source.content.tiles)
    return source._replace(content=StoredTiles(tiles))


def check_masks(job: Job) -> None:
    """Checks that the job has the masks, or the labels, that its keys speak of."""
    masks, paints, traces = job.config.input.masks, job.paints, job.traces
    if masks and masks.path and job.config.input.ignores("masks"):
        raise PipelineError(
            "`--ignore masks` is for masks that the input brings", "leave out that, or --masks"
        )
    if paints and traces:
        raise PipelineError(
            "`masks.paint` and `labels.trace` each need the other's files", "give one a `path`"
        )
    if paints and not job.catalog:
        raise PipelineError("`paint` needs labels to paint", "give their path as `input.labels` (--labels)")
    if (masks or traces) and "mask" not in job.roles:
        key = "`trace`" if traces else "`input.masks`"
        raise PipelineError(f"{key} needs masks", "give their folder as `input.masks.path` (--masks)")
