"""The feature that brings a georeferenced mask or pair onto its image's grid."""

from typing import TYPE_CHECKING

from cropctl.geometry.provenance import Fill
from cropctl.job.worker.features.base import Feature
from cropctl.job.worker.open_source import OpenImage
from cropctl.job.worker.pictures import Picture
from cropctl.job.worker.regridding import Warped

if TYPE_CHECKING:
    from cropctl.images.warping import Warp


class Warping(Feature):
    """It acts after a mask's values are mapped, since the ignore value is an id and must not be mapped."""

    def before_planning(self) -> None:
        opened = self.opened
        if not isinstance(opened, OpenImage):
            return
        for role, (warp, grid) in opened.warps.items():
            picture = opened.pictures[role]
            if role == "mask":
                gap = self._gap_in_mask(picture, warp)
                opened.pictures[role] = Warped(picture, warp, grid, gap, blends=False)
                opened.choose("masks on other grids are warped onto their images', by nearest neighbour")
            else:
                opened.pictures[role] = Warped.with_gaps_marked(picture, warp, grid, blends=True)
                opened.choose("pairs on other grids are warped onto their images', bilinearly")

    def _gap_in_mask(self, mask: Picture, warp: "Warp") -> Fill:
        return (255,)
