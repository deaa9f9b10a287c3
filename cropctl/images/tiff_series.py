# STUB
from cropctl.images.tiff.pages import list_series as list_series
from cropctl.images.tiff.pages import page_offsets as page_offsets
