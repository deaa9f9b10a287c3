"""How an image file is to be read, and what the file tells about its image before any pixel is decoded."""

from typing import Any, Literal, NamedTuple

import numpy as np

from cropctl.core.types import DType, Planes, is_volume
from cropctl.images.info import PictureInfo
from cropctl.images.names import InputLayout
from cropctl.images.stacks import Affine, Stack

UINT8: DType = np.dtype(np.uint8)
UINT16: DType = np.dtype(np.uint16)

# What a file holds besides the picture that is read
Unread = Literal[
    "",
    "frames",  # an animation's further frames, or a TIFF's unflagged thumbnails
    "pages",  # pages like the first
    "odd pages",  # pages unlike the first
    "series",  # OME's further positions or files
    "damaged page",  # a page that cannot be read
    "extensions",  # what programs have added to a NIfTI header
]


class ReadOptions(NamedTuple):
    """How a file is to be read. A format ignores the options that do not concern it."""

    as_mask: bool = False  # keep the stored values, such as palette indices
    stack_pages: bool = False  # take all the gray pages of a TIFF for channels
    validity: bool = False  # read the file's mask of valid pixels, as 0 and 255, in place of its image
    is_mask_file: bool = False  # with `validity`: the TIFF's image is that mask, as in GDAL's .msk
    to_srgb: bool = False  # apply the file's colour profile
    apply_inks: bool = False  # apply the file's colour profile if that is for CMYK
    profile: bytes = b""  # the profile to assume, if the file has none
    judge_alpha: bool = False  # decode a little of a TIFF, to see whether what it calls alpha is a band
    ignore_alpha: bool = False  # take no channel for alpha
    straight_alpha: bool = False  # divide a TIFF's premultiplied colours by their alpha, as any other file's
    all_pages: bool = False  # take every plane of a TIFF's stack for channels, with its stored values
    planes: Planes = ()  # read just these planes: a level's, or those of one page of a TIFF's stack
    file_starts: tuple[int, ...] = (0,)  # if `planes` lie in several files, which are given end to end
    frame: int | None = None  # read this frame of an animation
    layout: InputLayout | None = "hwc"  # of an .npy array; with None, its shape decides
    as_volume: bool = False  # read a TIFF's stack, or an .npy array, as (depth, height, width, channels)
    stack: Stack | None = None  # the axes of `planes`, if those are read as a volume
    onto: Affine | None = None  # flip and reorder a NIfTI file's axes, to be those of this affine

    @classmethod
    def for_stored(cls, stored: PictureInfo) -> "ReadOptions":
        """Returns how to read a picture that a run has written, with the shape that its receipt gives."""
        stack = stored.stack
        as_volume = is_volume(stored.shape)
        layout: InputLayout = "dhwc" if as_volume else "hwc"
        if stack and stack.codec == "npy" and not stack.is_plain_array:
            layout = "cdhw" if stack.kind == "cdhw" else "dhwc"
        return cls(as_mask=stored.is_mask, all_pages=bool(stack), layout=layout, as_volume=as_volume)


class Header(NamedTuple):
    """What a reader learns before it decodes: the picture's description, and facts of the file itself."""

    format: str
    info: PictureInfo  # of the array that decoding will give, which is not yet turned upright
    has_blocks: bool = False  # the file can be read by window, with `Reader.read_block`
    can_shrink: bool = False  # the file can be decoded smaller, with `Reader.shrunk_pixels`
    has_false_alpha: bool = False  # the file calls a channel alpha, but its values show that it is a band
    least_bytes: int = 0  # a shorter file cannot hold so many pixels, however well they compress
    profile: bytes = b""  # the file's ICC profile, even if that is sRGB
    is_converted: bool = False  # an option makes the pixels other than those that Pillow would read
    is_lossless: bool = False  # set only by the formats that are usually lossy
    planes: Planes = ()  # of the file's stack, with `all_pages`
    unread: Unread = ""
    unread_georeference: str = ""  # the kind, if the file has one that could not be read
    stands_alone: bool = True  # a copy of the file has all of the picture, and any loader reads it

    def with_info(self, **changes: Any) -> "Header":
        """Returns the header with these fields of its `info` changed."""
        return self._replace(info=self.info._replace(**changes))

    def with_channels(self, **changes: Any) -> "Header":
        """Returns the header with these fields of its `info.channels` changed."""
        return self.with_info(channels=self.info.channels._replace(**changes))
