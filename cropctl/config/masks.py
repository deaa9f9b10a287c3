"""The keys of `input.masks`."""

from cropctl.config.pairs import PairsConfig
from cropctl.core.models import FillValue


class MasksConfig(PairsConfig):
    """A mask for each image."""

    example = '{path: masks/, name: "{stem}_mask", fill: 255}'

    fill: FillValue = (0,)
    """The mask's value in padding."""
