"""zlib streams by libdeflate. ISA-L is faster, but its bytes can differ from one call to the next."""

from typing import Any

import imagecodecs
import numpy as np

from cropctl.core.types import Array


def deflated(data: Array) -> bytes:
    flat: Any = np.ascontiguousarray(data).reshape(-1).view(np.uint8)
    return bytes(imagecodecs.deflate_encode(flat, level=1))
