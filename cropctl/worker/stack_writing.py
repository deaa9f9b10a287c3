"""Gives a TIFF writer the planes of a stack that `untile` has put together."""

from collections.abc import Iterator

from cropctl.core.types import Array
from cropctl.geometry.window import Window
from cropctl.images.names import BAND_ROWS
from cropctl.plan import recipes
from cropctl.plan.render import KEPT_BYTES, Recipe, Renderer, bands_of
from cropctl.plan.restacking import Restacked


def bands_by_plane(renderer: Renderer, recipe: Recipe, samples: int) -> Iterator[Array]:
    """Yields each plane's bands, from the top. A plane has so many `samples`."""
    rows = list(bands_of(slice(0, recipe.shape[0]), BAND_ROWS))
    if isinstance(recipe.stage, Restacked):
        planes = recipe.stage.planes
    else:
        recipe.stage.shared = recipe.nbytes <= KEPT_BYTES  # or all planes are blended again for each
        planes = [recipes.moved(recipe, {2: Window(n, samples)}) for n in range(0, recipe.shape[2], samples)]
    return (renderer.render(plane, part) for plane in planes for part in rows)
