"""One row of the sheet: a source beside its samples, or tiles beside the image that they make."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from PIL import Image

from cropctl.core.progress import Progress
from cropctl.core.types import Size
from cropctl.errors import InputError
from cropctl.job.worker.bins import destination_of
from cropctl.job.worker.open_source import OpenSource
from cropctl.job.worker.open_tiles import OpenTiles
from cropctl.job.worker.samples import SampleRange
from cropctl.job.worker.trials import try_samples
from cropctl.job.worker.worker import Worker
from cropctl.plan.pixel_tests import Judge
from cropctl.plan.samples import SamplePlan
from cropctl.preflight.coverage import SampleFootprint
from cropctl.preflight.preview.colors import BACKGROUND, FAINT
from cropctl.preflight.preview.lettering import write
from cropctl.preflight.preview.mosaic import CAPTION, Cell, arranged, fitted
from cropctl.preflight.preview.overlays import draw_footprints, mark, strike_out
from cropctl.preflight.preview.painting import Legend, Painter

PANEL: Size = (440, 600)
LOWEST_PANEL = 200


class Panel(NamedTuple):
    picture: Image.Image
    title: str
    details: str


class Scene(NamedTuple):
    before: Panel
    after: Panel
    legend: Legend


def scene_of(worker: Worker, opened: OpenSource, bands: Sequence[int], progress: Progress) -> Scene:
    with opened.renderer() as renderer:
        renderer.map = worker.pool.map
        composer = _Composer(
            worker, opened, Painter(worker.job, opened, renderer, bands, progress), Judge(renderer)
        )
        return composer.joining() if isinstance(opened, OpenTiles) else composer.cutting()


class _Composer:
    def __init__(self, worker: Worker, opened: OpenSource, painter: Painter, judge: Judge) -> None:
        self._judge = judge
        self._worker, self._opened, self._painter = worker, opened, painter
        self._job, self._samples = worker.job, opened.plan.samples

    def cutting(self) -> Scene:
        source = SamplePlan.load(self._opened.inputs[0], 0)
        source = source._replace(layers=source.layers[:1])  # bare, so that the grid can be read
        size = fitted(source.shape[:2], PANEL)
        (picture,) = self._painter.painted([self._painter.shrunk(source, size)], bare=True)
        cells = self._cells(self._samples, (max(size[0], LOWEST_PANEL), PANEL[1]))
        marked = self._marked(cells)
        footprints = [SampleFootprint.of(sample.provenance) for sample in self._samples]
        draw_footprints(picture, source.shape[:2], footprints, footprints[marked.number] if marked else None)
        before = Panel(picture, self._opened.source.name, _described([source]))
        return Scene(before, self._results(cells, marked), self._painter.legend)

    def joining(self) -> Scene:
        tiles = [SamplePlan.load(given, number) for number, given in enumerate(self._opened.inputs)]
        cells = self._cells(tiles, PANEL)
        absent = {number for number, tile in enumerate(tiles) if tile.absent}
        notes = [_described(tiles), *[f"{len(absent):,} missing"] * bool(absent), *_shown(cells, tiles)]
        noun = "prediction" if self._job.predictions else "tile"
        title = f"{_counted(len(tiles), noun)} of {self._opened.source.origin}"
        before = Panel(self._mosaic(tiles, cells, absent), title, " · ".join(notes))
        box = max(before.picture.height, LOWEST_PANEL), PANEL[1]
        return Scene(before, self._results(self._cells(self._samples, box), None), self._painter.legend)

    def _results(self, cells: list[Cell], marked: Cell | None) -> Panel:
        samples, source = self._samples, self._opened.source
        dropped = self._dropped([cell.number for cell in cells])
        picture = self._mosaic(samples, cells, set(dropped))
        if marked:
            _, top, left, (height, width) = marked
            mark(picture, left, top, left + width * _abreast(samples) - 1, top + height - 1)
        classes = self._job.classes
        notes = [
            _described(samples),
            *_shown(cells, samples),
            *(f"{count:,} {reason}" for reason, count in Counter(dropped.values()).items()),
            *([f"class {classes[source.class_id]}"] if classes and source.class_id is not None else []),
            *([source.split] if source.split else []),
        ]
        return Panel(picture, _counted(len(samples), "sample"), " · ".join(notes))

    def _cells(self, samples: Sequence[SamplePlan], box: Size) -> list[Cell]:
        return arranged(samples, box, _abreast(samples), captioned=bool(self._class_of(samples[0])))

    def _marked(self, cells: list[Cell]) -> Cell | None:
        """The middle sample. It is marked on both sides, as overlapping outlines hide how large each is."""
        cuts = self._samples[0].provenance.cuts
        if len(self._samples) == 1 or (cuts and cuts[-1].frame.is_interleaved):
            return None
        top, left = max(cell.top for cell in cells) / 2, max(cell.left for cell in cells) / 2
        return min(cells, key=lambda cell: abs(cell.top - top) + abs(cell.left - left))

    def _class_of(self, sample: SamplePlan) -> str:
        return self._job.classes[sample.class_id] if self._job.classes and sample.class_id is not None else ""

    def _mosaic(self, samples: Sequence[SamplePlan], cells: list[Cell], struck: set[int]) -> Image.Image:
        thumbnails = [self._painter.shrunk(samples[cell.number], cell.size) for cell in cells]
        captions = [self._class_of(samples[cell.number]) for cell in cells]
        height = max(cell.top + cell.size[0] for cell in cells) + CAPTION * any(captions)
        width = max(cell.left + cell.size[1] * _abreast(samples) for cell in cells)
        mosaic = Image.new("RGB", (width, height), BACKGROUND)
        for cell, picture, caption in zip(cells, self._painter.painted(thumbnails), captions, strict=True):
            if cell.number in struck:
                strike_out(picture)
            mosaic.paste(picture, (cell.left, cell.top))
            baseline = cell.top + picture.height + 14
            write(mosaic, cell.left, baseline, caption, 12, FAINT, max(picture.width, 48))
        return mosaic

    def _dropped(self, numbers: list[int]) -> dict[int, str]:
        """Why any of these samples is dropped. They are made as in a run, since pixels may decide."""
        opened, reasons = self._opened, {}
        for number in numbers:
            sample = self._samples[number]
            if reason := destination_of(opened, sample)[1]:
                reasons[number] = f"dropped by {reason}"
            elif failed := self._judge.failed_test(sample):
                reasons[number] = f"dropped by {failed.test.key}"
        if self._job.config.output.keep_empty == 1 or not (left := sorted(set(numbers) - reasons.keys())):
            return reasons
        made = try_samples(self._worker, SampleRange(opened.source, len(self._samples), left))
        if made.failure:
            raise InputError(made.failure)
        return reasons | {
            n: "thinned" for n, sample in zip(left, made.samples, strict=True) if not sample.pictures
        }


def _abreast(samples: Sequence[SamplePlan]) -> int:
    return 1 + any(picture.role == "pair" for sample in samples for picture, _, _ in sample.layers)


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _shown(cells: list[Cell], samples: Sequence[SamplePlan]) -> list[str]:
    return [f"{len(cells):,} shown"] if len(cells) < len(samples) else []


def _described(samples: Sequence[SamplePlan]) -> str:
    image, *others = samples[0].layers
    (height, width, channels), dtype = image.recipe.shape, image.recipe.dtype
    alike = all(sample.shape == image.recipe.shape for sample in samples)
    words = [f"{width}x{height}" if alike else "mixed sizes"]
    if (channels, dtype.name) != (3, "uint8"):
        words.append(f"{_counted(channels, 'channel')} of {dtype}")
    words += (
        f"pair {r.shape[1]}x{r.shape[0]}" for picture, r, _ in others if picture.role == "pair" and alike
    )
    return " · ".join(words)
