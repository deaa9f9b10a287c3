"""Version 1 wrote RGBA TIFF tiles whose receipts do not say that the fourth channel is alpha."""

import numpy as np
from PIL import Image

from tests.support.jobs import ROOT, cli


def test_they_come_back_with_their_alpha():
    cli("untile", ROOT / "tests/stored/v1/rgba_tiff", "-o", "back")
    with Image.open("back/images/a.tif") as image:
        assert image.mode == "RGBA"
        assert np.array_equal(image, np.arange(4 * 6 * 4).reshape(4, 6, 4))
