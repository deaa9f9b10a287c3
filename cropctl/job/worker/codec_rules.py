"""Two rules that can overrule the usual codec: `encode: keep`, and the images of a YOLO output."""

import numpy as np

from cropctl.errors import AmbiguousInput
from cropctl.images.header import Header
from cropctl.images.names import Codec
from cropctl.images.writing import can_hold
from cropctl.job.worker.open_source import OpenSource
from cropctl.plan.layers import Layer
from cropctl.plan.render import Loaded

_CODECS_BY_FORMAT: dict[str, Codec] = {
    "jpeg": "jpeg",
    "png": "png",
    "webp": "webp",
    "tiff": "tiff",
    "npy": "npy",
}
_LOSSLESS_WEBP = 100
_STRETCH = "convert: {stretch: [2, 98], dtype: uint8}"


def can_be_copied(opened: OpenSource, layer: Layer) -> bool:
    """True if the file's bytes can be copied under `encode: keep`, since no step changed its pixels."""
    recipe = layer.recipe
    stage = recipe.stage
    if opened.job.config.stored_join or not isinstance(stage, Loaded):
        return False
    if not recipe.view.is_crop or (recipe.shape, recipe.dtype) != (stage.shape, stage.dtype):
        return False
    header = _header(opened, layer)
    if not header or header.info.orientation != 1 or header.is_converted or not header.stands_alone:
        return False
    writer = opened.job.config.output.writer_class
    if header.info.palette and not writer.has_loose_files:  # the readers of shards would give its colours
        return False
    if header.format == "npy" and writer.cannot_hold_npy:
        return False
    return not _has_external_georeference(opened, header)


def kept_codec(opened: OpenSource, layer: Layer) -> Codec | None:
    """Returns the codec of the picture's file, unless that cannot be written or would lose something."""
    header = _header(opened, layer)
    if not header or header.format not in _CODECS_BY_FORMAT or _has_external_georeference(opened, header):
        return None
    if not header.stands_alone:  # what its other files say would be lost
        return None
    codec = _CODECS_BY_FORMAT[header.format]
    if codec == "jpeg" and header.is_lossless:
        return None
    if codec == "npy" and opened.job.config.output.writer_class.cannot_hold_npy:
        return None
    return codec if can_hold(codec, layer.recipe.shape, layer.recipe.dtype) else None


def kept_quality(opened: OpenSource, layer: Layer) -> int:
    """Returns the quality under `encode: keep`, where a lossless WebP stays lossless."""
    header = _header(opened, layer)
    return _LOSSLESS_WEBP if header and header.is_lossless else opened.job.config.output.quality


def _header(opened: OpenSource, layer: Layer) -> Header | None:
    file = opened.original_file(layer.info.role)
    return file.header if file else None


def _has_external_georeference(opened: OpenSource, header: Header) -> bool:
    """True if a world file or a receipt gives the georeference, which only a new TIFF would carry along."""
    return header.format != "tiff" and not header.info.geo and any(info.geo for info in opened.infos.values())


def is_yolo_image(opened: OpenSource, layer: Layer) -> bool:
    """True if the picture is one that Ultralytics will train on, rather than a mask or a prediction."""
    if not opened.job.writes_yolo or opened.job.config.stored_join:
        return False
    return layer.info.role == "image" and not (layer.info.is_mask or layer.changes.is_predicted)


def needs_band_pages(opened: OpenSource, layer: Layer) -> bool:
    """Ultralytics loads more than three channels only from a TIFF that has a gray page for each."""
    return layer.recipe.shape[2] not in (1, 3) and is_yolo_image(opened, layer)


def yolo_needs_tiff(opened: OpenSource, layer: Layer) -> bool:
    """True if `encode: auto` must give a TIFF. Raises an `AmbiguousInput` if no codec would do."""
    if not is_yolo_image(opened, layer):
        return False
    dtype = layer.recipe.dtype
    if dtype != np.uint8:  # Ultralytics decodes with OpenCV, to 8 bits
        codec = "npy" if dtype.kind == "b" else "tiff"
        raise AmbiguousInput(
            f"{opened.name} gives {dtype} pixels, but Ultralytics trains on uint8",
            f"to keep them for another loader add --encode {codec}, or else convert them before any tiling, "
            f"with --step '{_STRETCH}'",
        )
    # A photo's alpha is rightly dropped as a PNG loads.
    return needs_band_pages(opened, layer) and not layer.ends_in_alpha
