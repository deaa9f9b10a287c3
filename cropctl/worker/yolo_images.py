"""How the images of a YOLO output are stored, so that Ultralytics loads the pixels that they have.

It decodes with OpenCV, to 8 bits. It loads more than three channels only from a TIFF's gray pages.
"""

import numpy as np

from cropctl.errors import AmbiguousInput
from cropctl.labels.formats import written_format
from cropctl.plan.samples import Layer
from cropctl.worker.opening import OpenSource

_STRETCH = "convert: {stretch: [2, 98], dtype: uint8}"


def is_yolo_image(opened: OpenSource, layer: Layer) -> bool:
    """True if the picture is one that Ultralytics will train on, rather than a mask or a prediction."""
    job = opened.job
    if not job.catalog or not job.shard_settings.label_writer:
        return False
    if (job.config.output.labels or written_format(job.catalog.format)) != "yolo":
        return False
    picture = layer.picture
    is_prediction = job.predictions or picture.is_predicted
    return picture.role == "image" and not (picture.is_mask or is_prediction or opened.source.tiles)


def needs_pages(opened: OpenSource, layer: Layer) -> bool:
    """True if the picture, as a TIFF, must have a page for each band."""
    return layer.recipe.shape[2] not in (1, 3) and is_yolo_image(opened, layer)


def needs_tiff(opened: OpenSource, layer: Layer) -> bool:
    """True if `encode: auto` must give a TIFF. Raises an `AmbiguousInput` if no codec would do."""
    if not is_yolo_image(opened, layer):
        return False
    recipe = layer.recipe
    if recipe.dtype != np.uint8:
        codec = "npy" if recipe.dtype == bool else "tiff"
        raise AmbiguousInput(
            f"{opened.name} gives {recipe.dtype} pixels, but Ultralytics trains on uint8",
            "to keep them for "
            f"another loader add --encode {codec}, or else convert them before any tiling, "
            f"with --step '{_STRETCH}'",
        )
    # A photo's alpha is rightly dropped as a PNG loads.
    return needs_pages(opened, layer) and not layer.ends_in_alpha
