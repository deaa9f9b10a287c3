"""One row of the sheet: a source beside its samples, or tiles beside the image that they make."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from PIL import Image

from cropctl.core.progress import Progress
from cropctl.core.types import Size, is_volume, shown_size
from cropctl.errors import InputError
from cropctl.job.worker.bins import destination_of
from cropctl.job.worker.open_source import OpenSource
from cropctl.job.worker.open_tiles import OpenTiles
from cropctl.job.worker.samples import SampleRange
from cropctl.job.worker.trials import try_samples
from cropctl.job.worker.worker import Worker
from cropctl.plan.pixel_tests import Judge
from cropctl.plan.samples import SamplePlan
from cropctl.preflight.estimate import SampleFootprint
from cropctl.preflight.preview.canvas import (
    BACKGROUND,
    FAINT,
    draw_footprints,
    draw_frame,
    strike_out,
    write_text,
)
from cropctl.preflight.preview.thumbnails import Legend, Painter, fitted_size, scaled_size
from cropctl.preflight.preview.volumes import sections_of
from cropctl.sources.georeferences import recorded_pixel_size

PANEL_WIDTH = 600
_PANEL_HEIGHT = 440  # at most
_LEAST_RESULT_HEIGHT = 200  # of the room for the samples, beside a flat source
_CAPTION_HEIGHT = 18
_MOST_VOLUMES = 3  # in one panel


class Panel(NamedTuple):
    """One side of a scene."""

    picture: Image.Image
    title: str
    details: str


class Scene(NamedTuple):
    """What one source looks like before and after the steps."""

    before: Panel
    after: Panel
    legend: Legend


class _Cell(NamedTuple):
    """The place of one sample in a panel."""

    number: int  # of its sample
    top: int
    left: int
    size: Size  # of each of the sample's pictures


def scene_of(worker: Worker, opened: OpenSource, bands: Sequence[int], progress: Progress) -> Scene:
    with opened.renderer() as renderer:
        renderer.map = worker.pool.map
        composer = _Composer(worker, opened, Painter(opened, renderer, bands, progress), Judge(renderer))
        if is_volume(opened.pictures["image"].info.shape):
            return composer.scene_of_volume()
        if isinstance(opened, OpenTiles):
            return composer.scene_of_join()
        return composer.scene_of_image()


class _Composer:
    """Draws the panels of one source."""

    def __init__(self, worker: Worker, opened: OpenSource, painter: Painter, judge: Judge) -> None:
        self._worker = worker
        self._job = worker.job
        self._opened = opened
        self._samples = opened.plan.samples
        self._painter = painter
        self._judge = judge

    def scene_of_image(self) -> Scene:
        """Returns the image with the outlines of its samples, beside those samples."""
        image = SamplePlan.load(self._opened.inputs[0], 0)
        image = image._replace(layers=image.layers[:1])  # without its mask, so that the grid can be read
        size = fitted_size(image.shape[:2], (_PANEL_HEIGHT, PANEL_WIDTH))
        (picture,) = self._painter.paint([self._painter.shrink(image, size)], with_objects=False)

        cells = self._lay_out(self._samples, max(picture.height, _LEAST_RESULT_HEIGHT))
        marked = self._cell_to_mark(cells)
        footprints = [SampleFootprint.of(sample.provenance) for sample in self._samples]
        draw_footprints(picture, image.shape[:2], footprints, footprints[marked.number] if marked else None)
        before = Panel(picture, self._opened.source.name, " · ".join(_shapes_in_words([image])))
        return Scene(before, self._result_panel(cells, marked), self._painter.legend)

    def scene_of_join(self) -> Scene:
        """Returns the tiles, beside the image that they make."""
        tiles = [SamplePlan.load(plan_input, number) for number, plan_input in enumerate(self._opened.inputs)]
        cells = self._lay_out(tiles, _PANEL_HEIGHT)
        absent = {number for number, tile in enumerate(tiles) if tile.absent}
        noun = "prediction" if self._job.predictions else "tile"
        title = f"{_counted(len(tiles), noun)} of {self._opened.source.origin}"
        details = _shapes_in_words(tiles)
        if absent:
            details.append(f"{len(absent):,} missing")
        if len(cells) < len(tiles):
            details.append(f"{len(cells):,} shown")
        before = Panel(self._mosaic(tiles, cells, absent), title, " · ".join(details))

        result_cells = self._lay_out(self._samples, max(before.picture.height, _LEAST_RESULT_HEIGHT))
        return Scene(before, self._result_panel(result_cells, None), self._painter.legend)

    def scene_of_volume(self) -> Scene:
        """Returns three slices of the volume, or of a few of its patches, beside those of a few samples."""
        opened = self._opened
        image = opened.pictures["image"].info
        spacing = recorded_pixel_size(image, image.upright_size) or (1.0, 1.0, 1.0)
        draw = partial(sections_of, self._painter, spacing=spacing, box=(_PANEL_HEIGHT, PANEL_WIDTH))
        numbers = _evenly_chosen(len(opened.inputs))
        inputs = [SamplePlan.load(opened.inputs[number], number) for number in numbers]
        if isinstance(opened, OpenTiles):
            title = f"{_counted(len(opened.inputs), 'tile')} of {opened.source.origin}"
            before = Panel(draw(inputs), title, " · ".join(_shapes_in_words(inputs)))
        else:
            before = Panel(
                draw(inputs, outlined=self._samples), opened.source.name, " · ".join(_shapes_in_words(inputs))
            )

        shown = _evenly_chosen(len(self._samples))
        dropped = self._reasons_to_drop(shown)
        samples = [self._samples[number] for number in shown]
        picture = draw(samples, struck_out=[number in dropped for number in shown])
        return Scene(before, self._titled_result(picture, len(shown), dropped), self._painter.legend)

    def _result_panel(self, cells: list[_Cell], marked: _Cell | None) -> Panel:
        samples = self._samples
        dropped = self._reasons_to_drop([cell.number for cell in cells])
        picture = self._mosaic(samples, cells, dropped)
        if marked:
            height, width = marked.size
            right = marked.left + width * _pictures_abreast(samples) - 1
            draw_frame(picture, marked.left, marked.top, right, marked.top + height - 1)
        return self._titled_result(picture, len(cells), dropped)

    def _titled_result(self, picture: Image.Image, shown: int, dropped: Mapping[int, str]) -> Panel:
        samples = self._samples
        details = _shapes_in_words(samples)
        if shown < len(samples):
            details.append(f"{shown:,} shown")
        for reason, count in Counter(dropped.values()).items():
            details.append(f"{count:,} {reason}")
        source = self._opened.source
        if self._job.classes and source.class_id is not None:
            details.append(f"class {self._job.classes[source.class_id]}")
        if source.split:
            details.append(source.split)
        return Panel(picture, _counted(len(samples), "sample"), " · ".join(details))

    def _lay_out(self, samples: Sequence[SamplePlan], height: int) -> list[_Cell]:
        """Gives each sample that fits a place: tiles as they lie in their image, and any others in rows."""
        box = height, PANEL_WIDTH
        places = _places_in_grid(samples)
        if not places:
            return _cells_in_rows(samples, box, has_captions=bool(self._caption_of(samples[0])))
        cells = _cells_in_grid(samples, places, box)
        if not cells:  # the middle tiles are missing
            return _cells_in_rows(samples, box, has_captions=False)
        return cells

    def _cell_to_mark(self, cells: list[_Cell]) -> _Cell | None:
        """Returns the middle sample, to mark on both sides: overlapping outlines hide how large each is."""
        cuts = self._samples[0].provenance.cuts
        if len(self._samples) == 1 or (cuts and cuts[-1].frame.is_interleaved):
            return None
        middle_top = max(cell.top for cell in cells) / 2
        middle_left = max(cell.left for cell in cells) / 2
        return min(cells, key=lambda cell: abs(cell.top - middle_top) + abs(cell.left - middle_left))

    def _caption_of(self, sample: SamplePlan) -> str:
        """Returns the class of a sample that has one of its own, as a chip does."""
        if self._job.classes and sample.class_id is not None:
            return self._job.classes[sample.class_id]
        return ""

    def _mosaic(
        self, samples: Sequence[SamplePlan], cells: list[_Cell], struck_out: Collection[int]
    ) -> Image.Image:
        thumbnails = [self._painter.shrink(samples[cell.number], cell.size) for cell in cells]
        captions = [self._caption_of(samples[cell.number]) for cell in cells]
        abreast = _pictures_abreast(samples)
        width = max(cell.left + cell.size[1] * abreast for cell in cells)
        height = max(cell.top + cell.size[0] for cell in cells)
        if any(captions):
            height += _CAPTION_HEIGHT

        mosaic = Image.new("RGB", (width, height), BACKGROUND)
        for cell, picture, caption in zip(cells, self._painter.paint(thumbnails), captions, strict=True):
            if cell.number in struck_out:
                strike_out(picture)
            mosaic.paste(picture, (cell.left, cell.top))
            bottom = cell.top + picture.height
            if caption and self._job.background_class is not None:  # a grid has no room between its rows
                bottom -= _CAPTION_HEIGHT
                mosaic.paste(
                    BACKGROUND, (cell.left, bottom, cell.left + picture.width, bottom + _CAPTION_HEIGHT)
                )
            baseline = bottom + 14
            write_text(mosaic, cell.left, baseline, caption, 12, FAINT, room=max(picture.width, 48))
        return mosaic

    def _reasons_to_drop(self, numbers: list[int]) -> dict[int, str]:
        """Returns why any of these samples is dropped. They are made as in a run, since pixels may decide."""
        reasons = {}
        for number in numbers:
            sample = self._samples[number]
            if reason := destination_of(self._opened, sample).dropped:
                reasons[number] = f"dropped by {reason}"
            elif failed := self._judge.failed_test(sample):
                reasons[number] = f"dropped by {failed.test.key}"

        passed = sorted(set(numbers) - reasons.keys())
        if self._job.config.output.keep_empty == 1 or not passed:
            return reasons
        result = try_samples(self._worker, SampleRange(self._opened.source, len(self._samples), passed))
        if result.failure:
            raise InputError(result.failure)
        for number, encoded in zip(passed, result.samples, strict=True):
            if not encoded.pictures:
                reasons[number] = "thinned"
        return reasons


def _evenly_chosen(count: int) -> list[int]:
    """Returns the numbers of the few volumes to show, each from the middle of its part of them all."""
    shown = min(count, _MOST_VOLUMES)
    return [(2 * part + 1) * count // (2 * shown) for part in range(shown)]


def _counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def _shapes_in_words(samples: Sequence[SamplePlan]) -> list[str]:
    image, *companions = samples[0].layers
    channels = image.recipe.shape[-1]
    dtype = image.recipe.dtype
    are_alike = all(sample.shape == image.recipe.shape for sample in samples)
    words = [shown_size(image.recipe.shape[:-1]) if are_alike else "mixed sizes"]
    if (channels, dtype.name) != (3, "uint8"):
        words.append(f"{_counted(channels, 'channel')} of {dtype}")
    for picture, recipe, _ in companions:
        if picture.role == "pair" and are_alike:
            words.append(f"pair {shown_size(recipe.shape[:-1])}")
    return words


## The places of samples in a panel

_GAP = 6
_SMALLEST_CELL = 44  # below which only the middle of a grid is shown
_CELL_OF_A_FEW = 92  # the longer side of the tiles that are then shown
_MOST_IN_ROWS = 32


def _pictures_abreast(samples: Sequence[SamplePlan]) -> int:
    """Returns how many pictures stand side by side in a cell: the image, and its pair if it has one."""
    for sample in samples:
        if any(layer.info.role == "pair" for layer in sample.layers):
            return 2
    return 1


def _largest_size(samples: Sequence[SamplePlan]) -> Size:
    return max(sample.shape[0] for sample in samples), max(sample.shape[1] for sample in samples)


def _places_in_grid(samples: Sequence[SamplePlan]) -> list[tuple[int, int]] | None:
    """Returns the row and column of each sample, or None unless all are different tiles of one tiling."""
    cuts = [sample.provenance.cuts[-1] for sample in samples if sample.provenance.cuts]
    origins = [(cut.windows[0].start, cut.windows[1].start) for cut in cuts]
    if len(set(origins)) < len(samples) or len({cut.frame.key for cut in cuts}) > 1:
        return None
    tops = sorted({top for top, _ in origins})
    lefts = sorted({left for _, left in origins})
    rows = {top: row for row, top in enumerate(tops)}
    columns = {left: column for column, left in enumerate(lefts)}
    return [(rows[top], columns[left]) for top, left in origins]


def _cells_in_grid(samples: Sequence[SamplePlan], places: list[tuple[int, int]], box: Size) -> list[_Cell]:
    """Lays tiles out as they lie in their image. If they would be too small, it shows only the middle."""
    abreast = _pictures_abreast(samples)
    tile_height, tile_width = _largest_size(samples)
    longer_side = max(tile_height, tile_width)
    rows = max(row for row, _ in places) + 1
    columns = max(column for _, column in places) + 1

    def scale_for(row_count: int, column_count: int) -> float:
        return min(
            _cell_length(box[0], row_count) / tile_height,
            _cell_length(box[1], column_count) / (tile_width * abreast),
        )

    shown_rows = rows
    shown_columns = columns
    if scale_for(rows, columns) * longer_side < _SMALLEST_CELL * abreast:
        shown_rows = min(rows, _cell_count(box[0], tile_height * _CELL_OF_A_FEW / longer_side))
        shown_columns = min(columns, _cell_count(box[1], tile_width * abreast * _CELL_OF_A_FEW / longer_side))
    first_row = (rows - shown_rows) // 2
    first_column = (columns - shown_columns) // 2
    scale = scale_for(shown_rows, shown_columns)
    cell_height, cell_width = scaled_size((tile_height, tile_width), scale)

    cells = []
    for number, (row, column) in enumerate(places):
        row -= first_row
        column -= first_column
        if 0 <= row < shown_rows and 0 <= column < shown_columns:
            top = row * (cell_height + _GAP)
            left = column * (cell_width * abreast + _GAP)
            cells.append(_Cell(number, top, left, scaled_size(samples[number].shape[:2], scale)))
    return cells


def _cells_in_rows(samples: Sequence[SamplePlan], box: Size, has_captions: bool) -> list[_Cell]:
    """Lays out an even choice of the samples, in as many columns as make them largest."""
    abreast = _pictures_abreast(samples)
    count = min(len(samples), _MOST_IN_ROWS // abreast)
    numbers = [position * len(samples) // count for position in range(count)]
    caption_height = _CAPTION_HEIGHT if has_captions else 0
    largest = _largest_size([samples[number] for number in numbers])

    def cell_size_for(columns: int) -> Size:
        rows = math.ceil(count / columns)
        room = _cell_length(box[0], rows) - caption_height, _cell_length(box[1], columns) // abreast
        return fitted_size(largest, room)

    columns = max(range(1, count + 1), key=cell_size_for)
    cell_height, cell_width = cell_size_for(columns)
    cells = []
    for position, number in enumerate(numbers):
        row, column = divmod(position, columns)
        top = row * (cell_height + caption_height + _GAP)
        left = column * (cell_width * abreast + _GAP)
        size = fitted_size(samples[number].shape[:2], (cell_height, cell_width))
        cells.append(_Cell(number, top, left, size))
    return cells


def _cell_length(room: int, count: int) -> int:
    """Returns how long each of `count` cells can be, with gaps between them."""
    return (room + _GAP) // count - _GAP


def _cell_count(room: int, length: float) -> int:
    """Returns how many cells of this length fit, with gaps between them. It is at least 1."""
    return max(int((room + _GAP) / (length + _GAP)), 1)
