"""Finds the classes of masks that were saved as JPEG, which blurs them into many values."""

from collections.abc import Sequence

from cropctl.images.mask_values import (
    BLACK,
    JPEG_NOISE,
    WHITE,
    Colour,
    MaskMap,
    is_gray,
    is_lossy_jpeg,
    is_near,
    rgb_of,
    rounded_colour,
)
from cropctl.sources.masks.survey import MaskSurvey

SAME_CLASS = 8  # colours this close are one, saved at two qualities


def find_jpeg_classes(survey: MaskSurvey) -> list[Colour]:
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
            elif not is_near(colour, classes, SAME_CLASS):
                classes.append(rounded_colour(colour))
    return sorted(classes)


def need_a_map(jpeg_classes: Sequence[Colour]) -> bool:
    """True unless the classes are two at most, and far enough apart to be told from the noise."""
    if len(jpeg_classes) == 2:
        return is_near(jpeg_classes[0], jpeg_classes[1:], 2 * JPEG_NOISE)
    return len(jpeg_classes) > 2


def at_least_two(colours: Sequence[Colour]) -> tuple[Colour, ...]:
    """Adds black or white, for thin lines such as cracks or vessels, which fill no flat area."""
    if len(colours) > 1:
        return tuple(colours)
    if not colours:
        return BLACK, WHITE
    opposite = WHITE if max(colours[0]) < 128 else BLACK
    return colours[0], opposite


def listed_colours(mask_map: MaskMap) -> list[Colour]:
    if mask_map.is_by_colour:
        return [rgb_of(key) for key in mask_map.ids if key.startswith("#")]
    return [(int(key),) * 3 for key in mask_map.ids if key.isdigit() and int(key) < 256]
