"""Writes a stack as a multi-page TIFF with its axes: OME or ImageJ, if it came from one."""

from collections.abc import Iterable
from typing import Any, BinaryIO

from tifffile import TiffWriter

from cropctl.core.types import Array, DType, Size
from cropctl.images.names import BAND_ROWS
from cropctl.images.stacks import Stack
from cropctl.images.tiff_writing import CLASSIC_BYTES, TiffTags, compressed, options_for

_DTYPES = {
    "imagej": "uint8 uint16 int16 float32",
    "ome": "uint8 uint16 uint32 int8 int16 int32 float32 float64",
}
_NO_UUID = "00000000-0000-0000-0000-000000000000"  # so that two runs give the same bytes


def write_stack(
    file: BinaryIO, size: Size, dtype: DType, bands: Iterable[Array], stack: Stack, tags: TiffTags
) -> None:
    """`bands` are of `BAND_ROWS` rows, plane after plane."""
    options = options_for((*size, stack.samples), dtype, tags)
    is_large = stack.planes * size[0] * size[1] * stack.samples * dtype.itemsize > CLASSIC_BYTES
    kind = _kind_that_holds(stack, dtype, is_large)
    metadata: dict[str, Any] = {"axes": stack.axes + "YX" + "S" * (stack.samples > 1)}
    if kind == "ome":
        metadata |= _ome_metadata(stack, tags)
    elif kind == "imagej" and (tags.pixel_size or stack.spacing):
        metadata |= {"unit": "um"} | ({"spacing": stack.spacing * 1e6} if stack.spacing else {})
        y, x = tags.pixel_size or (1e-6, 1e-6)
        options |= {"resolution": (1e-6 / x, 1e-6 / y), "resolutionunit": None}
    if kind == "imagej":
        options["predictor"] = 1  # ImageJ reads no predictor of floats
        if stack.interval:
            metadata["finterval"] = stack.interval
        if stack.axes == "C" and any(stack.channel_names):
            metadata["Labels"] = list(stack.channel_names)
    options |= {"shape": (*stack.shape, *options["shape"]), "metadata": metadata}
    with TiffWriter(file, bigtiff=is_large, ome=kind == "ome", imagej=kind == "imagej") as writer:
        strips = (compressed(band, options["predictor"]) for band in bands)
        writer.write(strips, rowsperstrip=BAND_ROWS, **options)


def _kind_that_holds(stack: Stack, dtype: DType, is_large: bool) -> str:
    """The source's kind if that can hold the stack. Otherwise tifffile's own description has the axes."""
    if not stack.kind and any(stack.channel_names):
        stack = stack._replace(kind="ome")
    fits = dtype.name in _DTYPES.get(stack.kind, "").split() and set(stack.axes) <= set("TZC")
    is_too_much = stack.kind == "imagej" and (is_large or (stack.samples > 1 and dtype.name != "uint8"))
    return stack.kind if fits and not is_too_much else ""


def _ome_metadata(stack: Stack, tags: TiffTags) -> dict[str, Any]:
    lengths = dict(zip("YXZ", (*(tags.pixel_size or (None, None)), stack.spacing), strict=True))
    metadata: dict[str, Any] = {f"PhysicalSize{axis}": round(n * 1e6, 12) for axis, n in lengths.items() if n}
    if stack.interval:
        metadata["TimeIncrement"] = round(stack.interval, 12)
    if any(stack.channel_names):
        metadata["Channel"] = {"Name": list(stack.channel_names)}
    return metadata | {"UUID": _NO_UUID, "Creator": "cropctl"}
