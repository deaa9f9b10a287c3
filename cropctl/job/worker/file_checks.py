"""Checks a source's headers: each file has one reading, and the mask and the pair lie on the image."""

from itertools import product
from operator import floordiv
from typing import TYPE_CHECKING

import numpy as np

from cropctl.config.keys import Config, InputConfig
from cropctl.core.types import is_volume, shown_size
from cropctl.errors import AmbiguousInput, InputError
from cropctl.geometry.placement import Placement
from cropctl.geometry.provenance import Provenance
from cropctl.images.header import Header
from cropctl.images.info import PictureInfo
from cropctl.images.npy import layout_of
from cropctl.images.stacks import voxel_transform
from cropctl.sources.grids import SAME_GROUND, can_be_warped, finest_grid, lies_on_other_ground, whole_factor
from cropctl.sources.name_patterns import BAND
from cropctl.sources.pages import HEADER_EXTENSIONS
from cropctl.steps.base import axes_of

if TYPE_CHECKING:
    from cropctl.job.worker.open_source import OpenSource

TRIMMED_PAIRS = "edges of pairs that are no whole multiple of their image"

_SAME_PLACE = 0.1  # of a voxel. Headers round to float32, and a qform less exactly still


def check_unread(header: Header, name: str, config: InputConfig) -> str:
    """Decides about a file that holds more than the picture which is read from it.

    Raises an error if the user must choose. Otherwise returns the summary's words for what is left out.
    """
    if header.unread == "frames":
        return "further frames of files"
    if header.unread == "extensions":
        return HEADER_EXTENSIONS
    if config.pages == "first":
        return "further pages of files"
    if header.unread == "damaged page":
        raise InputError(
            f"{name} has a later page, which may be its mask, that is cut off or damaged",
            "copy it again, or read its first page with --pages first",
        )
    if BAND in config.name:
        raise AmbiguousInput(
            f"{name} has several pages, and stacks are not joined from bands page by page",
            "to read all its pages as channels, or only the first, add --pages channels or --pages first",
        )
    if config.pages == "samples":
        raise AmbiguousInput(
            f"{name} has further pages that cannot be samples here", "to read the first, add --pages first"
        )
    if header.unread == "odd pages":
        raise AmbiguousInput(
            f"{name} has pages of different sizes or types",
            "to read each as an image, or only the first, add --pages samples or --pages first",
        )
    raise AmbiguousInput(
        f"{name} has several pages, which may be slices or channels",
        "to read each as an image, all as channels, or only the first, "
        "add --pages samples, --pages channels or --pages first; for a volume, give a size of three numbers",
    )


def check_layout(header: Header, name: str, config: Config) -> None:
    """Stops at an .npy array in which no axis looks like the channels, or which is to be a volume."""
    shape = header.info.shape
    if config.input.layout or is_volume(shape):
        return
    if config.input.pages == "volume" or axes_of(config.steps) == 3:
        raise AmbiguousInput(
            f"{name} does not record its axes",
            "if it is a volume of (depth, height, width), add --set input.layout=dhw",
        )
    if not (header.is_converted or layout_of(shape)):
        raise AmbiguousInput(
            f"{name} has the shape {shape}, which does not show where its channels or slices are",
            "for channels first or last, add --set input.layout=chw or --set input.layout=hwc; for a volume, "
            "--set input.layout=dhw",
        )


def fitted(opened: "OpenSource", picture: PictureInfo, image: PictureInfo, name: str) -> PictureInfo:
    """Checks that a mask is as large as its image, or finds the whole multiple that a pair is."""
    masks = opened.job.config.input.masks
    size = image.upright_size
    if picture.role == "mask" and masks and masks.coarse and _is_coarser(picture, image):
        # From here on it lies on its image's grid.
        return picture._replace(enlarged_to=size, geo=None, has_validity=False)
    if scale := _scale_of(picture, image):
        return picture._replace(scale=scale)
    picture_size = shown_size(picture.upright_size)
    cause = f"{opened.name} is {shown_size(size)} but its {picture.role} {name} is {picture_size}"
    if image.orientation != picture.orientation and _is_turned(picture, image):
        raise AmbiguousInput(
            cause, "if it was made without regard to the EXIF orientation, add `--set input.exif=ignore`"
        )
    raise InputError(cause, _way_to_fit(picture, image))


def _scale_of(picture: PictureInfo, image: PictureInfo) -> int | None:
    """Returns how many times larger than its image a pair is, 1 for a mask, or None for another size."""
    size = image.upright_size
    if len(picture.upright_size) != len(size):
        return None
    scale = min(map(floordiv, picture.upright_size, size)) if picture.role == "pair" else 1
    if scale and tuple(side // scale for side in picture.upright_size) == size:  # a remainder is trimmed
        return scale
    return None


def grid_to_warp_to(
    opened: "OpenSource", picture: PictureInfo, image: PictureInfo, earlier: Provenance | None
) -> PictureInfo | None:
    """Returns the image's grid, if their georeferences show that a mask or a pair does not lie on it.

    A pair that is a whole multiple of its image keeps that scale, as super-resolution needs.
    """
    if not (image.geo and can_be_warped(picture, image)):
        return None
    masks = opened.job.config.input.masks
    if picture.role == "mask" and masks and masks.coarse and whole_factor(picture, image):
        return None
    scale = _scale_of(picture, image)
    if not scale:
        return image
    if not _lies_on_other_ground(picture._replace(scale=scale), image, earlier):
        return None
    if finest_grid([image, picture]) == 0:  # it is larger only for its wider ground
        return image
    height, width, channels = image.shape
    shape = height * scale, width * scale, channels
    return image._replace(shape=shape, geo=image.geo.magnified(scale), scale=scale)


def _is_coarser(mask: PictureInfo, image: PictureInfo) -> bool:
    """True if the mask is the image's size over a whole factor, rounded either way."""
    factor = round(max(image.upright_size) / max(mask.upright_size))
    if len(mask.shape) != len(image.shape):
        return False
    sides = zip(mask.upright_size, image.upright_size, strict=True)
    return factor > 1 and all(abs(side * factor - image_side) < factor for side, image_side in sides)


def _is_turned(picture: PictureInfo, image: PictureInfo) -> bool:
    """True if the picture would fit its image, but for an EXIF orientation."""
    height, width = picture.upright_size
    image_height, image_width = image.upright_size
    return height != width and height * image_height == width * image_width


def _way_to_fit(picture: PictureInfo, image: PictureInfo) -> str:
    if len(picture.shape) != len(image.shape):
        return "make both volumes, or both flat"
    if picture.role == "mask" and _is_coarser(picture, image):
        return "make them the same size, or set `input.masks.coarse: true` (--coarse-masks)"
    if picture.role == "mask":
        return "make them the same size"
    if all(
        side < image_side for side, image_side in zip(picture.upright_size, image.upright_size, strict=True)
    ):
        return "give the smaller one as the image, and the larger as its pair"
    return "a pair must be the same whole multiple of its image on both axes"


def check_alignment(
    opened: "OpenSource", picture: PictureInfo, image: PictureInfo, earlier: Provenance | None
) -> None:
    """Checks that a mask or a pair of the right size also lies on its image.

    `earlier` tells how a cropctl run made the image, if one did.
    """
    role = picture.role
    if picture.stack and image.stack and not opened.job.config.input.ignores("georeference"):
        names = f"{opened.name} and its {role} {opened.name_of(role)}"
        check_same_voxels(picture, image, earlier, names)
    if is_volume(image.shape):
        return
    if opened.job.config.input.exif is None and _may_be_turned_apart(picture, image):
        raise AmbiguousInput(
            f"{opened.name} has an EXIF orientation and its {role} {opened.name_of(role)} has none",
            f"if the {role} was made on the upright image, add `--set input.exif=apply`, or if on the stored "
            "pixels, `--set input.exif=ignore`",
        )
    if _lies_on_other_ground(picture, image, earlier):  # and yet it cannot be warped
        raise AmbiguousInput(
            f"{opened.name} and its {role} {opened.name_of(role)} cover different places, by their "
            "georeferences",
            f"warp the {role} onto the image's grid, as gdalwarp does, or lay it on "
            "pixel for pixel with `--ignore georeference`",
        )
    if _is_trimmed(picture, image, earlier):
        opened.leave_out(TRIMMED_PAIRS)


def check_same_voxels(
    picture: PictureInfo, image: PictureInfo, earlier: Provenance | None, names: str
) -> None:
    """Checks that the affines of two NIfTI files put their voxels in the same places."""
    if not (picture.stack and picture.stack.nifti and image.stack and image.stack.nifti):
        return
    size = image.upright_size
    placement = earlier.placement if earlier else Placement.whole(size)
    on_image = placement.then(Placement.resized(size, tuple(side * picture.scale for side in size)))
    if picture.enlarged_to:
        factor = round(max(size) / max(picture.shape[:-1]))
        on_image = placement.then(Placement.resized((factor,) * len(size), (1,) * len(size)))
    expected = image.stack.nifti.matrix @ voxel_transform(on_image)

    depth = picture.shape[0] if is_volume(picture.shape) else picture.stack.pages
    height, width = picture.shape[-3:-1]
    corners = np.array(list(product((0, width), (0, height), (0, depth), (1,)))).T
    distance = np.linalg.norm((picture.stack.nifti.matrix - expected) @ corners, axis=0).max()
    voxel_length = np.linalg.norm(expected[:3, :3], axis=0).min()
    if distance > _SAME_PLACE * voxel_length:
        raise InputError(
            f"{names} have different affines, which put their voxels up to {distance:.3g} mm apart",
            "resample one onto the other's grid, as NiBabel's resample_from_to does, or lay it on voxel for "
            "voxel with --ignore georeference",
        )


def _may_be_turned_apart(picture: PictureInfo, image: PictureInfo) -> bool:
    """True if only the image has an EXIF orientation, and sizes do not show that the picture is upright."""
    height, width = image.upright_size
    keeps_size = image.orientation <= 4 or height == width
    return image.orientation != 1 and picture.orientation == 1 and keeps_size


def _is_trimmed(pair: PictureInfo, image: PictureInfo, earlier: Provenance | None) -> bool:
    """True if the pair loses rows or columns."""
    height, width = image.upright_size
    if pair.upright_size == (height * pair.scale, width * pair.scale):
        return False
    # The earlier run trimmed the same ones before it reduced the image.
    return not (earlier and all((axis.offset, axis.scale) == (0, pair.scale) for axis in earlier.placement))


def _lies_on_other_ground(picture: PictureInfo, image: PictureInfo, earlier: Provenance | None) -> bool:
    height, width = image.upright_size
    allowed = SAME_GROUND
    if _is_trimmed(picture, image, earlier):
        allowed += 1
    size = height * picture.scale, width * picture.scale
    return lies_on_other_ground(picture.geo, size, image.geo, (height, width), allowed)
