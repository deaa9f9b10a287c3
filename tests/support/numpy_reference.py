"""The steps that move pixels, in plain NumPy, each with a strategy for its parameters."""

import math
from itertools import product

import numpy as np
from hypothesis import strategies as st

from tests.support.random_arrays import EDGES, MODES


def pad(x, sides, mode="constant", fill=0):
    """`numpy.pad`, with negative amounts and a fill a channel."""
    sides = [*sides, *[(0, 0)] * (x.ndim - len(sides))]
    grown = [(max(before, 0), max(after, 0)) for before, after in sides]
    out = np.pad(x, grown, mode)
    if mode == "constant":
        out = np.where(np.pad(np.ones(x.shape, bool), grown), out, np.array(fill, x.dtype))
    kept = (slice(max(-b, 0), n - max(-a, 0)) for (b, a), n in zip(sides, out.shape, strict=True))
    return out[tuple(kept)]


def centred(x, size, mode="constant", fill=0):
    before = [(m - n) // 2 if m >= n else -((n - m) // 2) for n, m in zip(x.shape, size, strict=False)]
    return pad(x, [(b, m - n - b) for b, n, m in zip(before, x.shape, size, strict=False)], mode, fill)


def nearest(x, size):
    for axis, length in enumerate(size):
        x = x.take((2 * np.arange(length) + 1) * x.shape[axis] // (2 * length), axis)
    return x


def box(x, corners, fill=0):
    half, scales = np.float32(0.5), np.float32([x.shape[0] - 1, x.shape[1] - 1] * 2)
    y0, x0, y1, x1 = (math.floor(np.float32(c) * n + half) for c, n in zip(corners, scales, strict=True))
    margin = max(x.shape[:2])
    padded = pad(x, [(margin, margin)] * 2, fill=fill)
    out = padded[
        min(y0, y1) + margin : max(y0, y1) + margin + 1, min(x0, x1) + margin : max(x0, x1) + margin + 1
    ]
    return out[:: 1 if y1 >= y0 else -1, :: 1 if x1 >= x0 else -1]


def origins(n, size, overlap, edge):
    found = [0]
    while found[-1] + size < n:
        found.append(found[-1] + size - overlap)
    if edge == "shift":
        found[-1] = max(n - size, 0)
    return [origin for origin in found if edge != "drop" or origin + size <= n]


def tile_regions(shape, size, overlap, edge):
    """The slices of each tile or patch, in row-major order."""
    slices_by_axis = []
    for axis, length in enumerate(size):
        starts = origins(shape[axis], length, overlap[axis], edge)
        slices_by_axis.append([slice(start, start + length) for start in starts])
    return list(product(*slices_by_axis))


def tile(x, size, overlap, edge, mode="constant", fill=0):
    padded = x if edge == "partial" else pad(x, [(0, length) for length in size], mode, fill)
    return [padded[region] for region in tile_regions(x.shape, size, overlap, edge)]


def phases(x, block, mode="constant", fill=0):
    padded = pad(x, [(0, -n % length) for n, length in zip(x.shape, block, strict=False)], mode, fill)
    slices_by_axis = [[slice(start, None, length) for start in range(length)] for length in block]
    return [padded[region] for region in product(*slices_by_axis)]


def apply(step, x, fill=None):
    """The samples that one step makes of `x`. `fill` overrides the step's."""
    ((name, given),) = step.items()
    mode, fill = given.get("mode", "constant"), given.get("fill", 0) if fill is None else fill
    match name, given:
        case "flip", {"axis": axis}:
            return [np.fliplr(x) if axis == "horizontal" else np.flipud(x)]
        case "rotate", {"degrees": degrees}:
            return [np.rot90(x, degrees // 90)]
        case "pad", {"amount": sides}:
            return [pad(x, sides, mode, fill)]
        case "pad", {"square": True}:
            return [centred(x, [max(x.shape[:2])] * 2, mode, fill)]
        case "pad", {"multiple_of": multiple}:
            return [pad(x, [(0, -n % multiple) for n in x.shape[:2]], mode, fill)]
        case "central_crop", {"size": size}:
            return [centred(x, size, fill=fill)]
        case "central_crop", {"fraction": fraction}:
            top, left = (int((n - n * fraction) / 2) for n in x.shape[:2])
            return [x[top : x.shape[0] - top, left : x.shape[1] - left]]
        case "crop", {"size": size, "offset": offset, "axis": axis}:
            kept = (slice(start, start + length) for start, length in zip(offset, size, strict=True))
            return [x[(*[slice(None)] * axis, *kept)]]
        case "resize", {"size": size, "filter": "nearest"}:
            return [nearest(x, size)]
        case "box_crop", {"boxes": boxes}:
            return [box(x, corners, fill) for corners in boxes]
        case "tile", {"size": size, "overlap": overlap, "edge": edge}:
            return tile(x, size, overlap, edge, mode, fill)
        case "space_to_batch", {"block": block}:
            return phases(x, block, mode, fill)
    raise AssertionError(f"no reference for {step}")


@st.composite
def tilings(draw, shape, edges=EDGES):
    """The parameters of `tile`, for no more than about 50 tiles."""
    edge = draw(st.sampled_from(edges))
    size = [draw(st.integers(-(-n // 4), n if edge == "drop" else n + 3)) for n in shape[:2]]
    overlap = [
        draw(st.integers(0, length - max(-(-n // 6), 1))) for n, length in zip(shape, size, strict=False)
    ]
    return {"size": size, "overlap": overlap, "edge": edge, "mode": draw(st.sampled_from(MODES))}


SINGLE = ["flip", "rotate", "pad", "central_crop", "crop"]
ALL = [*SINGLE, "channels", "resize", "box_crop", "tile", "space_to_batch"]


@st.composite
def steps(draw, x, names=ALL):
    """A step that suits the image `x`."""
    name, sides = draw(st.sampled_from(names)), x.shape[:2]
    value = st.integers(0, 1 if x.dtype == bool else 99)
    fill = {"fill": draw(value | st.lists(value, min_size=x.shape[2], max_size=x.shape[2]))}
    border = {"mode": draw(st.sampled_from(MODES)), **fill}
    size = [draw(st.integers(1, n + 8)) for n in sides]
    match name:
        case "flip":
            return {name: {"axis": draw(st.sampled_from(["horizontal", "vertical"]))}}
        case "rotate":
            return {name: {"degrees": draw(st.sampled_from([90, 180, 270, -90]))}}
        case "pad":
            amount = [[draw(st.integers(-((n - 1) // 2), 20)) for _ in range(2)] for n in sides]
            how = draw(st.sampled_from([{"amount": amount}, {"square": True}, {"multiple_of": 8}]))
            return {name: how | border}
        case "central_crop":
            return {name: draw(st.sampled_from([{"size": size, **fill}, {"fraction": 0.6}]))}
        case "crop" | "channels":
            axis, lengths = (0, sides) if name == "crop" else (2, x.shape[2:])
            size = [draw(st.integers(1, n)) for n in lengths]
            offset = [draw(st.integers(0, n - m)) for n, m in zip(lengths, size, strict=True)]
            return {"crop": {"size": size, "offset": offset, "axis": axis}}
        case "resize":
            return {name: {"size": size, "filter": "nearest"}}
        case "box_crop":
            corners = st.lists(st.integers(-5, 15).map(lambda tenths: tenths / 10), min_size=4, max_size=4)
            return {name: {"boxes": draw(st.lists(corners, min_size=1, max_size=2)), **fill}}
        case "tile":
            return {name: draw(tilings(sides, ["shift", "pad", "drop"])) | fill}
    return {name: {"block": [draw(st.integers(1, 3)) for _ in sides], **border}}


@st.composite
def chains(draw, x, names=ALL, longest=5):
    """Steps, and the samples that NumPy makes of `x` by taking them one at a time."""
    chain, samples = [], [x]
    while len(chain) < longest and len(samples) < 20 and len({s.shape for s in samples}) == 1:
        chain.append(draw(steps(samples[0], names)))
        samples = [result for sample in samples for result in apply(chain[-1], sample)]
        if draw(st.integers(0, 4)) == 4:
            break
    return chain, samples
