"""Sums up a set of images for `inspect`, in memory that does not follow their number.

`ImageStats` counts what headers say. With `--deep`, `ChannelStats` adds up each channel's `Moments` for each
split, and `ValueHistograms` give the percentiles. Pairs are summed up as images are, apart from them.
"""

import math
import threading
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from fractions import Fraction
from itertools import accumulate
from typing import NamedTuple, TypeVar

import numpy as np

from cropctl.core.percentiles import from_keys, leading_bits, leading_counts
from cropctl.core.types import Array, DType, Record, Size, is_volume, shown_size
from cropctl.core.values import shown_length
from cropctl.images.geo import pixel_size_on_ground
from cropctl.images.info import PictureInfo
from cropctl.plan.nodata import is_valid, valid_by_band, valid_values
from cropctl.sources.georeferences import recorded_pixel_size

Key = TypeVar("Key", str, int, Size)
Number = TypeVar("Number", int, float)
ImageKind = tuple[str, int]  # the name of a dtype, and a number of channels

## Each channel's mean and standard deviation

_PIECE_PIXELS = 1 << 17  # stays in the cache, and its squares of 16-bit values add up exactly in float64


class Moments(NamedTuple):
    """The sums of one channel. They are exact fractions, so their order does not change the result."""

    pixels: int = 0
    total: Fraction = Fraction(0)
    squares: Fraction = Fraction(0)
    least: float = math.inf
    most: float = -math.inf

    def plus(self, other: "Moments") -> "Moments":
        return Moments(
            self.pixels + other.pixels,
            self.total + other.total,
            self.squares + other.squares,
            min(self.least, other.least),
            max(self.most, other.most),
        )

    @property
    def mean(self) -> float:
        return float(self.total / self.pixels)

    @property
    def std(self) -> float:
        variance = max(self.squares / self.pixels - (self.total / self.pixels) ** 2, Fraction(0))
        return float((Decimal(variance.numerator) / variance.denominator).sqrt())  # it may not fit a float


def add_moments(sums: Sequence[Moments], more: Sequence[Moments]) -> list[Moments]:
    """Adds moments channel by channel. `sums` is empty at first."""
    if not sums:
        return list(more)
    return [first.plus(second) for first, second in zip(sums, more, strict=True)]


def moments_of(pixels: Array, nodata: float | None) -> list[Moments]:
    """Sums each channel, leaving out NoData, NaN and infinity."""
    height, width, channels = pixels.shape
    piece_rows = max(_PIECE_PIXELS // width, 1)
    sums = [Moments()] * channels
    for top in range(0, height, piece_rows):
        piece = pixels[top : top + piece_rows]
        moments = [_channel_moments(piece[..., channel], nodata) for channel in range(channels)]
        sums = add_moments(sums, moments)
    return sums


def _channel_moments(channel: Array, nodata: float | None) -> Moments:
    if nodata is not None:
        channel = channel[is_valid(channel, nodata)]
    if channel.dtype.kind == "f":
        channel = channel[np.isfinite(channel)]
    count = channel.size
    if not count:
        return Moments()

    values = channel.astype(np.float64).ravel()
    least = float(values.min())
    most = float(values.max())
    unit = 1
    if max(-least, most) > 1e140:  # their squares would overflow
        unit = 1 << 600
        values /= float(unit)

    # The sums are taken about one of the values, or a large mean would round the spread away.
    pivot = Fraction(values[0])
    values -= values[0]
    total = Fraction(values.sum())
    squares = Fraction(float(values @ values))
    squares += (2 * total + count * pivot) * pivot
    total += count * pivot
    return Moments(count, total * unit, squares * unit**2, least, most)


## Each channel's percentiles, for choosing a `stretch`

_PERCENTS = (1, 2, 50, 98, 99)


class ValueHistograms:
    """A histogram of each channel, for each kind of image. Threads may add to it at once.

    It is exact for up to 16 bits. Wider values are counted by their first 16, which for float32 is within 1%.
    """

    def __init__(self) -> None:
        self._counts: dict[ImageKind, Array] = {}
        self._lock = threading.Lock()

    def add(self, pixels: Array, nodata: float | None) -> None:
        with np.errstate(over="ignore"):
            values = pixels.astype(_counted_dtype(pixels.dtype), copy=False)
        counts = leading_counts(valid_by_band(values, valid_values(pixels, nodata)))
        self._add_counts((pixels.dtype.name, pixels.shape[2]), counts)

    def update(self, other: "ValueHistograms") -> None:
        for kind, counts in other._counts.items():
            self._add_counts(kind, counts)

    def _add_counts(self, kind: ImageKind, counts: Array) -> None:
        with self._lock:
            self._counts[kind] = self._counts.get(kind, 0) + counts

    def percentiles(self, dtype: str, channels: int) -> Record:
        """Returns, under `p1`, `p2` and so on, a value for each channel."""
        counted_dtype = _counted_dtype(np.dtype(dtype))
        by_channel = self._counts[dtype, channels].cumsum(axis=1)
        percentiles = {}
        for percent in _PERCENTS:
            percentiles[f"p{percent}"] = [_percentile(sums, percent, counted_dtype) for sums in by_channel]
        return percentiles


def _counted_dtype(dtype: DType) -> DType:
    """Returns float32 for a wide dtype: the first bits of a wide integer or a float64 say too little."""
    return np.dtype(np.float32) if dtype.itemsize > 2 else dtype


def _percentile(cumulative_counts: Array, percent: int, dtype: DType) -> float | None:
    """Returns the middle of the bin in which a percentile lies, or None if the channel has no data."""
    total = cumulative_counts[-1]
    if not total:
        return None
    bin_number = int(np.searchsorted(cumulative_counts, round((total - 1) * percent / 100), "right"))
    bin_width = 1 << (8 * dtype.itemsize - leading_bits(dtype))
    middle = bin_number * bin_width + bin_width // 2
    value = float(from_keys(np.array([middle]), dtype)[0])
    if not np.isfinite(value):
        return None
    return value if bin_width == 1 else _three_digits(value)


def _three_digits(value: float) -> float:
    return float(f"{value:.3g}")


## The channels of many images


class ChannelStats:
    """The figures of each channel, for each kind of image that has been decoded."""

    def __init__(self) -> None:
        self.histograms = ValueHistograms()  # threads add to these as they decode
        self._images = Counter[ImageKind]()
        self._moments: dict[ImageKind, list[Moments]] = defaultdict(list)

    @classmethod
    def sum(cls, parts: Iterable["ChannelStats"]) -> "ChannelStats":
        total = cls()
        for part in parts:
            total.histograms.update(part.histograms)
            for kind, moments in part._moments.items():
                total.add(kind, moments, part._images[kind])
        return total

    def add(self, kind: ImageKind, moments: Sequence[Moments], images: int = 1) -> None:
        self._images[kind] += images
        self._moments[kind] = add_moments(self._moments[kind], moments)

    def summary(self) -> list[Record]:
        """Returns the figures of each kind of image, the commonest first."""
        groups = [*self._by_kind(), *self._as_rgb()]
        return sorted(groups, key=lambda group: -group["images"])

    def _by_kind(self) -> Iterator[Record]:
        for (dtype, channels), moments in sorted(self._moments.items()):
            statistics = _statistics(dtype, self._images[dtype, channels], moments)
            yield statistics | self.histograms.percentiles(dtype, channels)

    def _as_rgb(self) -> Iterator[Record]:
        """Yields, for each dtype that has a mix of gray, colour and alpha, the figures as if all were RGB."""
        for dtype in sorted({dtype for dtype, _ in self._images}):
            kinds = [(dtype, channels) for channels in (1, 2, 3, 4) if (dtype, channels) in self._images]
            if len(kinds) < 2:
                continue
            images = 0
            rgb: list[Moments] = []
            for kind in kinds:
                moments = self._moments[kind]
                is_gray = len(moments) <= 2
                rgb = add_moments(rgb, [moments[0]] * 3 if is_gray else moments[:3])
                images += self._images[kind]
            yield _statistics(dtype, images, rgb, color="rgb")


## The whole set

_MOST_DISTINCT = 200_000  # further sizes or facts are not counted; any common one has been seen long before
_SIZES_SHOWN = 5
_FACTS_SHOWN = 8
_FACT_NAMES = ("pixel_sizes", "crs", "nodata", "levels", "pages")
_QUANTILES = {"min": 0, "p5": 0.05, "median": 0.5, "p95": 0.95, "max": 1}
# More at the low end, where a threshold lies
_SHARPNESS_QUANTILES = {"min": 0, "p1": 0.01, "p5": 0.05, "p10": 0.1, "p25": 0.25} | _QUANTILES


class ExaminedPicture(NamedTuple):
    """What `inspect` learns of one image or pair."""

    info: PictureInfo
    format: str
    file_bytes: int
    moments: Sequence[Moments] = ()  # if it was decoded
    sharpness: float | None = None


class ImageStats:
    """The counts and sums that `inspect` prints, of the images or of their pairs."""

    def __init__(self) -> None:
        self.scales = Counter[int]()
        self._bytes = 0
        self._pixels = 0
        self._georeferenced = 0
        self._formats = Counter[str]()
        self._dtypes = Counter[str]()
        self._channels = Counter[int]()
        self._orientations = Counter[int]()
        self._depths = Counter[int]()  # of volumes
        self._heights = Counter[int]()
        self._widths = Counter[int]()
        self._sizes = Counter[Size]()
        self._facts: dict[str, Counter[str]] = {name: Counter() for name in _FACT_NAMES}
        # The rest is of the images that were decoded.
        self._sharpness = Counter[float]()
        self._splits: dict[str | None, ChannelStats] = {}

    def channels_in(self, split: str | None) -> ChannelStats:
        """Returns the sums of one split. Threads may call it."""
        return self._splits.setdefault(split, ChannelStats())

    def add(self, split: str | None, picture: ExaminedPicture) -> None:
        info = picture.info
        size = info.upright_size
        *depth, height, width = size
        channels = info.shape[-1]
        dtype = info.dtype.name
        self._bytes += picture.file_bytes
        self._pixels += math.prod(size)
        if info.geo:
            self._georeferenced += 1
        self.scales[info.scale] += 1
        self._formats[picture.format] += 1
        self._dtypes[dtype] += 1
        self._channels[channels] += 1
        self._orientations[info.orientation] += 1
        self._depths.update(depth)
        self._heights[height] += 1
        self._widths[width] += 1
        _count_within_limit(self._sizes, size)
        for name, fact in _facts_of(info).items():
            _count_within_limit(self._facts[name], fact)

        if picture.sharpness is not None:
            self._sharpness[_three_digits(picture.sharpness)] += 1  # rounded, so that there are few values
        if picture.moments:
            self.channels_in(split).add((dtype, channels), picture.moments)

    def summary(self) -> Record:
        """Returns the figures that `inspect` prints. Sizes are those of the upright images."""
        sizes = _commonest_first(self._sizes)[:_SIZES_SHOWN]
        summary: Record = {
            "images": self._formats.total(),
            "bytes": self._bytes,
            "pixels": self._pixels,
            "formats": dict(_commonest_first(self._formats)),
            "dtypes": dict(_commonest_first(self._dtypes)),
            "channels": {str(channels): count for channels, count in _commonest_first(self._channels)},
            "width": spread(self._widths),
            "height": spread(self._heights),
            "commonest_sizes": {shown_size(size): count for size, count in sizes},
            "exif_orientations": {str(n): count for n, count in sorted(self._orientations.items()) if n != 1},
            "georeferenced": self._georeferenced,
        }
        if self._depths:
            summary["depth"] = spread(self._depths)
        if self._sharpness:
            summary["sharpness"] = spread(self._sharpness, _SHARPNESS_QUANTILES)
        for name, counts in self._facts.items():
            summary[name] = dict(_commonest_first(counts)[:_FACTS_SHOWN])
        summary["statistics"] = ChannelStats.sum(self._splits.values()).summary()
        summary["statistics_by_split"] = {}
        for split in sorted(filter(None, self._splits)):
            if groups := self._splits[split].summary():
                summary["statistics_by_split"][split] = groups
        return summary


def _count_within_limit(counts: Counter[Key], key: Key) -> None:
    if len(counts) < _MOST_DISTINCT or key in counts:
        counts[key] += 1


def _commonest_first(counts: Counter[Key]) -> list[tuple[Key, int]]:
    return sorted(counts.items(), key=lambda item: (-item[1], item[0]))


def spread(counts: Counter[Number], quantiles: Mapping[str, float] = _QUANTILES) -> dict[str, Number]:
    """Returns quantiles of counted values: by default the ends, the median, and the 5th and 95th percent."""
    if not counts:
        return {}
    values = sorted(counts)
    cumulative_counts = list(accumulate(counts[value] for value in values))
    last_rank = cumulative_counts[-1] - 1
    result = {}
    for name, quantile in quantiles.items():
        result[name] = values[bisect_right(cumulative_counts, round(quantile * last_rank))]
    return result


def _facts_of(info: PictureInfo) -> dict[str, str]:
    """Returns what matters of a map, a slide or a stack, in words, under the names in `_FACT_NAMES`."""
    facts = {}
    geo = info.geo
    pixel_size = pixel_size_on_ground(geo, info.upright_size) if geo else info.pixel_size
    if is_volume(info.shape):
        pixel_size = recorded_pixel_size(info, info.upright_size)
    if pixel_size:
        lengths = [shown_length(length) for length in reversed(pixel_size)]
        facts["pixel_sizes"] = lengths[0] if len(set(lengths)) == 1 else " x ".join(lengths)
    elif geo and geo.affine:
        facts["pixel_sizes"] = "unknown or uneven"

    if geo and geo.epsg:
        facts["crs"] = f"EPSG:{geo.epsg}"
    elif geo and geo.has_crs:
        facts["crs"] = "without an EPSG code"

    if info.nodata is not None:
        facts["nodata"] = f"{info.nodata:g}"
    elif info.has_validity:
        facts["nodata"] = "internal mask"

    if info.levels:
        facts["levels"] = " ".join(f"1/{level.factors[1]:.3g}" for level in info.levels)
    if info.stack and info.stack.axes and not is_volume(info.shape):
        axes = zip(info.stack.axes, info.stack.shape, strict=True)
        facts["pages"] = " ".join(f"{axis}={length}" for axis, length in axes)
    return facts


def _statistics(dtype: str, images: int, moments: Sequence[Moments], color: str | None = None) -> Record:
    """Returns the figures of one kind of image. A channel that holds no data has None for each."""
    return {
        "dtype": dtype,
        "channels": len(moments),
        "color": color,
        "images": images,
        "mean": [channel.mean if channel.pixels else None for channel in moments],
        "std": [channel.std if channel.pixels else None for channel in moments],
        "min": [channel.least if channel.pixels else None for channel in moments],
        "max": [channel.most if channel.pixels else None for channel in moments],
        "step": _normalising_step(dtype, moments, color),
    }


def _normalising_step(dtype: str, moments: Sequence[Moments], color: str | None) -> str:
    """Returns the `convert` step that standardises such images, as a line of YAML."""
    unit = 255 if dtype == "uint8" else 1  # the range in which such figures are usually quoted
    means = []
    stds = []
    for channel in moments:
        mean = channel.mean / unit if channel.pixels else 0
        std = channel.std / unit if channel.pixels else 0
        means.append(f"{mean:.7g}")
        stds.append(f"{std:.7g}" if std else "1")  # `convert` refuses 0

    keys = []
    if color:
        keys.append(f"color: {color}")
    if unit > 1:
        keys.append(f"scale: 1/{unit}")
    keys.append(f"mean: [{', '.join(means)}]")
    keys.append(f"std: [{', '.join(stds)}]")
    return f"- convert: {{{', '.join(keys)}}}"
