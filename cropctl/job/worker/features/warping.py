"""The feature that brings a georeferenced mask or pair onto its image's grid."""

from typing import TYPE_CHECKING

from cropctl.core.dtypes import fill_values
from cropctl.errors import AmbiguousInput, InputError, ParameterError
from cropctl.geometry.provenance import Fill
from cropctl.images.info import PictureInfo
from cropctl.job.worker.features.base import Feature, shown_fill
from cropctl.job.worker.open_source import OpenImage, OpenSource
from cropctl.job.worker.pictures import Picture
from cropctl.job.worker.regridding import Warped

if TYPE_CHECKING:
    from cropctl.images.warping import Warp


class Warping(Feature):
    """Warps pictures onto their image's grid.

    A mask is warped after its values are mapped, since the ignore value is an id and must not be mapped.
    """

    def before_planning(self) -> None:
        opened = self.opened
        if not isinstance(opened, OpenImage):
            return
        for role, (warp, grid) in opened.warps.items():
            picture = opened.pictures[role]
            if role == "mask":
                opened.pictures[role] = self._warped_mask(picture, warp, grid)
            else:
                opened.pictures[role] = Warped.with_gaps_marked(picture, warp, grid, blends=True)
                opened.choose("pairs on other grids are warped onto their images', bilinearly")

    def _warped_mask(self, mask: Picture, warp: "Warp", grid: PictureInfo) -> Picture:
        rules = self.job.mask_rules
        choice = "masks on other grids are warped onto their images', by nearest neighbour"
        if rules.nodata_is_background:
            mask.info = mask.info._replace(nodata=None)
        nodata = mask.info.nodata
        gap: Fill = (nodata or 0,)
        if nodata is not None or mask.info.has_validity or not warp.covers_target:
            gap = ignore_value(self.opened, mask.info)
            values = shown_fill(gap)
            choice += f"; where they have no data, they have the value {values} (--mask-fill)"
        self.opened.choose(choice)
        warped = Warped(mask, warp, grid, gap, blends=False)
        if nodata is not None and gap != (nodata,):  # no pixel has it any more
            warped.info = warped.info._replace(nodata=None)
        return warped


def ignore_value(opened: OpenSource, mask: PictureInfo) -> Fill:
    """Returns the job's fill, unless that is only the background because the survey met no gaps."""
    name = opened.name_of("mask")
    masks = opened.job.config.input.masks
    fill = opened.job.mask_rules.fill
    is_given = bool(masks and masks.fill)
    if not fill or (fill[0] in opened.job.mask_background and not is_given):
        raise AmbiguousInput(
            f"{name} may have no data for a part of {opened.name}",
            "give a value for that which is no class, as with `--mask-fill 255`",
        )
    try:
        fill_values(fill, mask.dtype, mask.shape[2])
    except ParameterError as error:
        raise InputError.from_error(error, prefix=f"{name}: ") from None
    return fill
