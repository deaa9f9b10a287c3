"""Decoding alone, as cropctl decodes, with nothing written."""

import tarfile
from pathlib import Path

import simplejpeg

from benchmarks.peers import LONGER, QUALITY, SIDE, Members, central_window, into_tars
from cropctl.core.system import tune_process

HEADROOM = 1.4


def whole(path: Path) -> Members:
    simplejpeg.decode_jpeg(path.read_bytes())
    return ()


def codecs(path: Path) -> Members:
    """With cropctl's resize and its encoder too, but none of its bookkeeping."""
    from cropctl import kernels
    from cropctl.geometry.filters import taps_for
    from cropctl.images.jpeg import encode

    image = simplejpeg.decode_jpeg(path.read_bytes())
    image = image[central_window(image.shape[0]), central_window(image.shape[1])]
    encode(
        kernels.resample(image, [taps_for(n, SIDE, "bilinear", 0.0, n / SIDE) for n in image.shape[:2]]),
        QUALITY,
    )
    return ()


def shrunken(path: Path) -> Members:
    from cropctl.images.reading import ImageFile

    file = ImageFile(path.read_bytes())
    file.pixels(
        next(factor for factor in (8, 4, 2, 1) if max(file.header.info.shape) / factor >= HEADROOM * LONGER)
    )
    return ()


def stored_tiles(path: Path) -> Members:
    from cropctl.images.reading import ImageFile

    if path.suffix == ".tar":
        with tarfile.open(path) as tar:
            for member in tar:
                if member.name.endswith(".png") and (file := tar.extractfile(member)):
                    ImageFile(file.read()).pixels()
    return ()


if __name__ == "__main__":
    tune_process()
    into_tars(
        {"photos": whole, "codecs": codecs, "tiles": whole, "thumbnails": shrunken, "untile": stored_tiles}
    )
