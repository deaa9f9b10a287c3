# STUB
from cropctl.images.geo import pixel_size_on_ground as pixel_size_on_ground
