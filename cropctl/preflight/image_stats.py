"""Sums up a set of images, in memory that does not follow their number."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import TypeVar

from cropctl.core.types import Record, Size
from cropctl.core.values import shown_length
from cropctl.images.geo import pixel_size_on_ground
from cropctl.images.header import Header
from cropctl.preflight.moments import Moments, added
from cropctl.preflight.value_counts import ValueHistograms

K = TypeVar("K", str, int, Size)
N = TypeVar("N", int, float)
MOST_SIZES = 200_000  # further sizes are not counted; any common one has been seen long before
COMMONEST_SIZES, COMMONEST_FACTS = 5, 8
_FACTS = ("pixel_sizes", "crs", "nodata", "levels", "pages")
_QUANTILES = {"min": 0, "p5": 0.05, "median": 0.5, "p95": 0.95, "max": 1}
_LOW_QUANTILES = {
    "min": 0,
    "p1": 0.01,
    "p5": 0.05,
    "p10": 0.1,
    "p25": 0.25,
} | _QUANTILES  # a threshold lies low


class ImageStats:
    """The counts and sums that `inspect` prints."""

    def __init__(self) -> None:
        self.unreadable: dict[str, str] = {}
        self._bytes = self._pixels = self._georeferenced = 0
        self._formats, self._dtypes = Counter[str](), Counter[str]()
        self._channels, self._orientations = Counter[int](), Counter[int]()
        self._heights, self._widths, self._sizes = Counter[int](), Counter[int](), Counter[Size]()
        self._facts: dict[str, Counter[str]] = {name: Counter() for name in _FACTS}
        self._sharpness = Counter[float]()
        self._kinds = Counter[tuple[str, int]]()
        self._moments: dict[tuple[str, int], list[Moments]] = defaultdict(list)

    def add(
        self, header: Header, file_bytes: int, moments: Sequence[Moments], sharpness: float | None
    ) -> None:
        height, width, channels = header.info.shape
        if header.info.orientation > 4:
            height, width = width, height
        self._bytes += file_bytes
        self._pixels += height * width
        self._georeferenced += bool(header.info.geo)
        self._formats[header.format] += 1
        self._dtypes[dtype := header.info.dtype.name] += 1
        self._channels[channels] += 1
        self._orientations[header.info.orientation] += 1
        self._heights[height] += 1
        self._widths[width] += 1
        if len(self._sizes) < MOST_SIZES or (height, width) in self._sizes:
            self._sizes[height, width] += 1
        for name, fact in zip(_FACTS, _facts_of(header), strict=True):
            if fact and (len(self._facts[name]) < MOST_SIZES or fact in self._facts[name]):
                self._facts[name][fact] += 1
        if sharpness is not None:
            self._sharpness[float(f"{sharpness:.3g}")] += 1  # rounded, so that there are few values
        if moments:
            self._kinds[dtype, channels] += 1
            self._moments[dtype, channels] = added(self._moments[dtype, channels], moments)

    def summary(self, histograms: ValueHistograms) -> Record:
        """The figures that `inspect` prints. Sizes are those of the upright images."""
        return {
            "images": self._formats.total(),
            "bytes": self._bytes,
            "pixels": self._pixels,
            "formats": dict(_commonest_first(self._formats)),
            "dtypes": dict(_commonest_first(self._dtypes)),
            "channels": {str(channels): count for channels, count in _commonest_first(self._channels)},
            "width": spread(self._widths),
            "height": spread(self._heights),
            "commonest_sizes": {
                f"{width}x{height}": count
                for (height, width), count in _commonest_first(self._sizes)[:COMMONEST_SIZES]
            },
            "exif_orientations": {str(n): count for n, count in sorted(self._orientations.items()) if n != 1},
            "georeferenced": self._georeferenced,
            **({"sharpness": spread(self._sharpness, _LOW_QUANTILES)} if self._sharpness else {}),
            **{name: dict(_commonest_first(own)[:COMMONEST_FACTS]) for name, own in self._facts.items()},
            "statistics": sorted(self._statistics(histograms), key=lambda group: -group["images"]),
            "unreadable": [{"source": name, "error": why} for name, why in sorted(self.unreadable.items())],
        }

    def _statistics(self, histograms: ValueHistograms) -> Iterable[Record]:
        """Yields the mean and std for each dtype and channel count, and for a mixed set as if it were RGB."""
        for (dtype, channels), moments in sorted(self._moments.items()):
            group = _group(dtype, self._kinds[dtype, channels], moments)
            yield group | histograms.percentiles(dtype, channels)
        for dtype in sorted(self._dtypes):
            kinds = [kind for kind in self._kinds if kind[0] == dtype and kind[1] <= 4]
            if len(kinds) > 1:
                as_rgb: list[Moments] = []
                for moments in map(self._moments.__getitem__, kinds):
                    as_rgb = added(as_rgb, moments[:3] if len(moments) > 2 else moments[:1] * 3)
                yield _group(dtype, sum(self._kinds[kind] for kind in kinds), as_rgb, "rgb")


def _facts_of(header: Header) -> list[str]:
    """What matters of a map, a slide or a stack, in the order of `_FACTS`. It is empty for what it lacks."""
    geo, stack = header.info.geo, header.info.stack
    size = pixel_size_on_ground(geo, header.info.shape[:2]) if geo else header.info.pixel_size
    unknown = "unknown or uneven" if geo and geo.affine else ""
    return [
        " x ".join(dict.fromkeys(map(shown_length, size[::-1]))) if size else unknown,
        f"EPSG:{geo.epsg}" if geo and geo.epsg else "without an EPSG code" * bool(geo and geo.has_crs),
        "internal mask" * header.info.has_validity
        if header.info.nodata is None
        else f"{header.info.nodata:g}",
        " ".join(f"1/{level.factors[1]:.3g}" for level in header.info.levels),
        " ".join(f"{axis}={n}" for axis, n in zip(stack.axes, stack.shape, strict=True)) if stack else "",
    ]


def _commonest_first(counts: Counter[K]) -> list[tuple[K, int]]:
    return sorted(counts.items(), key=lambda item: (-item[1], item[0]))


def spread(lengths: Counter[N], quantiles: Mapping[str, float] = _QUANTILES) -> dict[str, N]:
    """By default the least and the greatest length, the median, and the 5th and 95th percentiles."""
    if not lengths:
        return {}
    values = sorted(lengths)
    ends = list(accumulate(lengths[value] for value in values))
    return {name: values[bisect_right(ends, round(q * (ends[-1] - 1)))] for name, q in quantiles.items()}


def _group(dtype: str, images: int, moments: Sequence[Moments], color: str | None = None) -> Record:
    """The figures of one kind of image. A channel that holds no data has None for each."""
    figures = {"mean": "mean", "std": "std", "min": "least", "max": "most"}
    return {
        "dtype": dtype,
        "channels": len(moments),
        "color": color,
        "images": images,
        **{key: [getattr(m, name) if m.pixels else None for m in moments] for key, name in figures.items()},
        "step": _normalising_step(dtype, moments, color),
    }


def _normalising_step(dtype: str, moments: Sequence[Moments], color: str | None) -> str:
    unit = 255 if dtype == "uint8" else 1  # the range in which such figures are usually quoted
    mean = ", ".join(f"{m.mean / unit if m.pixels else 0:.7g}" for m in moments)
    std = ", ".join(f"{(m.pixels and m.std / unit) or 1:.7g}" for m in moments)  # `convert` refuses 0
    keys = [f"color: {color}"] * bool(color) + [f"scale: 1/{unit}"] * (unit > 1)
    return f"- convert: {{{', '.join([*keys, f'mean: [{mean}]', f'std: [{std}]'])}}}"
