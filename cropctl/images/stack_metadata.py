"""What OME and ImageJ files record of a stack besides its axes: steps in depth and time, and names."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tifffile import TiffPage

from cropctl.core.values import metres_in
from cropctl.images.stacks import Stack
from cropctl.images.tiff_scale import ome_pixels

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

_SECONDS_IN = {
    **dict.fromkeys(("s", "sec", "second", "seconds"), 1.0),
    **dict.fromkeys(("ms", "msec"), 1e-3),
    **dict.fromkeys(("us", "\u00b5s", "\u03bcs", "\\u00b5s", "usec"), 1e-6),
    "ns": 1e-9,
    **dict.fromkeys(("min", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hour", "hours"), 3600.0),
    **dict.fromkeys(("d", "day", "days"), 86400.0),
}


def with_metadata(stack: Stack, page: TiffPage) -> Stack:
    """Adds what the file records of its first stack. `page` is the one that describes the file."""
    if (pixels := ome_pixels(page)) is not None:
        return with_ome_metadata(stack, pixels)
    if page.is_imagej:
        return _with_imagej_metadata(stack, page.parent.imagej_metadata or {})
    return stack


def with_ome_metadata(stack: Stack, pixels: "Element") -> Stack:
    seconds = _SECONDS_IN.get(pixels.get("TimeIncrementUnit", "s"))
    return stack._replace(
        kind="ome",
        spacing=ome_length(pixels, "Z"),
        interval=_measure(pixels.get("TimeIncrement"), seconds),
        channel_names=tuple(channel.get("Name", "") for channel in pixels.iterfind("{*}Channel")),
    )


def ome_length(pixels: "Element", axis: str) -> float | None:
    """Returns the size of a pixel along X, Y or Z, in metres."""
    unit = metres_in(pixels.get(f"PhysicalSize{axis}Unit", "um"))
    return _measure(pixels.get(f"PhysicalSize{axis}"), unit)


def _with_imagej_metadata(stack: Stack, metadata: Mapping[str, Any]) -> Stack:
    # ImageJ writes `zunit` only where it differs from `unit`, and `tunit` only where it is not seconds.
    metres = metres_in(str(metadata.get("zunit", metadata.get("unit", ""))))
    seconds = _SECONDS_IN.get(str(metadata.get("tunit", "s")).lower())
    names: tuple[str, ...] = ()
    labels = metadata.get("Labels")  # one for each plane, so they name channels only where those are all
    if stack.axes == "C" and isinstance(labels, list) and len(labels) == stack.planes:
        names = tuple(str(label).partition("\n")[0] for label in labels)
    return stack._replace(
        kind="imagej",
        spacing=_measure(metadata.get("spacing"), metres),
        interval=_measure(metadata.get("finterval"), seconds),
        channel_names=names,
    )


def _measure(number: Any, unit: float | None) -> float | None:
    try:
        measure = float(number) * (unit or 0)
    except (TypeError, ValueError):
        return None
    if not measure or not math.isfinite(measure):
        return None
    return measure
