"""Chooses how each picture of a sample is stored, and stores it."""

from dataclasses import replace

from cropctl.config.keys import Config
from cropctl.core.types import Array
from cropctl.dataset.sample import EncodedPicture
from cropctl.errors import ParameterError
from cropctl.images.geo import Geo
from cropctl.images.names import BAND_ROWS, Codec, extension
from cropctl.images.writing import choose_codec, encode, write_large
from cropctl.plan.render import Renderer
from cropctl.plan.samples import Layer
from cropctl.sources.source import RasterMeta
from cropctl.worker.spill import SpillBuffer

STREAMED_BYTES = 256 << 20  # a TIFF or .npy past this is written band by band
LARGEST_AUTO_PNG_BYTES = 512 << 20  # past this, few programs open a PNG, and none by window


def codec_for(layer: Layer, meta: RasterMeta, config: Config) -> Codec:
    """Raises a `ParameterError`, worded to follow the source's name, where there is none."""
    output, recipe = config.output, layer.recipe
    height, width, channels = recipe.shape
    is_past_limit = height * width > config.input.max_pixels
    codec = choose_codec(
        "npy" if output.format == "npy" else output.encode,
        recipe.shape,
        recipe.dtype,
        in_shard=output.format != "files",
        from_tiff=meta.is_tiff,
        is_mask=layer.picture.is_mask,
    )
    if (
        codec == "png"
        and output.encode != "png"
        and (is_past_limit or recipe.nbytes > LARGEST_AUTO_PNG_BYTES)
    ):
        codec = "tiff" if output.format in ("files", "parquet") else "npy"  # these are written band by band
    if codec == "npy" and output.format == "parquet":
        way_out = "set `encode: tiff`" if layer.picture.is_mask else "add a `convert` step to uint8 RGB"
        raise ParameterError(
            f"has {channels}-channel {recipe.dtype} pixels that would be stored as .npy, which a Parquet "
            f"image column cannot hold; {way_out}, or choose another format"
        )
    if is_past_limit and not is_streamed(layer, codec, config):
        way_out = "`layout: hwc`" if codec == "npy" else "`encode: tiff`"
        raise ParameterError(
            f"gives a {width}x{height} sample, more than the {config.input.max_pixels:,} pixels that may be "
            f"encoded whole; raise `input.max_pixels`, or write it with {way_out}"
        )
    return codec


def is_streamed(layer: Layer, codec: Codec, config: Config) -> bool:
    height, width, _ = layer.recipe.shape
    is_large = layer.recipe.nbytes > STREAMED_BYTES or height * width > config.input.max_pixels
    return is_large and codec in ("tiff", "npy") and config.output.layout == "hwc"


class Encoder:
    """For the samples of one source."""

    def __init__(self, config: Config, renderer: Renderer, spill: SpillBuffer) -> None:
        self._config, self._renderer, self._spill = config, renderer, spill

    def encoded(
        self, layer: Layer, codec: Codec, meta: RasterMeta, geo: Geo | None, pixels: Array | None
    ) -> EncodedPicture:
        """`pixels` are the layer's, if they have been rendered already."""
        output, recipe = self._config.output, layer.recipe
        # In shards a mask is gray: their readers would turn a palette's indices into colours.
        palette = meta.palette if output.format == "files" and layer.picture.is_mask else None
        if geo and (layer.picture.is_mask or recipe.shape[2] != layer.picture.shape[2]):
            geo = replace(geo, alpha_channel=None)
        if (codec == "tiff" or codec == "npy") and is_streamed(layer, codec, self._config):
            height = recipe.shape[0]
            rows = (slice(top, min(top + BAND_ROWS, height)) for top in range(0, height, BAND_ROWS))
            bands = (self._renderer.render(recipe, band) for band in rows)
            with (path := self._spill.new_path()).open("xb") as file:
                write_large(
                    file, recipe.shape, recipe.dtype, bands, codec,
                    palette=palette, geo=geo, nodata=recipe.nodata, map=self._renderer.map,
                )  # fmt: skip
            return EncodedPicture(path, extension(codec), recipe.shape, recipe.dtype)

        pixels = self._renderer.render(recipe) if pixels is None else pixels
        if palette and len(palette) < 768 and pixels.max() >= len(palette) // 3:
            palette = palette.ljust(768, b"\0")  # for a fill, such as 255, that has no colour
        if output.layout == "chw":
            pixels = pixels.transpose(2, 0, 1)
        data = encode(pixels, codec, quality=output.quality, palette=palette, geo=geo, nodata=recipe.nodata)
        return EncodedPicture(self._spill.keep(data), extension(codec), recipe.shape, recipe.dtype)
