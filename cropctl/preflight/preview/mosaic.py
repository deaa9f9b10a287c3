"""Lays samples out in a box: tiles as they lie in their image, and any others in rows."""

from collections.abc import Sequence
from typing import NamedTuple

from cropctl.core.types import Size
from cropctl.plan.samples import SamplePlan

GAP = 6
CAPTION = 18
SMALLEST_CELL = 44  # below which only some of the samples are shown
CELL_OF_A_FEW = 92
MOST_IN_ROWS = 32


class Cell(NamedTuple):
    number: int  # of its sample
    top: int
    left: int
    size: Size  # of each of the sample's pictures


def fitted(size: Size, box: tuple[float, float]) -> Size:
    return _scaled(size, min(box[0] / size[0], box[1] / size[1]))


def _scaled(size: Size, scale: float) -> Size:
    return max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)


def arranged(samples: Sequence[SamplePlan], box: Size, abreast: int, captioned: bool) -> list[Cell]:
    """Gives each sample that fits a place in the box. Each has `abreast` pictures side by side."""
    places = _places_in_grid(samples)
    return _as_grid(samples, places, box, abreast) if places else _in_rows(samples, box, abreast, captioned)


def _places_in_grid(samples: Sequence[SamplePlan]) -> list[tuple[int, int]] | None:
    """The row and column of each sample, or None unless all are different tiles of one tiling."""
    cuts = [sample.provenance.cuts[-1] for sample in samples if sample.provenance.cuts]
    origins = [(cut.windows[0].start, cut.windows[1].start) for cut in cuts]
    if len(set(origins)) < len(samples) or len({cut.frame.key for cut in cuts}) > 1:
        return None
    rows, columns = ({at: n for n, at in enumerate(sorted({o[a] for o in origins}))} for a in (0, 1))
    return [(rows[y], columns[x]) for y, x in origins]


def _as_grid(
    samples: Sequence[SamplePlan], places: list[tuple[int, int]], box: Size, abreast: int
) -> list[Cell]:
    height, width = (max(sample.shape[axis] for sample in samples) for axis in (0, 1))
    tile, counts = (height, width * abreast), [max(place[axis] for place in places) + 1 for axis in (0, 1)]

    def scale_for(shown: Sequence[int]) -> float:
        return min(((box[a] + GAP) // shown[a] - GAP) / tile[a] for a in (0, 1))

    shown, longer = counts, max(height, width)
    if scale_for(counts) * longer < SMALLEST_CELL * abreast:
        room = (int((box[a] + GAP) / (tile[a] * CELL_OF_A_FEW / longer + GAP)) for a in (0, 1))
        shown = [max(min(count, fitting), 1) for count, fitting in zip(counts, room, strict=True)]
    scale, first = scale_for(shown), [(counts[a] - shown[a]) // 2 for a in (0, 1)]
    cell_height, cell_width = _scaled((height, width), scale)
    return [
        Cell(
            number,
            (row - first[0]) * (cell_height + GAP),
            (column - first[1]) * (cell_width * abreast + GAP),
            _scaled(samples[number].shape[:2], scale),
        )
        for number, (row, column) in enumerate(places)
        if 0 <= row - first[0] < shown[0] and 0 <= column - first[1] < shown[1]
    ] or _in_rows(samples, box, abreast, captioned=False)  # the middle tiles may be missing


def _in_rows(samples: Sequence[SamplePlan], box: Size, abreast: int, captioned: bool) -> list[Cell]:
    count = min(len(samples), MOST_IN_ROWS // abreast)
    numbers = [n * len(samples) // count for n in range(count)]
    below = GAP + CAPTION * captioned
    largest = max(samples[n].shape[0] for n in numbers), max(samples[n].shape[1] for n in numbers)

    def cell_for(columns: int) -> Size:
        rows = -(-count // columns)
        room = (box[0] + GAP) // rows - below, ((box[1] + GAP) // columns - GAP) // abreast
        return fitted(largest, room)

    columns = max(range(1, count + 1), key=cell_for)
    height, width = cell = cell_for(columns)
    return [
        Cell(
            number,
            place // columns * (height + below),
            place % columns * (width * abreast + GAP),
            fitted(samples[number].shape[:2], cell),
        )
        for place, number in enumerate(numbers)
    ]
