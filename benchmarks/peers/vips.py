import os
from pathlib import Path

from benchmarks.peers import LONGER, QUALITY, SIDE, Members, central_window, into_tars

os.environ["VIPS_CONCURRENCY"] = "1"
import pyvips


def as_jpeg(path: Path, image: pyvips.Image) -> Members:
    yield f"{path.stem}.jpg", image.jpegsave_buffer(Q=QUALITY, subsample_mode="on", keep="none")


def photos(path: Path) -> Members:
    image = pyvips.Image.jpegload(str(path), access="sequential")
    rows, columns = central_window(image.height), central_window(image.width)
    height, width = rows.stop - rows.start, columns.stop - columns.start
    image = image.crop(columns.start, rows.start, width, height)
    return as_jpeg(path, image.resize(SIDE / width, vscale=SIDE / height, kernel="linear"))


def thumbnails(path: Path) -> Members:
    return as_jpeg(path, pyvips.Image.thumbnail(str(path), LONGER))


if __name__ == "__main__":
    pyvips.cache_set_max(0)
    into_tars({"photos": photos, "thumbnails": thumbnails})
