# STUB
from cropctl.images.tiff.writer import encode_band_pages as encode_band_pages
