"""The merge of `untile --detections` as a NumPy function."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cropctl.array_tiles import Grid
from cropctl.core.models import validated
from cropctl.core.types import Array, Size
from cropctl.errors import ParameterError, suggest
from cropctl.geometry.placement import Placement
from cropctl.labels.box import Box
from cropctl.labels.catalog import Catalog, Category
from cropctl.labels.crossings import TooManyCrossings
from cropctl.labels.model import Keypoint, Object
from cropctl.labels.repair import repair
from cropctl.labels.rle import Patch, Rle
from cropctl.merging import merge as merge_seen
from cropctl.merging.budget import TooManyPairs
from cropctl.merging.returning import returned
from cropctl.steps.untiles import MergeRule, Untile

Found = ArrayLike | Mapping[str, Any]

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
_OUTLINES = ("corners", "polygons", "masks")


def merge_detections(
    detections: Iterable[Found],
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
    given = {"detections": ".", "merge": merge, "iou": iou, "min_score": min_score}
    keys = validated(lambda: Untile.model_validate(given), lambda _: "", ParameterError)
    if not isinstance(grid, Grid):
        raise ParameterError(f"grid must be the second result of `tile`, not a {type(grid).__name__}")
    items = list(detections)
    if len(items) != len(grid):
        raise ParameterError(
            f"the grid has {len(grid)} tiles, but detections were given for {len(items)}",
            "give [] for a tile that has none",
        )
    height, width = grid.shape[1:3] if len(grid.shape) == 4 else grid.shape[:2]
    windows, classes, seen = list(product(grid._rows, grid._columns)), dict[int, int](), []
    for number, item in enumerate(items):
        rows, columns = windows[number % len(windows)]
        size = rows.length, columns.length
        try:
            objects = _objects(_as_mapping(item), size, classes)
        except (TypeError, ValueError) as error:
            raise ParameterError.from_error(error, prefix=f"tile {number}: ") from None
        kept = [obj for obj in objects if keys.min_score is None or obj.extra["score"] >= keys.min_score]
        placement = Placement.windowed((height, width), (rows, columns))
        try:
            seen.append((repair(kept, size)[0], placement))
        except TooManyCrossings as error:
            raise ParameterError.from_error(error, prefix=f"tile {number}: ") from None
    catalog = Catalog("", tuple(Category(str(id), id) for id in classes))
    names = {key for item in items if isinstance(item, Mapping) for key in item}
    results: list[Any] = []
    for start in range(0, len(seen), len(windows)):
        own = seen[start : start + len(windows)]
        tiles = [returned(*tile, (height, width), catalog) for tile in own]
        try:
            merged = merge_seen(tiles, keys.merge, keys.iou)
        except TooManyPairs as error:
            raise ParameterError.from_error(error, prefix=f"image {len(results)}: ") from None
        found = _as_arrays(merged, names, list(classes))
        results.append(found if names else np.column_stack(list(found.values())))
    return results if len(grid.shape) == 4 else results[0]


def _as_mapping(item: Found) -> Mapping[str, Any]:
    if isinstance(item, Mapping):
        return item
    rows = np.asarray(item, float)
    if rows.size and rows.shape[1:] != (6,):
        raise ValueError(
            f"its array has shape {rows.shape}, but must be (N, 6): x0, y0, x1, y1, score, class"
        )
    rows = rows.reshape(-1, 6)
    return {"boxes": rows[:, :4], "scores": rows[:, 4], "labels": rows[:, 5]}


def _objects(item: Mapping[str, Any], size: Size, classes: dict[int, int]) -> list[Object]:
    """`classes` has each label's place in the class table, and gains the new ones."""
    for key in item.keys() - _SHAPES.keys():
        raise ValueError(f"there is no key `{key}`; {suggest(str(key), _SHAPES)}")
    lengths = {key: len(values) for key, values in item.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"its values must have one length, but have {lengths}")
    outlines = item.keys() & set(_OUTLINES)
    if any(lengths.values()) and (len(outlines) > 1 or not (outlines or "boxes" in item)):
        raise ValueError("it must have `boxes`, or one of `corners`, `polygons` and `masks`, or both")
    detections = (dict(zip(item, values, strict=True)) for values in zip(*item.values(), strict=True))
    return [_object({k: _checked(k, v) for k, v in one.items()}, size, classes) for one in detections]


def _checked(key: str, given: ArrayLike) -> Array:
    value, shape = np.asarray(given, float), _SHAPES[key]
    if key == "masks" and value.ndim == 3 and len(value) == 1:  # torchvision's have a channel
        value = value[0]
    if value.ndim != len(shape) or any(n not in (None, m) for n, m in zip(shape, value.shape, strict=True)):
        wanted = ", ".join("any" if n is None else str(n) for n in shape)
        raise ValueError(f"each of its `{key}` must have shape ({wanted}), but one has {value.shape}")
    if not np.isfinite(value).all():
        raise ValueError(f"its `{key}` hold NaN or infinity; remove those detections")
    return value


def _object(one: Mapping[str, Array], size: Size, classes: dict[int, int]) -> Object:
    label = float(one.get("labels", 0))
    if not label.is_integer():
        raise ValueError(f"its class {label:g} is not a whole number; the score comes before the class")
    obj = Object(
        classes.setdefault(int(label), len(classes)),
        Box(*one["boxes"].tolist()) if "boxes" in one else Box(0, 0, 0, 0),
        corners=tuple(one["corners"].ravel().tolist()) if "corners" in one else (),
        keypoints=tuple(Keypoint.of(*point) for point in one["keypoints"].tolist())
        if "keypoints" in one
        else (),
        extra={"score": float(one.get("scores", 1))},
    )
    if obj.box.width < 0 or obj.box.height < 0:
        raise ValueError(f"its box {list(obj.box)} ends before it starts; give x0, y0, x1, y1")
    if len(one.get("polygons", ())) > 2:
        obj = obj._replace(polygons=(tuple(one["polygons"].ravel().tolist()),))
    if "masks" in one:
        if one["masks"].shape != size:
            raise ValueError(f"its `masks` have shape {one['masks'].shape}; resize them to the tile's {size}")
        obj = obj._replace(rle=Rle.from_patch(Patch(0, 0, one["masks"] > 0.5), size, compressed=True))
    return obj if "boxes" in one else obj._replace(box=obj.extent)


def _as_arrays(objects: Sequence[Object], names: set[str], classes: Sequence[int]) -> dict[str, Any]:
    """The boxes, scores and labels, and whichever other keys were given."""
    found: dict[str, Any] = {
        "boxes": np.reshape([obj.box for obj in objects], (-1, 4)),
        "scores": np.array([obj.extra["score"] for obj in objects], float),
        "labels": np.array([classes[obj.category] for obj in objects], np.int64),
    }
    if "corners" in names:
        found["corners"] = np.reshape([obj.corners or obj.box.corners for obj in objects], (-1, 4, 2))
    if "polygons" in names:
        found["polygons"] = [[np.reshape(ring, (-1, 2)) for ring in obj.polygons] for obj in objects]
    if "masks" in names:
        found["masks"] = [obj.rle and obj.rle.to_record() for obj in objects]
    if "keypoints" in names:
        found["keypoints"] = np.array([obj.keypoints for obj in objects] or np.empty((0, 0, 3)), float)
    return found
