"""Draws labels on their images, a file for each: the way to look at merged detections."""

import os
from collections import Counter
from collections.abc import Sequence
from functools import partial
from operator import itemgetter
from typing import NamedTuple

from PIL import Image, ImageDraw

from cropctl.config.keys import Config
from cropctl.core.progress import Progress
from cropctl.core.types import Size
from cropctl.dataset.file_names import file_stem, safe_keys
from cropctl.job.worker.open_source import OpenSource
from cropctl.job.worker.worker import Worker
from cropctl.labels import Object
from cropctl.labels.box import Box, points_of
from cropctl.preflight.preview.choosing import Previewed, PreviewOptions, each_drawn
from cropctl.preflight.preview.colors import BACKGROUND, FAINT, color_of
from cropctl.preflight.preview.lettering import width_of, write
from cropctl.preflight.preview.mosaic import fitted
from cropctl.preflight.preview.overlays import draw_objects
from cropctl.preflight.preview.painting import Painter
from cropctl.preflight.preview.sheet import FOOTING, write_swatches
from cropctl.preflight.preview.target import check_target, save
from cropctl.sources.finding import find_sources
from cropctl.storage import open_folder
from cropctl.storage.locations import locate

_CAPTION, _MARGIN = 12, 8
_NARROWEST = 480  # a small image is enlarged, so that captions and the legend have room
_MOST_CAPTIONS = 300  # more would hide the image


class Look(NamedTuple):
    longer: int  # the most pixels on a drawing's longer side
    min_score: float | None


def draw(config: Config, folder: str, choices: PreviewOptions, look: Look, progress: Progress) -> Previewed:
    """Writes `KEY.png` into `folder` for each of the chosen images."""
    found = find_sources(config, progress, may_stop=False)  # a drawing loses nothing
    failures, shown = list[str](), 0
    drawing = partial(_drawing, bands=choices.bands, look=look, progress=progress)
    safe = safe_keys(found.sources.__iter__, open_folder(locate(folder, "")), False, found.findings)
    for source, picture in each_drawn(found, choices, drawing, failures, progress):
        target = os.path.join(
            os.path.expanduser(folder), f"{file_stem(safe.get(source.key, source.key))}.png"
        )
        check_target(target, config, found.inputs, choices.overwrite)
        save(picture, target, choices.compact)
        shown += 1
    return Previewed(shown, found.total, failures)


def _drawing(
    worker: Worker, opened: OpenSource, bands: Sequence[int], look: Look, progress: Progress
) -> Image.Image:
    assert opened.objects and worker.job.catalog
    sample, names = opened.plan.samples[0], worker.job.catalog.names
    size = sample.shape[:2]
    longer = min(max(*size, _NARROWEST), look.longer)
    with opened.renderer() as renderer:
        renderer.map = worker.pool.map
        painter = Painter(worker.job, opened, renderer, bands, progress)
        (picture,) = painter.painted([painter.shrunk(sample, fitted(size, (longer, longer)))], bare=True)
    objects = [obj for obj in opened.objects.placed_in(sample).annotation.objects if _is_shown(obj, look)]
    draw_objects(picture, objects, size)
    if len(objects) <= _MOST_CAPTIONS:
        _write_captions(picture, objects, size, names)
    sheet = _with_legend(picture, Counter(obj.category for obj in objects), names)
    if not objects:
        note = "no objects" if opened.source.labels else "the labels do not mention this image"
        write(sheet, _MARGIN, sheet.height - 14, note, 15, FAINT, sheet.width)
    return sheet


def _score(obj: Object) -> float | None:
    score = obj.extra.get("score")
    return score if isinstance(score, int | float) else None


def _is_shown(obj: Object, look: Look) -> bool:
    score = _score(obj)
    return look.min_score is None or score is None or score >= look.min_score


def _write_captions(
    picture: Image.Image, objects: Sequence[Object], size: Size, names: Sequence[str]
) -> None:
    """Writes each object's class and score above it. Where two captions would collide, the surer stays."""
    scale, pen, taken = picture.width / size[1], ImageDraw.Draw(picture), list[Box]()
    for obj in sorted(objects, key=lambda obj: _score(obj) or 0, reverse=True):
        score, name = _score(obj), names[obj.category]
        forms = [name] if score is None else [f"{name} {score:.2f}", f"{score:.2f}"]
        room = 2 * obj.box.width * scale  # a small object is known by its colour alone
        if not (text := next((form for form in forms if width_of(form, _CAPTION) <= room), "")):
            continue
        x, y = min(points_of(obj.corners or obj.box.corners), key=itemgetter(1))
        width, height = width_of(text, _CAPTION) + 3, _CAPTION + 2
        left, bottom = max(min(round(x * scale), picture.width - width), 0), max(round(y * scale), height)
        place = Box(left, bottom - height, left + width, bottom)
        if all(place.intersection(other).empty for other in taken):
            taken.append(place)
            pen.rectangle(place, color_of(obj.category))
            write(picture, left + 2, bottom - 3, text, _CAPTION, BACKGROUND, width)


def _with_legend(picture: Image.Image, counts: Counter[int], names: Sequence[str]) -> Image.Image:
    sheet = Image.new("RGB", (picture.width, picture.height + FOOTING), BACKGROUND)
    sheet.paste(picture)
    entries = [
        (f"{names[category]} {count:,}", color_of(category)) for category, count in counts.most_common()
    ]
    write_swatches(sheet, entries, _MARGIN, sheet.width - _MARGIN, sheet.height - 14)
    return sheet
