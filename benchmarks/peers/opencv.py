import sys
import tarfile
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from benchmarks.peers import QUALITY, SIDE, TILE, Members, central_window, into_tars, on_all_cores, origins


def photos(path: Path, interpolation: int = cv2.INTER_AREA) -> Members:
    image = cv2.imread(str(path))
    image = image[central_window(image.shape[0]), central_window(image.shape[1])]
    image = cv2.resize(image, (SIDE, SIDE), interpolation=interpolation)
    yield f"{path.stem}.jpg", cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, QUALITY])[1]


def tiles(path: Path) -> Members:
    image = cv2.imread(str(path))
    for y in origins(image.shape[0]):
        for x in origins(image.shape[1]):
            # OpenCV's defaults are its fastest settings that compress.
            yield (
                f"{path.stem}_y{y:05}_x{x:05}.png",
                cv2.imencode(".png", image[y : y + TILE, x : x + TILE])[1],
            )


def untile(source: Path, output: Path) -> None:
    """Pastes tiles over each other, which is all that unchanged tiles need."""
    images = defaultdict(list)
    for path in source.glob("*.tar"):
        with tarfile.open(path) as tar:
            for member in tar:
                if member.name.endswith(".png"):
                    name, y, x = member.name.removesuffix(".png").split("_")
                    images[name].append((int(y[1:]), int(x[1:]), path, member.offset_data, member.size))
    names = sorted(images)
    (output / "images").mkdir(parents=True)

    def work(_: int, claim: Callable[[int], int]) -> None:
        while (number := claim(1)) < len(names):
            places = images[names[number]]
            height, width = (max(place[axis] for place in places) + TILE for axis in (0, 1))
            image = np.empty((height, width, 3), np.uint8)
            for y, x, path, offset, size in places:
                data = np.fromfile(path, np.uint8, size, offset=offset)
                image[y : y + TILE, x : x + TILE] = cv2.imdecode(data, cv2.IMREAD_COLOR)
            cv2.imwrite(str(output / "images" / f"{names[number]}.png"), image)

    on_all_cores(work)


if __name__ == "__main__":
    cv2.setNumThreads(1)
    if sys.argv[1] == "untile":
        untile(Path(sys.argv[2]), Path(sys.argv[3]))
    into_tars({"photos": photos, "aliased": partial(photos, interpolation=cv2.INTER_LINEAR), "tiles": tiles})
