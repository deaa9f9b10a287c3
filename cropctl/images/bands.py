"""What a file says about each of its channels, and the XML in which GDAL stores that in a TIFF."""

import math
from base64 import b64decode, b64encode
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

GDAL_METADATA = 42112  # the TIFF tag

_FIELDS_BY_ROLE = {
    "description": "name",
    "colorinterp": "color",
    "scale": "scale",
    "offset": "offset",
    "unittype": "unit",
}


class Band(NamedTuple):
    """The meaning of one channel. The measured quantity is `value * scale + offset`, in `unit`."""

    name: str = ""
    color: str = ""  # as GDAL calls it, such as Blue, NIR or Undefined
    scale: float = 1.0
    offset: float = 0.0
    unit: str = ""


class ChannelMeta(NamedTuple):
    """What a file says of its channels. A TIFF that is written can say the same."""

    alpha: int | None = None  # the channel that the file calls alpha
    premultiplied: bool = False  # whether the colours are stored multiplied by that alpha
    bands: tuple[Band, ...] = ()  # one for each channel, or none
    profile: bytes = b""  # its ICC profile, unless that is sRGB

    def to_record(self) -> dict[str, Any]:
        """Returns the keys for a receipt, without those that say nothing."""
        bands = [
            {k: v for k, v in band._asdict().items() if v != Band._field_defaults[k]} for band in self.bands
        ]
        record = {
            "alpha_channel": self.alpha,
            "premultiplied": self.premultiplied or None,
            "bands": bands or None,
            "icc_profile": b64encode(self.profile).decode() or None,
        }
        return {key: value for key, value in record.items() if value is not None}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "ChannelMeta":
        alpha = record.get("alpha_channel", record.get("geo", {}).get("alpha_channel"))  # where it once was
        bands = tuple(Band(**band) for band in record.get("bands", ()))
        return cls(alpha, "premultiplied" in record, bands, b64decode(record.get("icc_profile", "")))


def with_gdal_metadata(bands: Sequence[Band], xml: str) -> list[Band]:
    """Returns the bands with what GDAL's tag says of them. Like GDAL, it ignores what it cannot parse."""
    from xml.etree import ElementTree

    described = list(bands)
    try:
        items = list(ElementTree.fromstring(xml))
    except ElementTree.ParseError:
        return described
    for item in items:
        field, sample = _FIELDS_BY_ROLE.get(item.get("role", "").lower()), item.get("sample", "")
        if field and item.text and sample.isdecimal() and int(sample) < len(bands):
            value = _number(item.text) if field in ("scale", "offset") else _unescaped(item.text)
            if value is not None:
                described[int(sample)] = described[int(sample)]._replace(**{field: value})  # type: ignore[arg-type]
    return described


def to_gdal_metadata(bands: Sequence[Band]) -> bytes:
    """Returns the content of GDAL's tag, which is empty if the bands say nothing."""
    from html import escape

    items = [
        f'<Item name="{role.upper()}" sample="{sample}" role="{role}">'
        f"{escape(escape(str(getattr(band, field)), False), False)}</Item>"
        for sample, band in enumerate(bands)
        for role, field in _FIELDS_BY_ROLE.items()
        if getattr(band, field) != Band._field_defaults[field]
    ]
    return f"<GDALMetadata>{''.join(items)}</GDALMetadata>".encode() if items else b""


def _unescaped(text: str) -> str:
    from html import unescape

    return unescape(text)  # GDAL escapes each value twice


def _number(text: str) -> float | None:
    try:
        return float(text) if math.isfinite(float(text)) else None
    except ValueError:
        return None


def named(bands: tuple[Band, ...], names: Sequence[str], channels: int) -> tuple[Band, ...]:
    """Gives the bands these names, if there is one for each channel."""
    if len(names) != channels or not (bands or any(names)):
        return bands
    bands = bands or (Band(),) * channels
    return tuple(band._replace(name=name) for band, name in zip(bands, names, strict=True))
