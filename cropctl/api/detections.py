"""The merge of `untile --detections` as a NumPy function."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cropctl.api.arrays import parse_arguments
from cropctl.api.tiles import Grid, check_grid
from cropctl.core.types import Array, Size
from cropctl.errors import ParameterError, suggest
from cropctl.geometry.placement import Placement
from cropctl.labels.box import Box
from cropctl.labels.catalog import Catalog, Category
from cropctl.labels.merge import merge_tiles
from cropctl.labels.merge.detections import TooManyPairs, to_image_pixels
from cropctl.labels.model import Keypoint, Object
from cropctl.labels.repair import TooManyCrossings, repair
from cropctl.labels.rle import Patch, Rle
from cropctl.steps.untiles import MergeRule, Untile

TileDetections = ArrayLike | Mapping[str, Any]

# The shape of one detection's value under each key. None is any length.
_SHAPES: dict[str, tuple[int | None, ...]] = {
    "boxes": (4,),
    "corners": (4, 2),
    "polygons": (None, 2),
    "masks": (None, None),
    "keypoints": (None, 3),
    "scores": (),
    "labels": (),
}
_OUTLINE_KEYS = {"corners", "polygons", "masks"}


def merge_detections(
    detections: Iterable[TileDetections],
    grid: Grid,
    *,
    merge: MergeRule = "seams",
    iou: float | None = None,
    min_score: float | None = None,
) -> Any:
    """Merges what a detector found in each of the tiles of `tile` into the objects of the whole image.

    `detections` has an item for each tile, in the tile's pixels. An item is an (N, 6) array of
    `x0, y0, x1, y1, score, class`, like Ultralytics' `boxes.data`; note that `box_crop` orders a box
    otherwise. Or it is a dict, like torchvision's, with any of:

    - `boxes` (N, 4), `scores` (N,), `labels` (N,) and `keypoints` (N, K, 3)
    - one of `corners` (N, 4, 2), `polygons` (N arrays of x and y), and `masks` (N, H, W; true above 0.5)

    The result has the same form, in the image's pixels and by falling score. For a batch it is a list of
    such. Merged `masks` are COCO's RLE, so that none needs the memory of the whole image. A merged polygon
    is a list of rings. What lies in padding is cut off, and what has no area is left out.

    >>> from cropctl import tile
    >>> _, grid = tile(np.zeros((10, 20)), 10)
    >>> merge_detections([[[6, 2, 10, 8, 0.5, 0]], [[0, 2, 3, 8, 0.75, 0]]], grid).tolist()
    [[6.0, 2.0, 13.0, 8.0, 0.75, 0.0]]
    """
    # `untile` takes the other keys only beside a path of `detections`, which is not read here.
    step = parse_arguments(Untile, detections=".", merge=merge, iou=iou, min_score=min_score)
    check_grid(grid)
    if len(grid._image_size) == 3:
        raise ParameterError("detections are merged on flat tiles, but the grid is of a volume")
    items = list(detections)
    if len(items) != len(grid):
        raise ParameterError(
            f"the grid has {len(grid)} tiles, but detections were given for {len(items)}",
            "give [] for a tile that has none",
        )

    image_size = grid._image_size
    windows = list(product(*grid._windows))
    category_of_label: dict[int, int] = {}
    tiles = []
    for number, item in enumerate(items):
        rows, columns = windows[number % len(windows)]
        tile_size = (rows.length, columns.length)
        objects = _read_tile(number, item, tile_size, step.min_score, category_of_label)
        tiles.append((objects, Placement.windowed(image_size, (rows, columns))))

    labels = list(category_of_label)
    catalog = Catalog("", tuple(Category(str(label), label) for label in labels))
    keys = _keys_of(items)
    results = []
    for image_index, start in enumerate(range(0, len(tiles), len(windows))):
        tiles_in_image = []
        for objects, placement in tiles[start : start + len(windows)]:
            tiles_in_image.append(to_image_pixels(objects, placement, image_size, catalog))
        try:
            merged = merge_tiles(tiles_in_image, step.merge, step.iou)
        except TooManyPairs as error:
            raise ParameterError.from_error(error, prefix=f"image {image_index}: ") from None
        results.append(_to_result(merged, keys, labels))
    return results if len(grid.shape) == 4 else results[0]


# --- From the caller's arrays to objects ---


def _read_tile(
    number: int,
    item: TileDetections,
    tile_size: Size,
    min_score: float | None,
    category_of_label: dict[int, int],
) -> Sequence[Object]:
    """Returns the repaired objects of one tile that reach `min_score`.

    `category_of_label` has each label's index in the table of classes. New labels are added to it.
    """
    try:
        objects = []
        for detection in _each_detection(_as_mapping(item)):
            objects.append(_to_object(detection, tile_size, category_of_label))
    except (TypeError, ValueError) as error:  # also NumPy's, for values that are not numbers
        raise ParameterError.from_error(error, prefix=f"tile {number}: ") from None

    if min_score is not None:
        objects = [obj for obj in objects if obj.extra["score"] >= min_score]
    try:
        repaired, _ = repair(objects, tile_size)
    except TooManyCrossings as error:
        raise ParameterError.from_error(error, prefix=f"tile {number}: ") from None
    return repaired


def _as_mapping(item: TileDetections) -> Mapping[str, Any]:
    if isinstance(item, Mapping):
        return item
    rows = np.asarray(item, float)
    if rows.size and rows.shape[1:] != (6,):
        raise ParameterError(
            f"its array has shape {rows.shape}, but must be (N, 6): x0, y0, x1, y1, score, class"
        )
    rows = rows.reshape(-1, 6)
    return {"boxes": rows[:, :4], "scores": rows[:, 4], "labels": rows[:, 5]}


def _each_detection(columns: Mapping[str, Any]) -> Iterator[dict[str, Array]]:
    """Yields the checked values of each detection, from a mapping that has a column of values by key."""
    for key in columns:
        if key not in _SHAPES:
            raise ParameterError(f"there is no key `{key}`", suggest(str(key), _SHAPES))
    lengths = {key: len(column) for key, column in columns.items()}
    if len(set(lengths.values())) > 1:
        raise ParameterError(f"its values must have one length, but have {lengths}")
    outline_keys = columns.keys() & _OUTLINE_KEYS
    has_geometry = "boxes" in columns or bool(outline_keys)
    if any(lengths.values()) and (len(outline_keys) > 1 or not has_geometry):
        raise ParameterError("it must have `boxes`, or one of `corners`, `polygons` and `masks`, or both")

    for row in zip(*columns.values(), strict=True):
        yield {key: _parse_value(key, value) for key, value in zip(columns, row, strict=True)}


def _parse_value(key: str, value: ArrayLike) -> Array:
    """Returns one detection's value under `key` as floats, after checking its shape."""
    array = np.asarray(value, float)
    if key == "masks" and array.ndim == 3 and len(array) == 1:  # torchvision's masks have a channel
        array = array[0]
    pattern = _SHAPES[key]
    if not _shape_matches(array.shape, pattern):
        expected = ", ".join("any" if length is None else str(length) for length in pattern)
        raise ParameterError(f"each of its `{key}` must have shape ({expected}), but one has {array.shape}")
    if not np.isfinite(array).all():
        raise ParameterError(f"its `{key}` hold NaN or infinity", "remove those detections")
    return array


def _shape_matches(shape: Sequence[int], pattern: Sequence[int | None]) -> bool:
    if len(shape) != len(pattern):
        return False
    return all(expected in (None, length) for length, expected in zip(shape, pattern, strict=True))


def _to_object(detection: Mapping[str, Array], tile_size: Size, category_of_label: dict[int, int]) -> Object:
    label = float(detection.get("labels", 0))
    if not label.is_integer():
        raise ParameterError(f"its class {label:g} is not a whole number", "the score comes before the class")
    category = category_of_label.setdefault(int(label), len(category_of_label))

    box = Box(*detection["boxes"].tolist()) if "boxes" in detection else Box(0, 0, 0, 0)
    if box.width < 0 or box.height < 0:
        raise ParameterError(f"its box {list(box)} ends before it starts", "give x0, y0, x1, y1")
    obj = Object(category, box, extra={"score": float(detection.get("scores", 1))})

    if "corners" in detection:
        obj = obj._replace(corners=tuple(detection["corners"].ravel().tolist()))
    if "keypoints" in detection:
        keypoints = tuple(Keypoint.of(*point) for point in detection["keypoints"].tolist())
        obj = obj._replace(keypoints=keypoints)
    if "polygons" in detection and len(detection["polygons"]) > 2:
        ring = tuple(detection["polygons"].ravel().tolist())
        obj = obj._replace(polygons=(ring,))
    if "masks" in detection:
        mask = detection["masks"]
        if mask.shape != tile_size:
            raise ParameterError(
                f"its `masks` have shape {mask.shape}", f"resize them to the tile's {tile_size}"
            )
        obj = obj._replace(rle=Rle.from_patch(Patch(0, 0, mask > 0.5), tile_size, compressed=True))
    if "boxes" not in detection:
        obj = obj._replace(box=obj.extent)
    return obj


# --- From merged objects back to arrays ---


def _keys_of(items: Iterable[TileDetections]) -> set[str]:
    """Returns the keys that any item has. There are none if the items are arrays."""
    keys: set[str] = set()
    for item in items:
        if isinstance(item, Mapping):
            keys.update(item)
    return keys


def _to_result(objects: Sequence[Object], keys: set[str], labels: Sequence[int]) -> Array | dict[str, Any]:
    """Returns the objects in the form of the input: an (N, 6) array, or a dict that has its `keys` too."""
    boxes = np.reshape([obj.box for obj in objects], (-1, 4))
    scores = np.array([obj.extra["score"] for obj in objects], float)
    object_labels = np.array([labels[obj.category] for obj in objects], np.int64)
    if not keys:
        return np.column_stack([boxes, scores, object_labels])

    result: dict[str, Any] = {"boxes": boxes, "scores": scores, "labels": object_labels}
    if "corners" in keys:
        result["corners"] = np.reshape([obj.corners or obj.box.corners for obj in objects], (-1, 4, 2))
    if "polygons" in keys:
        result["polygons"] = [[np.reshape(ring, (-1, 2)) for ring in obj.polygons] for obj in objects]
    if "masks" in keys:
        result["masks"] = [obj.rle.to_record() if obj.rle else None for obj in objects]
    if "keypoints" in keys:
        if objects:
            result["keypoints"] = np.array([obj.keypoints for obj in objects], float)
        else:
            result["keypoints"] = np.empty((0, 0, 3))
    return result
