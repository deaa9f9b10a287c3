# STUB
from cropctl.images.mask_values import BLACK as BLACK
from cropctl.images.mask_values import JPEG_NOISE as NOISE
from cropctl.images.mask_values import WHITE as WHITE
from cropctl.images.mask_values import Colour as Colour
from cropctl.images.mask_values import class_colours as class_colours
from cropctl.images.mask_values import is_gray as is_gray
from cropctl.images.mask_values import is_lossy_jpeg as is_lossy_jpeg
from cropctl.images.mask_values import is_near as is_near
from cropctl.images.mask_values import rounded_colour as rounded
from cropctl.images.mask_values import snap_to_colours as snapped
from cropctl.images.mask_values import colour_key as spelled

__all__ = ["BLACK", "NOISE", "WHITE", "Colour", "class_colours", "is_gray", "is_lossy_jpeg", "is_near", "rounded", "snapped", "spelled"]
