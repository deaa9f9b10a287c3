"""What small inputs do not reach: the kernels' parallel entries, and the ends of memory."""

import ctypes
import mmap
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cropctl
from cropctl import kernels
from cropctl.kernels import compiling
from tests.support import numpy_reference as reference
from tests.support.random_arrays import assert_same, images, noise

IMAGE = noise((300, 210, 3))


def blended(blend):
    tiles, grid = cropctl.tile(IMAGE, 64, overlap=20)
    return cropctl.untile(noise(tiles.shape) // 128, grid, blend=blend)


WORK = {
    "pad": lambda: cropctl.pad(IMAGE.swapaxes(0, 1), [[70, 9], [9, 9], [0, 0]], fill=[1, 2, 3]),
    "space_to_batch": lambda: cropctl.space_to_batch(IMAGE[None], 2),
    "box_crop": lambda: cropctl.box_crop(IMAGE, [[1.1, 0, 0, 1.1]], dtype="float32")[0],
    "resize": lambda: cropctl.resize(IMAGE, 101, filter="lanczos"),
    "hann": lambda: blended("hann"),
    "vote": lambda: blended("vote"),
}


@pytest.mark.parametrize("name", WORK)
def test_several_threads_give_what_one_does(name, monkeypatch):
    expected, pools = WORK[name](), []
    # These take the parallel path at any size, also in a worker of pytest-xdist or on one core.
    monkeypatch.setattr(compiling, "BYTES_WORTH_A_THREAD", 1)
    monkeypatch.setattr(compiling, "may_use_all_cores", lambda: True)
    monkeypatch.setattr(compiling, "usable_cores", lambda: 3)
    monkeypatch.setattr(compiling.numba.config, "NUMBA_NUM_THREADS", 3)
    monkeypatch.setattr(compiling, "ThreadPoolExecutor", lambda n: pools.append(n) or ThreadPoolExecutor(n))
    assert_same(WORK[name](), expected)
    assert pools[-1] == 3


def fenced(image, at_end):
    """A copy that touches a page which cannot be read."""
    page = mmap.PAGESIZE
    inside = -(-image.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, inside + 2 * page), np.uint8)
    for fence in 0, page + inside:
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + fence), page, 0) == 0
    start = page + (inside - image.nbytes if at_end else 0)
    copy = memory[start : start + image.nbytes].view(image.dtype).reshape(image.shape)
    copy[...] = image
    return copy


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@given(images(["u1", "u1", "u2", "f4"], longest=140), st.booleans(), st.data())
def test_no_kernel_reads_outside_its_input(image, at_end, data):
    steps, expected = data.draw(reference.chains(image, longest=2))
    source = fenced(image, at_end)
    assert_same(cropctl.Pipeline(steps).apply(source)[-1], expected[-1])
    assert_same(cropctl.resize(source, 9, filter="bicubic"), cropctl.resize(image, 9, filter="bicubic"))


@pytest.mark.parametrize("dtype", [">i2", "f4"])
@pytest.mark.parametrize("samples", [1, 3])
def test_interleave_is_numpys_concatenate(dtype, samples):
    planes = [noise((3, 20, 30, samples), dtype, seed)[:, ::-1] for seed in range(4)]
    assert_same(kernels.interleave(planes), np.concatenate(planes, axis=-1))
