# STUB
from cropctl.sources.georeferences import is_recorded as is_recorded
from cropctl.sources.georeferences import recorded_pixel_size as recorded_pixel_size
