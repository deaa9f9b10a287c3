import io
from pathlib import Path

from PIL import Image, ImageOps

from benchmarks.peers import LONGER, QUALITY, SIDE, Members, central_window, into_tars


def as_jpeg(path: Path, image: Image.Image) -> Members:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=QUALITY, subsampling="4:2:0")
    yield f"{path.stem}.jpg", file.getvalue()


def photos(path: Path) -> Members:
    with Image.open(path) as image:
        rows, columns = central_window(image.height), central_window(image.width)
        box = columns.start, rows.start, columns.stop, rows.stop
        return as_jpeg(path, image.resize((SIDE, SIDE), Image.Resampling.BILINEAR, box))


def thumbnails(path: Path) -> Members:
    with Image.open(path) as image:
        image.thumbnail((LONGER, LONGER), Image.Resampling.LANCZOS)  # shrinks on load
        return as_jpeg(path, ImageOps.exif_transpose(image))


if __name__ == "__main__":
    into_tars({"photos": photos, "thumbnails": thumbnails})
