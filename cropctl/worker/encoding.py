"""Chooses how each picture of a sample is stored, and stores it."""

import itertools
import threading
from dataclasses import replace
from pathlib import Path

from cropctl.config.keys import Config
from cropctl.core.types import Array
from cropctl.dataset.sample import EncodedPicture, EncodedSample, Payload, RasterMeta
from cropctl.errors import InputError, ParameterError
from cropctl.images.geo import Geo
from cropctl.images.names import BAND_ROWS, Codec, extension
from cropctl.images.writing import choose_codec, encode, write_large
from cropctl.plan.render import Renderer
from cropctl.plan.samples import Layer, SamplePlan
from cropctl.worker.opening import OpenSource

STREAMED_BYTES = 256 << 20  # a TIFF or .npy past this is written band by band
LARGEST_AUTO_PNG_BYTES = 512 << 20  # past this, few programs open a PNG, and none by window


def codecs_for(opened: OpenSource, sample: SamplePlan) -> list[Codec]:
    """Chooses a codec for each of a sample's pictures. Raises an `InputError` if none can hold one."""
    codecs = []
    for layer in sample.layers:
        role = layer.picture.role
        try:
            codecs.append(_codec_for(layer, opened.metas.get(role, RasterMeta()), opened.job.config))
        except ParameterError as error:
            name = opened.name if role == "image" else opened.job.show(opened.source.parts[0].files[role])
            raise InputError(f"{name} {error}") from None
    return codecs


def _codec_for(layer: Layer, meta: RasterMeta, config: Config) -> Codec:
    """Its `ParameterError` is worded to follow the file's name."""
    output, writer, recipe = config.output, config.output.writer, layer.recipe
    height, width, channels = recipe.shape
    is_past_limit = height * width > config.input.max_pixels
    codec = choose_codec(
        "npy" if writer.stacks_arrays else output.encode,
        recipe.shape,
        recipe.dtype,
        in_shard=not writer.has_loose_files,
        from_tiff=meta.is_tiff,
        is_mask=layer.picture.is_mask,
    )
    if (
        codec == "png"
        and output.encode != "png"
        and (is_past_limit or recipe.nbytes > LARGEST_AUTO_PNG_BYTES)
    ):
        codec = writer.large_codec
    if codec == "npy" and writer.cannot_hold_npy:
        way_out = "set `encode: tiff`" if layer.picture.is_mask else "add a `convert` step to uint8 RGB"
        raise ParameterError(
            f"has {channels}-channel {recipe.dtype} pixels that would be stored as .npy, which "
            f"{writer.cannot_hold_npy} cannot hold; {way_out}, or choose another format"
        )
    if is_past_limit and not is_streamed(layer, codec, config):
        way_out = "`layout: hwc`" if codec == "npy" else "`encode: tiff`"
        raise ParameterError(
            f"gives a {width}x{height} sample, more than the {config.input.max_pixels:,} pixels that may be "
            f"encoded whole; raise `input.max_pixels`, or write it with {way_out}"
        )
    return codec


def is_streamed(layer: Layer, codec: Codec, config: Config) -> bool:
    """Whether the picture is too large to hold, and is written to a file band by band."""
    height, width, _ = layer.recipe.shape
    is_large = layer.recipe.nbytes > STREAMED_BYTES or height * width > config.input.max_pixels
    return is_large and codec in ("tiff", "npy") and config.output.layout == "hwc"


class SpillBuffer:
    """Where encoded pictures wait for their turn in a shard: in memory up to `room` bytes, then on disk."""

    def __init__(self, folder: Path, room: int) -> None:
        self._folder, self._room = folder, room
        self._numbers = itertools.count()
        self._lock = threading.Lock()

    def new_path(self) -> Path:
        return self._folder / f"spill-{next(self._numbers)}"

    def keep(self, data: bytes) -> Payload:
        with self._lock:
            if len(data) <= self._room:
                self._room -= len(data)
                return data
        (path := self.new_path()).write_bytes(data)
        return path

    def release(self, sample: EncodedSample) -> None:
        size = sum(len(p.payload) for p in sample.pictures.values() if isinstance(p.payload, bytes))
        with self._lock:
            self._room += size


class Encoder:
    """Encodes the pictures of one source's samples."""

    def __init__(self, config: Config, renderer: Renderer, spill: SpillBuffer) -> None:
        self._config, self._renderer, self._spill = config, renderer, spill

    def encode(
        self, layer: Layer, codec: Codec, meta: RasterMeta, geo: Geo | None, pixels: Array | None
    ) -> EncodedPicture:
        """Renders and encodes one picture. Pass its `pixels` if they have been rendered already."""
        output, recipe = self._config.output, layer.recipe
        # In shards a mask is gray: their readers would turn a palette's indices into colours.
        palette = meta.palette if output.writer.has_loose_files and layer.picture.is_mask else None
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
