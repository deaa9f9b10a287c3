"""Inputs for the operators' tests, and ways to run steps as a job does."""

import numpy as np
from hypothesis import strategies as st

from cropctl.geometry.provenance import Provenance
from cropctl.images.info import PictureInfo
from cropctl.plan.planner import Planner
from cropctl.plan.render import Renderer
from cropctl.plan.samples import PlanInput
from cropctl.steps import STEPS

MOVED_DTYPES = ["?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", ">u2", ">f4"]
BLENDS = ["auto", "mean", "hann", "gaussian", "center", "vote"]
EDGES = ["shift", "pad", "drop", "partial"]
MODES = ["constant", "reflect", "symmetric", "edge", "wrap"]
SMOOTH_FILTERS = ["box", "bilinear", "bicubic", "lanczos"]


def noise(shape, dtype="u1", seed=0):
    """Values from all over an integer dtype's range, or floats of both signs."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "f":
        return rng.normal(0, 100, shape).astype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype.name, True).astype(dtype)


def _spaced(array):
    wide = np.zeros([2 * n for n in array.shape], array.dtype)
    view = wide[(slice(1, None, 2),) * array.ndim]
    view[...] = array
    return view


def _inset(array):
    return np.pad(array, 1)[(slice(1, -1),) * array.ndim]


# The same values, laid out differently in memory.
LAYOUTS = {
    "plain": np.copy,
    "fortran": np.asfortranarray,
    "backwards": lambda array: np.flip(np.flip(array).copy()),
    "spaced": _spaced,
    "inset": _inset,
}


@st.composite
def arrays(draw, shape, dtypes=MOVED_DTYPES):
    """Read-only noise of any dtype and layout."""
    values = noise(shape, draw(st.sampled_from(dtypes)), draw(st.integers(0, 9)))
    array = LAYOUTS[draw(st.sampled_from(list(LAYOUTS)))](values)
    array.flags.writeable = False
    return array


@st.composite
def images(draw, dtypes=MOVED_DTYPES, longest=90):
    """Sides are short, or long enough for the kernels' vector loops."""
    side = st.integers(1, 12) | st.integers(longest // 2, longest)
    return draw(arrays((draw(side), draw(side), draw(st.sampled_from([1, 2, 3, 4, 5]))), dtypes))


def assert_same(actual, expected):
    expected = np.asarray(expected)
    assert (actual.shape, actual.dtype.name) == (expected.shape, expected.dtype.name)
    assert np.array_equal(actual, expected, equal_nan=True)


def assert_new(result, given):
    assert result.flags.c_contiguous and result.flags.writeable
    assert result.dtype == given.dtype
    assert not np.may_share_memory(result, given)


def planner(steps):
    return Planner([STEPS[name].model_validate(given) for step in steps for name, given in step.items()])


def picture(pixels, role="image", **details):
    return PictureInfo(pixels.shape, pixels.dtype, role=role, **{"is_mask": role == "mask", **details})


def render(steps, image, mask=None, pair=None, *, mask_fill=None, **details):
    """Each planned sample, with the pixels of its image, mask and pair."""
    pixels, pictures = {"image": image, "mask": mask, "pair": pair}, [picture(image, **details)]
    if mask is not None:
        pictures.append(picture(mask, "mask", fill=mask_fill))
    if pair is not None:
        pictures.append(picture(pair, "pair", scale=len(pair) // len(image)))
    plan = planner(steps).plan([PlanInput(tuple(pictures))])
    renderer = Renderer(lambda stage: pixels[stage.role])
    return [(s, *(renderer.render(layer.recipe) for layer in s.layers)) for s in plan.samples]


def reassemble(samples, predictions, scale=1, **untile):
    """Joins what a model made of an earlier run's samples. A prediction that is None is missing."""
    like = next(pixels for pixels in predictions if pixels is not None)
    inputs = [
        PlanInput(
            (picture(like if pixels is None else pixels, scale=scale),),
            "a" + sample.key,
            Provenance.from_record(sample.provenance.keyed("a").to_record()),
            absent=pixels is None,
        )
        for sample, pixels in zip(samples, predictions, strict=True)
    ]
    (joined,) = planner([{"untile": {"predictions": "folder", **untile}}]).plan(inputs).samples
    assert joined.key == "a"
    return Renderer(lambda stage: predictions[stage.number]).render(joined.layers[0].recipe)
