"""Decoding alone, as cropctl decodes, with nothing written."""

import tarfile
from pathlib import Path

import simplejpeg

from benchmarks.peers import LONGER, Members, into_tars
from cropctl.core.system import tune_process

HEADROOM = 1.4


def whole(path: Path) -> Members:
    simplejpeg.decode_jpeg(path.read_bytes())
    return ()


def shrunken(path: Path) -> Members:
    from cropctl.images.reading import ImageFile

    file = ImageFile(path.read_bytes())
    file.pixels(
        next(factor for factor in (8, 4, 2, 1) if max(file.header.shape) / factor >= HEADROOM * LONGER)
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
    into_tars({"photos": whole, "tiles": whole, "thumbnails": shrunken, "untile": stored_tiles})
