# STUB
from cropctl.labels.merge.detections import to_image_pixels as returned

__all__ = ["returned"]
