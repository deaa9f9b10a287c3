"""What a file says about each of its channels, and the XML in which GDAL stores that in a TIFF."""

import math
from base64 import b64decode, b64encode
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

GDAL_METADATA = 42112  # the TIFF tag

# The field of `Band` for each of GDAL's roles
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

    def stated_fields(self) -> dict[str, Any]:
        """Returns the fields that differ from their defaults."""
        return {
            field: value for field, value in self._asdict().items() if value != Band._field_defaults[field]
        }


class ChannelMeta(NamedTuple):
    """What a file says of its channels. A TIFF that is written can say the same."""

    alpha: int | None = None  # the channel that the file calls alpha
    premultiplied: bool = False  # whether the colours are stored multiplied by that alpha
    bands: tuple[Band, ...] = ()  # one for each channel, or none
    profile: bytes = b""  # the ICC profile, unless that is sRGB

    def to_record(self) -> dict[str, Any]:
        """Returns the keys for a receipt, without those that say nothing."""
        record: dict[str, Any] = {}
        if self.alpha is not None:
            record["alpha_channel"] = self.alpha
        if self.premultiplied:
            record["premultiplied"] = True
        if self.bands:
            record["bands"] = [band.stated_fields() for band in self.bands]
        if self.profile:
            record["icc_profile"] = b64encode(self.profile).decode()
        return record

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "ChannelMeta":
        alpha_of_older_receipt = record.get("geo", {}).get("alpha_channel")
        return cls(
            alpha=record.get("alpha_channel", alpha_of_older_receipt),
            premultiplied="premultiplied" in record,
            bands=tuple(Band(**fields) for fields in record.get("bands", ())),
            profile=b64decode(record.get("icc_profile", "")),
        )


def with_band_names(bands: tuple[Band, ...], names: Sequence[str], channels: int) -> tuple[Band, ...]:
    """Gives the bands these names, if there is one for each channel."""
    if len(names) != channels:
        return bands
    if bands:
        return tuple(band._replace(name=name) for band, name in zip(bands, names, strict=True))
    if any(names):
        return tuple(Band(name) for name in names)
    return ()


def with_gdal_metadata(bands: Sequence[Band], xml: str) -> list[Band]:
    """Returns the bands with what GDAL's tag says of them. Like GDAL, it ignores what it cannot parse."""
    from xml.etree import ElementTree

    described = list(bands)
    try:
        items = list(ElementTree.fromstring(xml))
    except ElementTree.ParseError:
        return described
    for item in items:
        field = _FIELDS_BY_ROLE.get(item.get("role", "").lower())
        sample = item.get("sample", "")
        if not (field and item.text and sample.isdecimal()):
            continue
        channel = int(sample)
        value = _parse_field(field, item.text)
        if channel < len(bands) and value is not None:
            described[channel] = described[channel]._replace(**{field: value})
    return described


def _parse_field(field: str, text: str) -> Any:
    """Returns None for a scale or an offset that is not a finite number."""
    if field not in ("scale", "offset"):
        from html import unescape

        return unescape(text)  # GDAL escapes each value twice
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def to_gdal_metadata(bands: Sequence[Band]) -> bytes:
    """Returns the content of GDAL's tag, which is empty if the bands say nothing."""
    from html import escape

    items = []
    for sample, band in enumerate(bands):
        stated = band.stated_fields()
        for role, field in _FIELDS_BY_ROLE.items():
            if field in stated:
                text = escape(escape(str(stated[field]), quote=False), quote=False)
                items.append(f'<Item name="{role.upper()}" sample="{sample}" role="{role}">{text}</Item>')
    if not items:
        return b""
    return f"<GDALMetadata>{''.join(items)}</GDALMetadata>".encode()
