"""The features of a job that may read volumes: what a volume cannot have, and what it is padded with."""

from functools import lru_cache, partial

from cropctl.core.types import Role, is_volume
from cropctl.errors import AmbiguousInput
from cropctl.geometry.provenance import Fill
from cropctl.job.worker.features.base import Feature
from cropctl.job.worker.open_source import OpenSource
from cropctl.job.worker.pictures import Loader, Picture, Pixels, UserPicture, WrappedPicture
from cropctl.plan.nodata import lowest_value
from cropctl.plan.render import Memo
from cropctl.sources.picture_files import PictureFile
from cropctl.sources.source import ImageFiles

_MOST_VOLUMES = 20_000  # whose lowest values are remembered, since their samples lie in many shards
_WITH_SLICES = "leave it out, or cut flat slices with --pages samples"


class VolumeChecks(Feature):
    """Refuses what is only for flat images, and tells the user how a volume is read."""

    def before_planning(self) -> None:
        info = self.opened.pictures["image"].info
        stack = info.stack
        if not stack:
            return
        if not is_volume(info.shape):
            if stack.is_one_slice and not self.job.config.input.pages:
                self.opened.choose("volumes are cut into slices; for patches, give a size such as 96x96x32")
            return
        config = self.job.config
        flat_only = {
            "labels": self.job.catalog,
            "`area`": config.input.area,
            "`split_by: region`": config.output.region,
            "`pages: first`": config.input.pages == "first",
        }
        for what, is_used in flat_only.items():
            if is_used:
                raise AmbiguousInput(
                    f"{self.opened.name} is a volume, which cannot have {what}", _WITH_SLICES
                )
        if "T" in stack.axes and "Z" in stack.axes:
            self.opened.choose("the times of a stack are the channels of its volume")


class LowestValues:
    """Remembers the lowest value of each volume that a process has measured."""

    def __init__(self) -> None:
        self.memo_of = lru_cache(_MOST_VOLUMES)(lambda files: Memo())


class LowestValue(Feature):
    """Makes a volume's lowest value the fill, also for slices of NIfTI and .npy. In CT, 0 is water."""

    def __init__(self, known: LowestValues, opened: OpenSource) -> None:
        super().__init__(opened)
        self._known = known

    def before_rendering(self) -> None:
        opened = self.opened
        roles = [role for role in opened.pictures if self._lacks_lowest(role)]
        for role in roles:
            whole = opened.source.stamp
            if not is_volume(opened.pictures[role].info.shape):  # all the slices of a file share one
                whole = ascii(opened.source.files[role])
            lowest = self._known.memo_of(whole).get(role, partial(self._measure, role))
            picture = opened.pictures[role]
            picture.info = picture.info._replace(fill=lowest)
        if roles:
            opened.make_plan()

    def _lacks_lowest(self, role: Role) -> bool:
        """A stored picture has it from its receipt."""
        info = self.opened.pictures[role].info
        if info.is_mask or info.fill or not isinstance(self.opened.source.content, ImageFiles):
            return False
        is_slice = info.stack is not None and info.stack.is_one_slice
        return is_slice or is_volume(info.shape)

    def _measure(self, role: Role) -> Fill:
        opened = self.opened
        picture = opened.pictures[role]
        is_slice = not is_volume(picture.info.shape)
        if is_slice:
            picture = UserPicture(opened, role, opened.source, page=None, volume=picture.info)
        with Loader() as loader:
            pixels = picture.load(loader)
            if not (is_slice or picture.info.windowed):
                opened.pictures[role] = _DecodedVolume(picture, pixels)
            return lowest_value(pixels)


class _DecodedVolume(WrappedPicture):
    """A volume that was decoded to be measured, and need not be again."""

    def __init__(self, volume: Picture, pixels: Pixels) -> None:
        super().__init__(volume)
        self._pixels = pixels

    def original_file(self) -> PictureFile | None:
        return self.inner.original_file()

    def load(self, loader: Loader, shrink: int = 1) -> Pixels:
        return self._pixels
