import sys

import pytest

from cropctl.core.system import gc_paused
from tests.support.image_files import by_pillow, decode, photo


@pytest.mark.parametrize("format", ["TIFF", "PNG", "JPEG", "WEBP", "BMP", "GIF", "AVIF", "PPM", "JPEG2000"])
def test_a_files_bytes_are_let_go_without_the_garbage_collector(format):
    data = by_pillow(photo(), format)
    holders = sys.getrefcount(data)
    with gc_paused():
        decode(data)
        assert sys.getrefcount(data) == holders
