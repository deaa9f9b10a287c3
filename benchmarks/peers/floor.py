"""Decoding alone, with the decoders that cropctl uses, and nothing written."""

import tarfile
from pathlib import Path

import simplejpeg

from benchmarks.peers import LONGER, Members, into_tars


def whole(path: Path) -> Members:
    simplejpeg.decode_jpeg(path.read_bytes())
    return ()


def shrunken(path: Path) -> Members:
    data = path.read_bytes()
    height, width, *_ = simplejpeg.decode_jpeg_header(data)
    shrink = next(factor for factor in (8, 4, 2, 1) if max(height, width) // factor >= LONGER)
    simplejpeg.decode_jpeg(data, min_height=-(-height // shrink), min_width=-(-width // shrink))
    return ()


def stored_tiles(path: Path) -> Members:
    from cropctl.images import ImageFile

    if path.suffix == ".tar":
        with tarfile.open(path) as tar:
            for member in tar:
                if member.name.endswith(".png") and (file := tar.extractfile(member)):
                    ImageFile(file.read()).pixels()
    return ()


if __name__ == "__main__":
    into_tars({"photos": whole, "tiles": whole, "thumbnails": shrunken, "untile": stored_tiles})
