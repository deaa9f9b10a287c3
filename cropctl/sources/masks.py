"""What must be the same for all of a job's masks: their fill, the classes of JPEGs, and any objection.

Where the pipeline leaves one of these open, a survey of some of the masks decides.
"""

import heapq
import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from itertools import count, islice
from math import prod
from typing import NamedTuple

import numpy as np

from cropctl import kernels
from cropctl.core.caching import cached_attribute
from cropctl.core.seeded import draw
from cropctl.core.table import Table
from cropctl.core.types import Array, Role, as_one_image
from cropctl.errors import InputError, PipelineError
from cropctl.geometry.provenance import Fill
from cropctl.images.header import UINT8, Header, ReadOptions
from cropctl.images.info import PictureInfo
from cropctl.images.mask_values import (
    BLACK,
    JPEG_NOISE,
    MOST_COUNTED,
    OTHER,
    WHITE,
    Colour,
    MaskLayout,
    MaskMap,
    background_as_stored,
    class_colours,
    colour_key,
    is_gray,
    is_lossy_jpeg,
    is_near,
    lookup_for,
    rgb_of,
    rounded_colour,
    snap_to_colours,
    sorted_value_names,
    value_name,
)
from cropctl.sources.georeferences import (
    may_be_placed,
    read_georeferenced_info,
    with_world_file,
    world_file_kind,
)
from cropctl.sources.grids import leaves_gaps
from cropctl.sources.job import Job, MaskRules
from cropctl.sources.picture_files import PictureFile
from cropctl.sources.source import FileRef, Source, StoredTiles
from cropctl.sources.stamps import stamp_with

_IGNORE = 255  # the id that trainers ignore, as in Pascal VOC, Cityscapes and mmsegmentation
_SAME_CLASS = 8  # colours this close are one, saved at two qualities
_MOST_OFFERED = 64  # entries of a map that an error offers

_ENOUGH_MASKS = 24
_MOST_MASKS = 500  # are read in a set whose masks are nearly all blank
_ENOUGH_PIXELS = 1 << 26
_WINDOW = 1024  # the side of the pieces in which a huge mask is read
_CACHE_BYTES = 64 << 20


def without_masks(source: Source) -> Source:
    """Takes out the mask that a tar, a Parquet file or an earlier output brings."""
    if not isinstance(source.content, StoredTiles):
        return source.with_files(_all_but_mask(source.files))
    tiles = tuple(tile._replace(files=_all_but_mask(tile.files)) for tile in source.content.tiles)
    return source._replace(content=StoredTiles(tiles))


def _all_but_mask(files: Mapping[Role, FileRef]) -> dict[Role, FileRef]:
    return {role: file for role, file in files.items() if role != "mask"}


def check_masks(job: Job) -> None:
    """Checks that the job has the masks, or the labels, that its keys speak of."""
    masks = job.config.input.masks
    if masks and masks.path and job.config.input.ignores("masks"):
        raise PipelineError(
            "`--ignore masks` is for masks that the input brings", "leave out that, or --masks"
        )
    if job.paints and job.traces:
        raise PipelineError(
            "`masks.paint` and `labels.trace` each need the other's files", "give one a `path`"
        )
    if job.paints and not job.catalog:
        raise PipelineError("`paint` needs labels to paint", "give their path as `input.labels` (--labels)")
    if (masks or job.traces) and "mask" not in job.roles:
        key = "`trace`" if job.traces else "`input.masks`"
        raise PipelineError(f"{key} needs masks", "give their folder as `input.masks.path` (--masks)")


def with_mask_rules(job: Job, sources: Table[Source]) -> Job:
    """Returns the job with its `mask_rules`."""
    if "mask" not in job.roles:
        return job
    survey = _MaskSurvey(job, sources)
    rules = _find_rules(job, survey)._replace(nodata_is_background=_is_nodata_the_background(job, survey))
    stamp = stamp_with(job.stamp, rules.fill, rules.jpeg_colours, rules.nodata_is_background)
    return replace(job, mask_rules=rules, stamp=stamp)


def _find_rules(job: Job, survey: "_MaskSurvey") -> MaskRules:
    fill = _choose_fill(job, survey)
    if job.paints:
        return MaskRules(fill)
    jpeg_classes = _jpeg_classes(survey)
    if not job.mask_map:
        if _need_a_map(jpeg_classes):
            return MaskRules(fill, objection=_objection_to_jpegs(jpeg_classes))
        return MaskRules(fill, _at_least_two(jpeg_classes))
    listed = _listed_colours(job.mask_map)
    unlisted = [colour for colour in jpeg_classes if not is_near(colour, listed, _SAME_CLASS)]
    jpeg_colours = _at_least_two(listed + unlisted)
    return MaskRules(fill, jpeg_colours, _objection_to_map(job.mask_map, survey, jpeg_colours))


# --- The survey ---


class _SurveyedMask(NamedTuple):
    """What one mask was seen to hold."""

    header: Header
    colours: list[Colour]  # a value of one channel is a gray; empty unless the mask has 8 bits


class _MaskSurvey:
    """Picks masks by a hash of their keys, so that adding an image seldom changes the pick.

    A mask that cannot be read is passed over. It fails by itself, when its turn comes.
    """

    def __init__(self, job: Job, sources: Table[Source]) -> None:
        self._job = job
        self._sources = sources
        self._max_pixels = job.config.input.max_pixels
        self._keys = heapq.nsmallest(_MOST_MASKS, sources, key=partial(draw, "mask survey", 0))

    def picked(self) -> Iterator[Source]:
        """Yields the picked sources one by one, since a source may hold all the tiles of a slide."""
        for key in self._keys:
            source = self._sources[key]
            if _has_mask(source):
                yield source

    def may_have_jpegs(self) -> bool:
        """Judges by names alone. A mask in a tar or in a Parquet file has no name of its own."""
        for source in self.picked():
            ref = source.files["mask"]
            is_stored = bool(ref.info)
            if not is_stored and (ref.slot or ref.name.lower().endswith((".jpg", ".jpeg"))):
                return True
        return False

    @cached_attribute
    def masks(self) -> list[_SurveyedMask]:
        """As many of the picked masks as it takes to see what they hold."""
        masks = []
        colours_seen: set[Colour] = set()
        pixels_read = 0
        for source in self.picked():
            try:
                file = self._open(source)
                mask = _SurveyedMask(file.header, self._colours_in(file))
            except InputError:
                continue
            masks.append(mask)
            colours_seen.update(mask.colours)
            pixels_read += prod(mask.header.info.shape[:-1])
            has_read_enough = len(masks) >= _ENOUGH_MASKS or pixels_read >= _ENOUGH_PIXELS
            are_all_blank = len(colours_seen) == 1 and bool(mask.colours)
            if has_read_enough and not are_all_blank:
                break
        return masks

    @cached_attribute
    def placed_masks(self) -> list[tuple[Source, PictureInfo]]:
        """The headers of a few masks that have a georeference, and so may be warped."""
        if "masks" not in self._job.roots or self._job.config.input.ignores("georeference"):
            return []
        placed = []
        for source in islice(self.picked(), _ENOUGH_MASKS):
            if not may_be_placed(source, "mask"):
                continue
            with suppress(InputError):
                world_file = source.attachments.get(world_file_kind("mask"))
                mask = with_world_file(self._open(source).header, self._job.roots["masks"], world_file).info
                if not mask.geo:
                    break  # so a set of plain TIFFs pays for one header
                placed.append((source, mask))
        return placed

    def has_gaps_once_warped(self) -> bool:
        """True if a mask lies on another grid than its image, and may have no data for a part of it."""
        for source, mask in self.placed_masks:
            with suppress(InputError):
                image = read_georeferenced_info(source, self._job.roots["images"], self._job.config.input)
                if leaves_gaps(mask, image):
                    return True
        return False

    def has_at_most_two_values(self) -> bool:
        """Works on masks of any dtype, and stops at the third value."""
        values: set[float] = set()
        pixels_read = 0
        for _, piece in self.all_pixels():
            values.update(np.unique(piece)[:3].tolist())
            pixels_read += piece.size
            if len(values) > 2 or pixels_read >= _ENOUGH_PIXELS:
                break
        return len(values) <= 2

    def all_pixels(self) -> Iterator[tuple[Header, Array]]:
        """Yields every mask of the job, a huge one in pieces."""
        for source in filter(_has_mask, self._sources.values()):
            try:
                file = self._open(source)
                for piece in self._pieces(file):
                    yield file.header, piece
            except InputError:
                continue

    def _open(self, source: Source) -> PictureFile:
        config = self._job.config
        ref = source.files["mask"]
        root = self._job.roots[ref.root]
        options = ReadOptions(layout=config.input.layout or "hwc", as_volume=config.wants_volume(channels=1))
        if ref.info:
            options = ReadOptions.for_stored(ref.info)._replace(all_pages=False)
        elif page := source.pages.get("mask"):
            onto = page.stack.nifti.affine if page.stack.nifti else None
            options = options._replace(planes=page.planes, stack=page.stack, onto=onto)
        file = PictureFile(root, ref, options._replace(as_mask=True))
        is_by_colour = self._job.mask_map and self._job.mask_map.is_by_colour
        if is_by_colour and file.header.info.shape[-1] == 1 and not file.header.info.palette:
            return PictureFile(root, ref, options)  # a white bit is #ffffff, and not #010101
        return file

    def _colours_in(self, file: PictureFile) -> list[Colour]:
        """Returns the colours in the order in which they are met, or none if there are too many."""
        channels = file.header.info.shape[-1]
        if file.header.info.dtype != UINT8 or channels > 4:
            return []
        colours: list[Colour] = []
        pixels_read = 0
        for piece in self._pieces(file):
            if is_lossy_jpeg(file.header):
                colours += class_colours(piece)
            else:
                without_alpha = piece[..., :3] if channels > 2 else piece[..., :1]
                counted = kernels.count_values(without_alpha, 256)
                if not counted:
                    return []
                colours += map(_as_rgb, counted[0].tolist())
            pixels_read += piece.shape[0] * piece.shape[1]
            if pixels_read >= _ENOUGH_PIXELS:
                break
        return list(dict.fromkeys(colours))

    def _pieces(self, file: PictureFile) -> Iterator[Array]:
        """Yields a mask whole, or its windows. Their rows are shuffled, so that the first few are typical."""
        if not file.is_read_by_window(self._max_pixels):
            yield as_one_image(file.pixels())
            return
        *depth, height, width, _ = file.header.info.shape
        if depth:
            yield from self._slices(file)
            return
        tops = sorted(range(0, height, _WINDOW), key=lambda top: draw("mask survey", 0, str(top)))
        with closing(file.windows(_CACHE_BYTES)) as raster:
            for top in tops:
                rows = slice(top, min(top + _WINDOW, height))
                for left in range(0, width, _WINDOW):
                    yield raster.read(rows, slice(left, min(left + _WINDOW, width)))

    def _slices(self, file: PictureFile) -> Iterator[Array]:
        """Yields the slices of a huge volume, shuffled too."""
        depth, height, width, _ = file.header.info.shape
        with closing(file.windows(_CACHE_BYTES)) as raster:
            for z in sorted(range(depth), key=lambda z: draw("mask survey", 0, str(z))):
                yield raster.read(slice(z, z + 1), slice(0, height), slice(0, width))[0]


def _has_mask(source: Source) -> bool:
    return "mask" in source.files and not source.problem


def _as_rgb(value: list[int]) -> Colour:
    if len(value) == 1:
        return (value[0],) * 3
    return tuple(value)


# --- The fill ---


def _choose_fill(job: Job, survey: _MaskSurvey) -> Fill | None:
    """Returns what masks are padded with: the value that trainers ignore, in any set that can have one.

    It is None if no step can pad, so that a later job on this output is free to choose.
    """
    masks = job.config.input.masks
    if job.config.input.area or survey.has_gaps_once_warped():
        return _ignore_value(job, survey)
    if masks and masks.fill:
        return masks.fill
    if job.paints:
        return (_fill_for_painting(job),)
    if not (job.traces or any(step.may_pad for step in job.config.steps)):
        return None
    if job.mask_map:
        nodata = job.mask_map.nodata_after(_shared_nodata(survey.masks))
        if nodata is not None:
            return (nodata,)
        return (_fill_for_map(job, job.mask_map),)
    return _fill_of_earlier_run(survey) or _fill_for_values(job, survey.masks)


def _fill_of_earlier_run(survey: _MaskSurvey) -> Fill | None:
    first = next(survey.picked(), None)
    if not first:
        return None
    stored = first.files["mask"].info
    return stored.fill if stored else None


def _fill_for_painting(job: Job) -> int:
    if job.mask_map:
        return _fill_for_map(job, job.mask_map)
    assert job.config.input.masks and job.catalog
    if job.config.input.masks.paint == "classes" and 1 < len(job.catalog.names) < _IGNORE:
        return _IGNORE
    return 0


def _fill_for_map(job: Job, mask_map: MaskMap) -> int:
    ids = set(mask_map.ids.values())
    background = int(job.mask_background[0])
    lists_black = "0" in mask_map.ids or "#000000" in mask_map.ids
    if mask_map.ids.get(OTHER) == _IGNORE and not lists_black:  # as in {7: 0, other: 255}
        return _IGNORE
    if len(ids | {background}) <= 2:  # here `other` may be the foreground, as in {0: 0, other: 1}
        return background
    if OTHER in mask_map.ids:
        return mask_map.ids[OTHER]
    if min(ids) < 0:  # such as PyTorch's -100
        return min(ids)
    return _IGNORE if mask_map.dtype == UINT8 else background


def _fill_for_values(job: Job, masks: Sequence[_SurveyedMask]) -> Fill | None:
    """Returns the fill of masks that keep the values which their files hold."""
    if not masks:
        return None
    nodata = _shared_nodata(masks)
    if nodata is not None:
        return (nodata,)
    labels = job.config.input.labels
    traces_instances = labels and labels.trace == "instances"
    if not traces_instances and _hold_class_ids(masks):
        return (_IGNORE,)

    info = masks[0].header.info
    channels = info.shape[-1]
    background = next(iter(background_as_stored(job.mask_background, channels, info.palette)), 0)
    if isinstance(background, str):
        opaque = (*rgb_of(background), 255)
        return opaque[:channels]
    return (background,)


def _shared_nodata(masks: Sequence[_SurveyedMask]) -> float | None:
    spellings = {repr(mask.header.info.nodata) for mask in masks}  # NaN is not equal to itself
    return masks[0].header.info.nodata if len(spellings) == 1 else None


def _hold_class_ids(masks: Sequence[_SurveyedMask]) -> bool:
    """True if the masks hold 8-bit ids of three or more classes, so that 255 is free to mean "ignore"."""
    values_by_mask = []
    for mask in masks:
        if not (mask.colours and all(map(is_gray, mask.colours))):
            return False
        if is_lossy_jpeg(mask.header):  # without a map, these have two levels
            return False
        values_by_mask.append({colour[0] for colour in mask.colours})
    values = set().union(*values_by_mask)
    return len(values) > 2 and not _are_gray_levels(values) and not _are_instances(values_by_mask)


def _are_gray_levels(values: set[int]) -> bool:
    """True if white is a class: one of a few that are spread out to be seen, or the top of a soft edge."""
    are_spread_out = len(values) <= 6 and min(values - {0}) >= 50
    has_soft_edges = not values.isdisjoint(range(240, _IGNORE))
    return _IGNORE in values and (are_spread_out or has_soft_edges)


def _are_instances(values_by_mask: Sequence[set[int]]) -> bool:
    """True if every mask counts up from 1, to a number that varies. A mask of classes skips some."""
    all_count_up = all(values == set(range(len(values))) for values in values_by_mask)
    counts = {len(values) for values in values_by_mask if len(values) > 1}
    return all_count_up and len(counts) > 2


# --- The ignore value, in a job with an area or with masks that cover only a part of their images ---


def _ignore_value(job: Job, survey: _MaskSurvey) -> Fill:
    """Returns the fill, which is also what masks have where nothing is labelled. So it must be no class."""
    masks = job.config.input.masks
    if masks and masks.fill:
        if job.paints and masks.fill[0] in _painted_ids(job):
            raise _no_ignore_value(f"`fill: {masks.fill[0]}` is the id of a class", "leave --mask-fill out")
        return masks.fill  # only the user knows if a value in mask files means "ignore" already
    if job.mask_map:
        return (_free_value_after_map(job, job.mask_map, survey),)
    if job.paints:
        return (_free_value_for_painting(job),)
    for fill in (_fill_of_earlier_run(survey), (_shared_nodata(survey.masks),)):
        if fill and len(fill) == 1 and fill[0] is not None and fill[0] not in job.mask_background:
            return (fill[0],)
    return (_free_value_in_files(survey.masks),)


def _is_nodata_the_background(job: Job, survey: _MaskSurvey) -> bool:
    """True for masks of one class whose 0 is tagged as NoData, as QGIS does when it rasterises polygons."""
    if not any(mask.nodata in job.mask_background for _, mask in survey.placed_masks):
        return False
    return survey.has_at_most_two_values()


def _no_ignore_value(cause: str, remedy: str) -> PipelineError:
    return PipelineError(
        f"where nothing is labelled, masks need a value that is no class, but {cause}", remedy
    )


def _painted_ids(job: Job) -> Collection[int]:
    """Returns the ids that a painted mask is known to use. Those of instances vary from image to image."""
    assert job.config.input.masks and job.catalog
    if job.mask_map:
        return job.mask_map.output_ids - {_IGNORE}
    if job.config.input.masks.paint == "classes":
        return range(len(job.catalog.names) + 1)
    return (0,)


def _free_value_for_painting(job: Job) -> int:
    assert job.config.input.masks
    if job.config.input.masks.paint == "classes":
        has_8_bits = _IGNORE not in _painted_ids(job)
    else:
        has_8_bits = bool(job.config.output.writer_class.cannot_hold_npy)
    return _IGNORE if has_8_bits else int(np.iinfo(np.uint16).max)


def _free_value_after_map(job: Job, mask_map: MaskMap, survey: _MaskSurvey) -> int:
    nodata = None if job.paints else mask_map.nodata_after(_shared_nodata(survey.masks))
    if nodata is not None and nodata not in job.mask_background:
        return nodata
    usual = _fill_for_map(job, mask_map)
    if usual == _IGNORE or usual < 0:
        return usual
    highest = int(np.iinfo(mask_map.dtype).max)
    if highest in mask_map.output_ids:
        raise _no_ignore_value(
            f"`input.masks.map` gives a class the id {highest}",
            f"give it another, or choose the value, as with --mask-fill {_unused_id(mask_map.output_ids)}",
        )
    return highest


def _free_value_in_files(masks: Sequence[_SurveyedMask]) -> int:
    if not masks:
        return _IGNORE  # each mask fails by itself
    dtype = masks[0].header.info.dtype
    if dtype != UINT8:  # instances may have any id, so it must be an end of the range
        return int(np.iinfo(dtype).max) if dtype.kind == "u" else -1
    colours = sorted({colour for mask in masks for colour in mask.colours})
    as_gray = all(map(is_gray, colours))
    is_free = as_gray and WHITE not in colours and not any(is_lossy_jpeg(mask.header) for mask in masks)
    if _hold_class_ids(masks) or (is_free and all(mask.colours for mask in masks)):
        return _IGNORE
    if not 0 < len(colours) <= _MOST_OFFERED:
        raise _no_ignore_value("they hold too many to tell", "choose one, as with --mask-fill 255")
    names = [colour_key(colour, as_gray) for colour in colours]
    remedy = f"number the classes with {_flag_for_map(names)}, which leaves 255 free"
    if as_gray:
        remedy += f", or choose the value, as with --mask-fill {_unused_id([gray for gray, _, _ in colours])}"
    raise _no_ignore_value(f"they hold the classes {', '.join(names)}", remedy)


def _unused_id(ids: Collection[int]) -> int:
    """Returns a value to offer, as far from both black and white as can be."""
    return next(value for value in count(128) if value not in ids)


# --- The classes of JPEG masks ---


def _jpeg_classes(survey: _MaskSurvey) -> list[Colour]:
    """Returns the colours that fill areas of the masks which are JPEGs."""
    if not survey.may_have_jpegs():
        return []
    classes: list[Colour] = []
    for mask in survey.masks:
        if not is_lossy_jpeg(mask.header):
            continue
        has_small_ids = sum(max(colour) < JPEG_NOISE for colour in mask.colours) > 1
        for colour in mask.colours:
            if has_small_ids and is_gray(colour) and colour not in classes:
                classes.append(colour)
            elif not is_near(colour, classes, _SAME_CLASS):
                classes.append(rounded_colour(colour))
    return sorted(classes)


def _need_a_map(jpeg_classes: Sequence[Colour]) -> bool:
    """True unless the classes are two at most, and far enough apart to be told from the noise."""
    if len(jpeg_classes) == 2:
        return is_near(jpeg_classes[0], jpeg_classes[1:], 2 * JPEG_NOISE)
    return len(jpeg_classes) > 2


def _at_least_two(colours: Sequence[Colour]) -> tuple[Colour, ...]:
    """Adds black or white, for thin lines such as cracks or vessels, which fill no flat area."""
    if len(colours) > 1:
        return tuple(colours)
    if not colours:
        return BLACK, WHITE
    opposite = WHITE if max(colours[0]) < 128 else BLACK
    return colours[0], opposite


def _listed_colours(mask_map: MaskMap) -> list[Colour]:
    if mask_map.is_by_colour:
        return [rgb_of(key) for key in mask_map.ids if key.startswith("#")]
    return [(int(key),) * 3 for key in mask_map.ids if key.isdigit() and int(key) < 256]


# --- Objections ---


def _objection_to_jpegs(colours: Sequence[Colour]) -> str:
    as_gray = all(map(is_gray, colours))
    names = [colour_key(colour, as_gray) for colour in colours[:_MOST_OFFERED]]
    return (
        f"the masks are JPEGs, which blur their classes ({', '.join(names)}) into other values; use the "
        f"lossless originals, or give each pixel the nearest class with {_flag_for_map(names)}"
    )


def _objection_to_map(mask_map: MaskMap, survey: _MaskSurvey, jpeg_colours: Sequence[Colour]) -> str | None:
    """Objects if `other` hides that the map does not fit. It reads masks until it meets a second id."""
    if OTHER not in mask_map.ids:
        return None
    # With an id of its own, `other` shows where it is used.
    marker = next(number for number in count() if number not in mask_map.output_ids)
    marking_map = MaskMap(mask_map.ids | {OTHER: marker}, transparent=mask_map.transparent)
    uses_other = False
    ids: set[int] = set()
    names: set[str] = set()
    for header, pixels in survey.all_pixels():
        layout = MaskLayout(header.info.shape[-1], header.info.dtype, header.info.palette)
        try:
            if is_lossy_jpeg(header):
                pixels = snap_to_colours(pixels, jpeg_colours)
            counted = kernels.count_values(pixels, MOST_COUNTED)
            values = counted[0][None] if counted else pixels  # as a picture of one row
            ids.update(lookup_for(marking_map, layout).apply(values).ravel().tolist())
        except InputError:
            return None  # the run names the file, and what is wrong with it
        if marker in ids:
            uses_other = True
            ids.remove(marker)
            ids.add(mask_map.ids[OTHER])
        if len(ids) > 1:
            return None
        if len(names) < _MOST_OFFERED:
            for value in values[0, :_MOST_OFFERED]:
                without_alpha = value[:3] if len(value) > 2 else value[:1]
                names.add(value_name(without_alpha))
    if not uses_other:
        return None
    offered = sorted_value_names(names)[:_MOST_OFFERED]
    return (
        f"`input.masks.map` gives every pixel the id {ids.pop()}, since the masks hold {', '.join(offered)}; "
        f"list the values that they hold, as with {_flag_for_map(offered)}"
    )


def _flag_for_map(values: Iterable[str]) -> str:
    entries = ",".join(f"{value}={number}" for number, value in enumerate(values))
    return f"`--mask-map {shlex.quote(entries)}`"
