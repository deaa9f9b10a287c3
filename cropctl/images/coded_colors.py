"""Makes an ICC profile for a colour space that AVIF, HEIC or PNG gives by the codes of ITU-T H.273."""

from functools import lru_cache

import numpy as np

from cropctl.core.types import Array

_D65 = (0.3127, 0.3290)
_P3 = (0.680, 0.320, 0.265, 0.690, 0.150, 0.060)
# The x and y of white, and those of red, green and blue
_SRGB_GAMUT = _D65, (0.640, 0.330, 0.300, 0.600, 0.150, 0.060)
_WIDE_GAMUTS = {
    9: (_D65, (0.708, 0.292, 0.170, 0.797, 0.131, 0.046)),  # BT.2020
    11: ((0.314, 0.351), _P3),  # DCI-P3
    12: (_D65, _P3),  # Display P3
}
_PQ, _HLG = 16, 18
_GAMMAS = {4: 2.2, 5: 2.8, 8: 1.0, 17: 2.6}
# An ICC curve ends at white, so an HDR curve is cut off at the reference white of ITU-R BT.2408.
_PQ_WHITE_NITS, _HLG_WHITE_SIGNAL = 203, 0.75
_CURVE_POINTS = 1024
_DATE = slice(24, 36)  # in a profile's header


@lru_cache(maxsize=16)
def coded_profile(primaries: int, transfer: int) -> bytes:
    """Returns nothing for a space that is neither wide nor HDR, since viewers show that as sRGB."""
    if primaries not in _WIDE_GAMUTS and transfer not in (_PQ, _HLG):
        return b""
    import imagecodecs

    white, corners = _WIDE_GAMUTS.get(primaries, _SRGB_GAMUT)
    curve = _light(np.linspace(0, 1, _CURVE_POINTS), transfer).clip(0, 1)
    table = np.rint(curve * 65535).astype(np.uint16)
    profile = bytearray(
        imagecodecs.cms_profile("rgb", whitepoint=white, primaries=corners, transferfunction=table)
    )
    profile[_DATE] = b"\x07\xd0\0\1\0\1" + bytes(6)  # 1 January 2000, so that every run writes the same bytes
    return bytes(profile)


def _light(signal: Array, transfer: int) -> Array:
    """The linear light of each signal, with white at 1."""
    if transfer == _PQ:
        root = signal ** (32 / 2523)
        nits = 10_000 * ((root - 107 / 128).clip(0) / (2413 / 128 - 299 / 16 * root)) ** (8192 / 1305)
        return np.asarray(nits / _PQ_WHITE_NITS)
    if transfer == _HLG:
        return np.asarray(_hlg_light(signal) / _hlg_light(np.array(_HLG_WHITE_SIGNAL)))
    if transfer in _GAMMAS:
        return signal ** _GAMMAS[transfer]
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)  # sRGB's curve


def _hlg_light(signal: Array) -> Array:
    upper = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    return np.where(signal <= 0.5, signal**2 / 3, upper)
