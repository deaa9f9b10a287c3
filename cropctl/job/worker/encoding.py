"""Chooses how each picture of a sample is stored, and turns its pixels into those bytes."""

import itertools
import threading
from collections.abc import Iterator
from functools import lru_cache, partial
from math import prod
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple

import numpy as np

from cropctl.config.keys import Config
from cropctl.core.system import start_writing_out
from cropctl.core.types import Array, DType, PixelSize, Shape, is_volume
from cropctl.dataset.formats.writer import EncodedPicture, EncodedSample, Payload, PictureToStore
from cropctl.errors import AmbiguousInput, InputError, ParameterError
from cropctl.images import npy
from cropctl.images.bands import ChannelMeta
from cropctl.images.blocks import VOLUME_BLOCK_BYTES, rows_per_block
from cropctl.images.geo import Geo
from cropctl.images.info import PictureInfo
from cropctl.images.names import BAND_ROWS, CODEC_EXTENSIONS, Codec
from cropctl.images.stacks import Stack
from cropctl.images.writing import conversion_advice, encode, lossless_codec, write_large
from cropctl.job.worker import codec_rules
from cropctl.job.worker.open_source import OpenSource
from cropctl.job.worker.stack_files import Watcher, bands_in, bands_of_planes, watched
from cropctl.plan.layers import Layer
from cropctl.plan.recipes import fill_for
from cropctl.plan.render import Recipe, Renderer
from cropctl.plan.samples import SamplePlan
from cropctl.sources.job import CodecSettings

STREAMED_BYTES = 256 << 20  # a TIFF or .npy past this is written band by band
LARGEST_AUTO_PNG_BYTES = 512 << 20  # past this, few programs open a PNG, and none by window
LARGEST_PLAIN_MAP = 512  # a georeferenced prediction with a longer side is tiled, and has overviews

BLANKED = "pixels outside an internal mask are written as NoData or 0, since only TIFF can hold the mask"


def codecs_for(opened: OpenSource, sample: SamplePlan) -> list[Codec | None]:
    """Chooses a codec for each of a sample's pictures.

    None stands for a file that is copied. Raises an `InputError` if no codec can hold a picture.
    """
    codecs: list[Codec | None] = []
    for layer in sample.layers:
        codecs.append(_codec_for(opened, layer))
    return codecs


def _codec_for(opened: OpenSource, layer: Layer) -> Codec | None:
    config = opened.job.config
    picture, recipe, changes = layer
    requested: Codec | Literal["auto", "keep"] = config.output.encode
    if len(recipe.shape) == 4:  # a volume
        return _codec_for_volume(opened, layer)
    if requested == "keep" and codec_rules.can_be_copied(opened, layer):
        return None
    info = opened.infos[picture.role]
    if info.stack and (stack := opened.stack_to_write(layer)):
        stack_codec = "tiff" if requested == "tiff" else stack.codec
        if stack_codec != "tiff" or recipe.dtype != bool:
            return stack_codec
    if requested == "keep":
        requested = codec_rules.kept_codec(opened, layer) or "auto"
    elif requested == "auto" and opened.job.writes_yolo and codec_rules.yolo_needs_tiff(opened, layer):
        requested = "tiff"

    try:
        codec = _checked_codec(
            opened.job.codec_settings,
            requested,
            recipe.shape,
            recipe.dtype,
            picture.is_mask,
            changes.is_predicted or opened.job.predictions is not None,
            info.is_tiff,
            recipe.alpha_channel is not None,
        )
    except ParameterError as error:
        raise InputError.from_error(error, prefix=f"{opened.name_of(picture.role)} ") from None
    if info.has_validity and codec != "tiff" and not changes.is_predicted:
        opened.choose(BLANKED)
    return codec


def _codec_for_volume(opened: OpenSource, layer: Layer) -> Codec | None:
    output = opened.job.config.output
    name = opened.name_of(layer.info.role)
    if output.writer_class.cannot_hold_npy:
        raise AmbiguousInput(
            f"{name} is a volume, which {output.writer_class.cannot_hold_npy} cannot hold",
            "use --format files, webdataset or npy",
        )
    if output.encode in ("png", "jpeg", "webp"):
        raise AmbiguousInput(
            f"{name} is a volume, which `encode: {output.encode}` cannot hold",
            "leave --encode out, or for flat slices add --pages samples",
        )
    stack = opened.stack_to_write(layer)
    if not stack:
        return "npy"
    if output.encode == "keep" and codec_rules.can_be_copied(opened, layer):
        return None
    return "tiff" if output.encode == "tiff" else stack.codec


@lru_cache(1024)  # the samples of a job are mostly alike
def _checked_codec(
    settings: CodecSettings,
    requested: Codec | Literal["auto"],
    shape: Shape,
    dtype: DType,
    is_mask: bool,
    is_predicted: bool,
    is_tiff: bool,
    has_alpha: bool,
) -> Codec:
    """Has the writer choose a codec. The caller puts the file's name before any `ParameterError`."""
    height, width, channels = shape
    is_past_limit = height * width > settings.max_pixels
    is_huge = is_past_limit or height * width * channels * dtype.itemsize > LARGEST_AUTO_PNG_BYTES
    picture = PictureToStore(
        shape,
        dtype,
        is_mask,
        is_tiff,
        would_pass_for_alpha=channels in (2, 4) and not (has_alpha or is_mask),
        is_too_large_for_png=is_huge and settings.encode != "png",
    )
    try:
        codec = settings.writer_class.choose_codec(requested, picture)
    except ParameterError as error:
        if not _may_hold_ids(picture, is_predicted):
            raise
        other_codec = "npy" if dtype.kind == "b" else "tiff"
        raise ParameterError(error.cause, f"set `encode: {other_codec}`, which keeps every value") from None
    if codec == "npy" and settings.writer_class.cannot_hold_npy:
        raise ParameterError(
            f"has {channels}-channel {dtype} pixels that would be stored as .npy, which "
            f"{settings.writer_class.cannot_hold_npy} cannot hold",
            f"{_way_to_avoid_npy(picture, is_predicted, settings)}, or choose another format",
        )
    if is_past_limit and not (codec in ("tiff", "npy") and settings.layout == "hwc"):
        setting = "`layout: hwc`" if codec == "npy" else "`encode: tiff`"
        raise ParameterError(
            f"gives a {width}x{height} sample, more than the {settings.max_pixels:,} pixels that may be "
            "encoded whole",
            f"raise `input.max_pixels`, or write it with {setting}",
        )
    return codec


def _may_hold_ids(picture: PictureToStore, is_predicted: bool) -> bool:
    """True if no advice may rescale the picture. A label image has wider integers than any camera gives."""
    if picture.is_mask:
        return True
    is_integer_band = picture.shape[2] == 1 and picture.dtype.kind in "iu"
    return is_integer_band and (is_predicted or picture.dtype.itemsize >= 4)


def _way_to_avoid_npy(picture: PictureToStore, is_predicted: bool, settings: CodecSettings) -> str:
    channels = picture.shape[2]
    other_codec = f"set `encode: {lossless_codec(channels, picture.dtype)}`"
    if _may_hold_ids(picture, is_predicted) or settings.encode == "npy":
        return other_codec
    conversion = conversion_advice("png", channels, picture.dtype, to_uint8=True)
    return conversion if picture.dtype == bool else f"{conversion}, or {other_codec}"


def is_streamed(layer: Layer, codec: Codec | None, config: Config) -> bool:
    """True if the picture is too large to hold, and is written to a file band by band."""
    if codec not in ("tiff", "npy", "nifti", None) or config.output.layout != "hwc":
        return False
    return layer.recipe.nbytes > STREAMED_BYTES or prod(layer.recipe.shape[:-1]) > config.input.max_pixels


class SpillBuffer:
    """Where encoded pictures wait for their turn in a shard: in memory up to `room` bytes, then on disk."""

    def __init__(self, folder: Path, room: int, *, are_published: bool = False) -> None:
        """If its files `are_published` as they are, they go to disk at once, and not in the final sync."""
        self._folder = folder
        self._are_published = are_published
        self._room = room
        self._numbers = itertools.count()
        self._lock = threading.Lock()

    def new_path(self) -> Path:
        return self._folder / f"spill-{next(self._numbers)}"

    def keep(self, data: bytes) -> Payload:
        with self._lock:
            if len(data) <= self._room:
                self._room -= len(data)
                return data
        path = self.new_path()
        with path.open("wb") as file:
            file.write(data)
            if self._are_published:
                file.flush()
                start_writing_out(file)
        return path

    def release(self, sample: EncodedSample) -> None:
        """Gives back the room of a sample that has been written."""
        with self._lock:
            for picture in sample.pictures.values():
                if isinstance(picture.payload, bytes):
                    self._room += len(picture.payload)


class PictureToEncode(NamedTuple):
    """One picture of a sample, with all that goes into its file."""

    layer: Layer
    info: PictureInfo  # after the steps
    pixels: Array | None  # if they have been rendered already
    watch: Watcher | None
    validity: tuple[Renderer, Recipe] | None = None  # its mask of valid pixels
    geo: Geo | None = None  # where this sample lies, for a TIFF
    pixel_size: PixelSize | None = None  # likewise
    stack: Stack | None = None  # if it is written as one, with this sample's spacing and place


class Encoder:
    """Encodes the pictures of one source's samples."""

    def __init__(self, opened: OpenSource, renderer: Renderer, spill: SpillBuffer) -> None:
        self._opened = opened
        self._config = opened.job.config
        self._renderer = renderer
        self._spill = spill

    def encode(self, picture: PictureToEncode, codec: Codec | None) -> EncodedPicture:
        """Renders and encodes one picture. With no codec, its file is copied."""
        layer = picture.layer
        if codec is None:
            return self._copied(picture)
        if picture.stack:
            return self._stack_file(picture, picture.stack, codec)
        if (codec == "tiff" or codec == "npy") and self._is_written_in_bands(picture, codec):
            payload: Payload = self._large_file(picture, codec)
        else:
            payload = self._spill.keep(self._encoded_whole(picture, codec))
        return EncodedPicture(payload, CODEC_EXTENSIONS[codec], layer.recipe.shape, layer.recipe.dtype)

    def _encoded_whole(self, picture: PictureToEncode, codec: Codec) -> bytes:
        opened = self._opened
        output = self._config.output
        layer = picture.layer
        pixels = self._renderer.render(layer.recipe) if picture.pixels is None else picture.pixels
        valid = None
        if picture.validity:
            validity_renderer, validity_recipe = picture.validity
            valid = validity_renderer.render(validity_recipe)
            # Ultralytics would take the page of an internal mask for a band.
            if codec != "tiff" or codec_rules.is_yolo_image(opened, layer):
                pixels = _blanked(layer, pixels, valid)
                valid = None
        if picture.watch:
            picture.watch(pixels, 0)
        if output.layout == "chw":
            pixels = np.moveaxis(pixels, -1, 0)

        if codec == "tiff" and codec_rules.needs_band_pages(opened, layer):
            from cropctl.images.tiff.writer import TiffTags, encode_band_pages

            tags = TiffTags(None, picture.geo, layer.recipe.nodata, picture.info.channels, picture.pixel_size)
            return encode_band_pages(pixels, tags)
        return encode(
            pixels,
            codec,
            quality=codec_rules.kept_quality(opened, layer) if output.encode == "keep" else output.quality,
            palette=picture.info.palette and self._palette(picture),
            geo=picture.geo,
            nodata=layer.recipe.nodata,
            channels=picture.info.channels,
            pixel_size=picture.pixel_size,
            valid=valid,
        )

    def _palette(self, picture: PictureToEncode) -> bytes | None:
        """In shards a mask is gray: their readers would turn a palette's indices into colours."""
        if self._config.output.writer_class.has_loose_files and picture.layer.info.is_mask:
            return picture.info.palette
        return None

    def _copied(self, picture: PictureToEncode) -> EncodedPicture:
        """Takes a picture's file as it is, once it is known not to be cut short."""
        info, recipe, _ = picture.layer
        file = self._opened.original_file(info.role)
        assert file
        if picture.watch or info.windowed:
            for _ in watched(bands_in(self._renderer, recipe), picture.watch):
                pass
        if not info.windowed:
            payload = self._spill.keep(file.checked_bytes())
            return EncodedPicture(payload, file.extension, recipe.shape, recipe.dtype)
        path = self._spill.new_path()
        with path.open("xb") as copy:
            copy.writelines(file.chunks())
        return EncodedPicture(path, file.extension, recipe.shape, recipe.dtype)

    def _is_written_in_bands(self, picture: PictureToEncode, codec: Codec) -> bool:
        return self._is_large_map(picture) or is_streamed(picture.layer, codec, self._config)

    def _is_large_map(self, picture: PictureToEncode) -> bool:
        is_map = self._opened.job.predictions and picture.geo
        return bool(is_map) and max(picture.layer.recipe.shape[:2]) > LARGEST_PLAIN_MAP

    def _large_file(self, picture: PictureToEncode, codec: Literal["tiff", "npy"]) -> Path:
        recipe = picture.layer.recipe
        bands = bands_in(self._renderer, recipe)
        if picture.validity and codec != "tiff":
            bands = map(partial(_blanked, picture.layer), bands, bands_in(*picture.validity))
        path = self._spill.new_path()
        with path.open("xb") as file:
            write_large(
                file,
                recipe.shape,
                recipe.dtype,
                watched(bands, picture.watch),
                codec,
                palette=self._palette(picture),
                geo=picture.geo,
                nodata=recipe.nodata,
                channels=picture.info.channels,
                pixel_size=picture.pixel_size,
                valid=bands_in(*picture.validity) if picture.validity else None,
                map=self._renderer.map,
                with_overviews=self._is_large_map(picture),
            )
        return path

    def _stack_file(self, picture: PictureToEncode, stack: Stack, codec: Codec) -> EncodedPicture:
        """Writes a volume, or a stack that has been put together, plane by plane."""
        _, recipe, changes = picture.layer
        size = recipe.shape[-3:-1]
        dtype = recipe.dtype
        extension = stack.nifti.extension if stack.nifti and codec == "nifti" else CODEC_EXTENSIONS[codec]
        bands = partial(bands_of_planes, self._renderer, recipe, stack, picture.watch)
        path = self._spill.new_path()
        with path.open("xb") as file:
            if codec == "nifti":
                from cropctl.images import nifti

                dtype = nifti.storable_dtype(dtype)
                is_predicted = changes.is_predicted or self._opened.job.predictions is not None
                # Scaled numbers may take a second pass, in which a mask's watcher would count again.
                keeps_values = changes.keeps_units and not (is_predicted or picture.watch)
                nifti.write(file, stack, size, dtype, bands, keeps_values)
            elif codec == "npy":
                npy.write_bands(file, npy.shape_of_stack(stack, size), dtype, bands())
            else:
                self._write_tiff_stack(file, picture, stack, bands())
        return EncodedPicture(path, extension, recipe.shape, dtype)

    def _write_tiff_stack(
        self, file: BinaryIO, picture: PictureToEncode, stack: Stack, bands: Iterator[Array]
    ) -> None:
        from cropctl.images.tiff.writer import TiffTags, write_stack

        recipe = picture.layer.recipe
        height, width = recipe.shape[-3:-1]
        strip_rows = BAND_ROWS
        if is_volume(recipe.shape):  # so that a row of patches can be read back in little memory
            strip_rows = rows_per_block(width * stack.samples * recipe.dtype.itemsize, VOLUME_BLOCK_BYTES)
        palette = self._palette(picture) if recipe.dtype == np.uint8 and stack.samples == 1 else None
        tags = TiffTags(palette, picture.geo, recipe.nodata, ChannelMeta(), picture.pixel_size)
        write_stack(file, (height, width), recipe.dtype, bands, stack, tags, strip_rows, self._renderer.map)


def _blanked(layer: Layer, pixels: Array, valid: Array) -> Array:
    """Makes masked pixels NoData or 0, or a mask's fill. What a file holds there is often noise."""
    return np.where(valid != 0, pixels, fill_for(layer.recipe, layer.info.fill))
