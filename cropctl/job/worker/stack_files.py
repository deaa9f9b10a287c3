"""What goes into the file of a large picture, a stack or a volume: its bands, its planes and its place."""

from collections.abc import Callable, Iterator

import numpy as np

from cropctl.core.extras import require
from cropctl.core.types import Array, is_volume
from cropctl.geometry.placement import Placement
from cropctl.geometry.window import Window
from cropctl.images.names import BAND_ROWS
from cropctl.images.stacks import Stack, voxel_transform
from cropctl.plan.join_stages import Restacked
from cropctl.plan.recipes import moved
from cropctl.plan.render import KEPT_BYTES, Recipe, Renderer, bands_of
from cropctl.storage.streams import TemporaryBytes

Watcher = Callable[[Array, int], None]  # is shown each band of a picture, with its first row or slice


def bands_in(renderer: Renderer, recipe: Recipe) -> Iterator[Array]:
    """Renders an image in bands of rows from the top, or a volume in slabs of slices from the front."""
    length = recipe.shape[0]
    band_length = BAND_ROWS
    if is_volume(recipe.shape):
        band_length = renderer.window_bytes * length // recipe.nbytes
    for part in bands_of(slice(0, length), band_length):
        yield renderer.render(recipe, part)


def watched(bands: Iterator[Array], watch: Watcher | None) -> Iterator[Array]:
    start = 0
    for band in bands:
        if watch:
            watch(band, start)
        start += len(band)
        yield band


def planes_of(recipe: Recipe, samples: int) -> list[Recipe]:
    """Returns the planes of a flat picture that has been put together. A plane has so many `samples`."""
    if isinstance(recipe.stage, Restacked):
        return recipe.stage.planes
    recipe.stage.shared = recipe.nbytes <= KEPT_BYTES  # or all planes are blended again for each
    return [moved(recipe, {2: Window(first, samples)}) for first in range(0, recipe.shape[2], samples)]


def bands_of_planes(
    renderer: Renderer, recipe: Recipe, stack: Stack, watch: Watcher | None
) -> Iterator[Array]:
    """Yields a picture's planes in the order of its file, each in bands of rows."""
    if is_volume(recipe.shape):
        yield from _planes_of_volume(watched(bands_in(renderer, recipe), watch), stack)
        return
    for plane in planes_of(recipe, stack.samples):
        yield from watched(bands_in(renderer, plane), watch)


def _planes_of_volume(slabs: Iterator[Array], stack: Stack) -> Iterator[Array]:
    """Goes through the volume once. Channels that the file has after all the slices wait on disk."""
    waiting: dict[int, int] = {}  # the offset of each plane, by its number
    spool = None
    next_number = 0
    slices = (pixels for slab in slabs for pixels in slab)
    for pixels, numbers in zip(slices, stack.planes_by_slice().tolist(), strict=True):
        for number, plane in zip(numbers, np.split(pixels, len(numbers), axis=2), strict=True):
            if number == next_number:
                next_number += 1
                yield plane
            else:
                spool = spool or TemporaryBytes()
                waiting[number] = spool.append(plane.tobytes())
    if spool:
        for number in sorted(waiting):
            yield np.frombuffer(spool.read(waiting[number], plane.nbytes), plane.dtype).reshape(plane.shape)


def placed(stack: Stack, placement: Placement) -> Stack:
    """Returns a source's stack with the spacing, and the place in the world, of a sample that lies so."""
    if stack.spacing and len(placement) == 3:
        stack = stack._replace(spacing=stack.spacing * abs(placement[0].scale))
    if stack.nifti:
        require("nifti", "the header of a NIfTI file")
        from cropctl.images import nifti

        stack = stack._replace(nifti=nifti.moved(stack.nifti, voxel_transform(placement)))
    return stack


def magnified(stack: Stack, factor: int, axes: int) -> Stack:
    """Returns the stack for `factor` times the resolution on its last two axes, or on all three."""
    return placed(stack, Placement.resized((1,) * axes, (factor,) * axes))
