"""Carries a GeoTIFF's internal mask of valid pixels through the steps, beside its picture."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np

from cropctl.core.types import Array, Raster, Role
from cropctl.images.header import UINT8
from cropctl.plan import Planner
from cropctl.plan.render import Loaded, Recipe, Renderer
from cropctl.plan.samples import Picture, PlanInput
from cropctl.worker.opening import OpenSource


class ValidityMask(NamedTuple):
    """Which pixels of one picture of each sample hold data."""

    renderer: Renderer
    recipes: Sequence[Recipe]  # by sample


def plan_validity(
    opened: OpenSource, role: Role, planner: Planner, open_files: ExitStack, padding: int
) -> ValidityMask:
    """Plans the source again, with the internal mask in the place of a mask of classes.

    The steps and their seeds are the same, so the samples are too. `padding` is the mask's value in
    padding and in absent tiles.
    """
    inputs = [_with_validity(given, role, padding) for given in opened.inputs]

    def load(number: int) -> Array | Raster:
        picture = inputs[number].pictures[1]
        if inputs[number].absent:
            return np.full(picture.shape, padding, UINT8)
        mask = opened.load_validity(open_files, number, role)
        return np.full(picture.shape, 255, UINT8) if mask is None else mask

    only = load(0) if len(inputs) == 1 else None  # before threads share it

    def loader(stage: Loaded) -> Array | Raster:
        return load(stage.number) if only is None else only

    samples = opened.planned_by(planner, inputs).samples
    return ValidityMask(Renderer(loader), [sample.layers[1].recipe for sample in samples])


def _with_validity(given: PlanInput, role: Role, padding: int) -> PlanInput:
    own = next(picture for picture in given.pictures if picture.role == role)
    mask = Picture(
        "mask", (*(own.enlarged_to or own.shape[:2]), 1), UINT8, own.orientation,
        scale=own.scale, is_mask=True, fill=(padding,), windowed=own.windowed,
    )  # fmt: skip
    return given._replace(pictures=(given.pictures[0], mask))
