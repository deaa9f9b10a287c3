"""`encode: keep`: a file's own bytes where nothing has changed, and otherwise its own codec."""

from cropctl.images.header import Header
from cropctl.images.names import Codec
from cropctl.images.writing import can_hold
from cropctl.plan.render import Loaded
from cropctl.plan.samples import Layer
from cropctl.worker.opening import OpenSource

_OWN_CODECS: dict[str, Codec] = {"jpeg": "jpeg", "png": "png", "webp": "webp", "tiff": "tiff", "npy": "npy"}
_LOSSLESS_WEBP = 100


def is_copied(opened: OpenSource, layer: Layer) -> bool:
    """Whether the picture's file is this very picture, to any reader."""
    job, stage, recipe = opened.job, layer.recipe.stage, layer.recipe
    if job.config.output.encode != "keep" or opened.source.tiles or not isinstance(stage, Loaded):
        return False
    if not recipe.view.is_crop or (recipe.shape, recipe.dtype) != (stage.shape, stage.dtype):
        return False
    if not (header := _header(opened, layer)) or header.info.orientation != 1 or header.is_converted:
        return False
    is_colored_in_shard = header.info.palette and not job.config.output.writer.has_loose_files
    is_unfit = header.format == "npy" and job.config.output.writer.cannot_hold_npy
    return not (is_colored_in_shard or is_unfit or _has_ground_apart(opened, header))


def own_codec(opened: OpenSource, layer: Layer) -> Codec | None:
    """The codec of the picture's file, unless cropctl cannot write that, or it would lose something."""
    header = _header(opened, layer)
    if not header or not (codec := _OWN_CODECS.get(header.format)) or _has_ground_apart(opened, header):
        return None
    if codec == "jpeg" and header.is_lossless:
        return None
    if codec == "npy" and opened.job.config.output.writer.cannot_hold_npy:
        return None
    return codec if can_hold(codec, layer.recipe.shape, layer.recipe.dtype) else None


def quality_for(opened: OpenSource, layer: Layer) -> int:
    output = opened.job.config.output
    header = _header(opened, layer) if output.encode == "keep" else None
    return _LOSSLESS_WEBP if header and header.is_lossless else output.quality


def _header(opened: OpenSource, layer: Layer) -> Header | None:
    file = opened.file_of(layer.picture.role)
    return file.header if file else None


def _has_ground_apart(opened: OpenSource, header: Header) -> bool:
    """Whether a world file or a receipt gives the georeference, which only a new TIFF would carry along."""
    return header.format != "tiff" and not header.info.geo and any(meta.geo for meta in opened.metas.values())
