"""Chooses how each picture of a sample is stored, and stores it."""

import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from cropctl.config.keys import Config
from cropctl.core.types import Array, PixelSize, Record
from cropctl.dataset.sample import EncodedPicture, EncodedSample, Payload, RasterMeta
from cropctl.errors import InputError, ParameterError
from cropctl.images.bands import ChannelMeta
from cropctl.images.geo import Geo
from cropctl.images.names import BAND_ROWS, Codec, extension
from cropctl.images.stacks import Stack
from cropctl.images.writing import choose_codec, conversion_advice, encode, lossless_codec, write_large
from cropctl.plan.recipes import fill_for
from cropctl.plan.render import Recipe, Renderer, bands_of
from cropctl.plan.samples import Layer, SamplePlan
from cropctl.worker.keeping import is_copied, own_codec, quality_for
from cropctl.worker.opening import OpenSource
from cropctl.worker.stack_writing import bands_by_plane
from cropctl.worker.yolo_images import is_yolo_image, needs_pages, needs_tiff

STREAMED_BYTES = 256 << 20  # a TIFF or .npy past this is written band by band
LARGEST_AUTO_PNG_BYTES = 512 << 20  # past this, few programs open a PNG, and none by window
LARGEST_PLAIN_MAP = 512  # a georeferenced prediction with a longer side is tiled, and has overviews
_PLAIN = RasterMeta()

Watcher = Callable[[Array, int], None]  # is shown each band of a picture, with the number of its top row

BLANKED = "pixels outside an internal mask are written as NoData or 0, since only TIFF can hold the mask"


class PicturePlace(NamedTuple):
    """Where a picture lies and how large its pixels are, for a TIFF to record."""

    geo: Geo | None = None
    pixel_size: PixelSize | None = None


def codecs_for(opened: OpenSource, sample: SamplePlan) -> list[Codec | None]:
    """Chooses a codec for each of a sample's pictures.

    None stands for a file that is copied. Raises an `InputError` if no codec can hold a picture.
    """
    codecs, wanted = list[Codec | None](), opened.job.config.output.encode
    for layer in sample.layers:
        if is_copied(opened, layer):
            codecs.append(None)
            continue
        role = layer.picture.role
        meta = opened.metas.get(role, _PLAIN)
        if opened.stack_to_write(layer) and layer.recipe.dtype != bool:
            codecs.append("tiff")
            continue
        requested = own_codec(opened, layer) or "auto" if wanted == "keep" else wanted
        if wanted == "auto" and needs_tiff(opened, layer):
            requested = "tiff"
        try:
            codecs.append(codec := _codec_for(layer, meta, requested, opened.job.config))
        except ParameterError as error:
            raise InputError.from_error(error, prefix=f"{opened.name_of(role)} ") from None
        if meta.has_validity and codec != "tiff" and not layer.picture.is_predicted:
            opened.choose(BLANKED)
    return codecs


def _would_pass_for_alpha(layer: Layer) -> bool:
    recipe = layer.recipe
    return recipe.shape[2] in (2, 4) and recipe.alpha_channel is None and not layer.picture.is_mask


def _codec_for(layer: Layer, meta: RasterMeta, requested: Codec | Literal["auto"], config: Config) -> Codec:
    """Its `ParameterError` is worded to follow the file's name."""
    output, writer, recipe = config.output, config.output.writer, layer.recipe
    height, width, channels = recipe.shape
    is_past_limit = height * width > config.input.max_pixels
    codec = choose_codec(
        "npy" if writer.stacks_arrays else requested,
        recipe.shape,
        recipe.dtype,
        in_shard=not writer.has_loose_files,
        from_tiff=meta.is_tiff,
        is_mask=layer.picture.is_mask,
    )
    can_be_npy = requested == "auto" and not (writer.has_loose_files or writer.cannot_hold_npy)
    if codec == "png" and can_be_npy and _would_pass_for_alpha(layer):
        codec = "npy"  # the loaders of shards drop a PNG's alpha
    if (
        codec == "png"
        and output.encode != "png"
        and (is_past_limit or recipe.nbytes > LARGEST_AUTO_PNG_BYTES)
    ):
        codec = writer.large_codec
    if codec == "npy" and writer.cannot_hold_npy:
        way_out = f"set `encode: {lossless_codec(channels, recipe.dtype)}`"
        if not layer.picture.is_mask and output.encode != "npy":
            advice = conversion_advice("png", channels, recipe.dtype, to_uint8=True)
            way_out = f"{advice}, or {way_out}" if recipe.dtype != bool else advice
        raise ParameterError(
            f"has {channels}-channel {recipe.dtype} pixels that would be stored as .npy, which "
            f"{writer.cannot_hold_npy} cannot hold",
            f"{way_out}, or choose another format",
        )
    if is_past_limit and not is_streamed(layer, codec, config):
        way_out = "`layout: hwc`" if codec == "npy" else "`encode: tiff`"
        raise ParameterError(
            f"gives a {width}x{height} sample, more than the {config.input.max_pixels:,} pixels that may be "
            "encoded whole",
            f"raise `input.max_pixels`, or write it with {way_out}",
        )
    return codec


def is_streamed(layer: Layer, codec: Codec | None, config: Config) -> bool:
    """Whether the picture is too large to hold, and is written to a file band by band."""
    height, width, _ = layer.recipe.shape
    is_large = layer.recipe.nbytes > STREAMED_BYTES or height * width > config.input.max_pixels
    return is_large and codec in ("tiff", "npy", None) and config.output.layout == "hwc"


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

    def __init__(self, opened: OpenSource, renderer: Renderer, spill: SpillBuffer) -> None:
        self._opened, self._config, self._renderer, self._spill = opened, opened.job.config, renderer, spill

    def copy(self, layer: Layer, watch: Watcher | None) -> EncodedPicture:
        """Takes a picture's file as it is, once it is known not to be cut short."""
        recipe, file = layer.recipe, self._opened.file_of(layer.picture.role)
        assert file
        if watch or layer.picture.windowed:
            deque(bands_in(self._renderer, recipe, watch), maxlen=0)
        if layer.picture.windowed:
            with (path := self._spill.new_path()).open("xb") as copy:
                copy.writelines(file.chunks())
            return EncodedPicture(path, file.extension, recipe.shape, recipe.dtype)
        data = file.checked_bytes()
        return EncodedPicture(self._spill.keep(data), file.extension, recipe.shape, recipe.dtype)

    def encode(
        self,
        layer: Layer,
        codec: Codec,
        meta: RasterMeta,
        place: PicturePlace,
        pixels: Array | None,
        validity: tuple[Renderer, Recipe] | None,
        watch: Watcher | None = None,
    ) -> EncodedPicture:
        """Renders and encodes one picture. Pass its `pixels` if they have been rendered already."""
        output, recipe = self._config.output, layer.recipe
        tags: dict[str, Any] = {
            # In shards a mask is gray: their readers would turn a palette's indices into colours.
            "palette": meta.palette if output.writer.has_loose_files and layer.picture.is_mask else None,
            "nodata": recipe.nodata,
            "channels": meta.channels,
            **place._asdict(),
        }
        if codec == "tiff" and (stack := self._opened.stack_to_write(layer)):
            return self._encode_stack(recipe, stack, tags, watch)
        is_map = self._opened.job.predictions and place.geo and max(recipe.shape[:2]) > LARGEST_PLAIN_MAP
        if (codec == "tiff" or codec == "npy") and (is_map or is_streamed(layer, codec, self._config)):
            bands = bands_in(self._renderer, recipe)
            if validity and codec != "tiff":
                bands = map(partial(_blanked, layer), bands, bands_in(*validity))
            with (path := self._spill.new_path()).open("xb") as file:
                write_large(
                    file, recipe.shape, recipe.dtype, _watched(bands, watch), codec, **tags,
                    valid=bands_in(*validity) if validity else None, map=self._renderer.map,
                    with_overviews=bool(is_map),
                )  # fmt: skip
            return EncodedPicture(path, extension(codec), recipe.shape, recipe.dtype)

        pixels = self._renderer.render(recipe) if pixels is None else pixels
        valid = validity[0].render(validity[1]) if validity else None
        # Ultralytics would take the page of an internal mask for a band.
        if valid is not None and (codec != "tiff" or is_yolo_image(self._opened, layer)):
            pixels, valid = _blanked(layer, pixels, valid), None
        if watch:
            watch(pixels, 0)
        if output.layout == "chw":
            pixels = pixels.transpose(2, 0, 1)
        if codec == "tiff" and needs_pages(self._opened, layer):
            from cropctl.images.tiff_band_pages import encode_band_pages
            from cropctl.images.tiff_writing import TiffTags

            data = encode_band_pages(
                pixels, TiffTags(None, place.geo, recipe.nodata, meta.channels, place.pixel_size)
            )
        else:
            data = encode(pixels, codec, quality=quality_for(self._opened, layer), valid=valid, **tags)
        return EncodedPicture(self._spill.keep(data), extension(codec), recipe.shape, recipe.dtype)

    def _encode_stack(
        self, recipe: Recipe, stack: Stack, tags: Record, watch: Watcher | None
    ) -> EncodedPicture:
        from cropctl.images.tiff_stacks import write_stack
        from cropctl.images.tiff_writing import TiffTags

        def bands() -> Iterator[Array]:
            for number, band in enumerate(bands_by_plane(self._renderer, recipe, stack.samples)):
                if watch:
                    watch(band, number % -(-recipe.shape[0] // BAND_ROWS) * BAND_ROWS)
                yield band

        palette = tags["palette"] if recipe.dtype == np.uint8 and stack.samples == 1 else None
        of_planes = TiffTags(**tags)._replace(palette=palette, channels=ChannelMeta())
        with (path := self._spill.new_path()).open("xb") as file:
            write_stack(file, recipe.shape[:2], recipe.dtype, bands(), stack, of_planes)
        return EncodedPicture(path, extension("tiff"), recipe.shape, recipe.dtype)


def bands_in(renderer: Renderer, recipe: Recipe, watch: Watcher | None = None) -> Iterator[Array]:
    parts = bands_of(slice(0, recipe.shape[0]), BAND_ROWS)
    return _watched((renderer.render(recipe, rows) for rows in parts), watch)


def _watched(bands: Iterator[Array], watch: Watcher | None) -> Iterator[Array]:
    for number, band in enumerate(bands):
        if watch:
            watch(band, number * BAND_ROWS)
        yield band


def _blanked(layer: Layer, pixels: Array, valid: Array) -> Array:
    """Makes masked pixels NoData or 0, or a mask's fill. What a file holds there is often noise."""
    return np.where(valid != 0, pixels, fill_for(layer.recipe, layer.picture.fill))
