import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import shapely.affinity
from hypothesis import given, settings
from hypothesis import strategies as st

from cropctl.geometry.placement import Placement
from cropctl.geometry.window import Window
from cropctl.labels import Annotation, Box, Catalog, Category, Keypoint, Object, Placer, Rle
from cropctl.labels.box import BoxIndex
from cropctl.labels.catalog import flip_by_names
from tests.support.label_sets import CATALOG, SIZE, encode, mirror, oriented, painted, place, polygon, window

TILE = window(0, 0, 100, 100)
seeds = st.integers(0, 2**32).map(np.random.default_rng)


def masked(mask):
    rle = Rle.from_record(encode(mask))
    return Object(0, rle.box, rle=rle)


def shape_of(ring):
    return shapely.Polygon(np.reshape(ring, (-1, 2)))


def random_chain(rng, picture, resize):
    """Moves a picture step by step with NumPy, and composes the placement of the same steps."""
    placement = Placement.whole(picture.shape)
    steps = list(rng.choice(["window", "flip", "turn"], rng.integers(1, 5)))
    if resize:  # a placement cannot tell on which side of a resize a flip came, and at a tie that matters
        steps.insert(0 if resize == "any" else rng.integers(len(steps) + 1), "resize")
    for step in steps:
        height, width = size = picture.shape
        if step == "window":
            y, x = (int(rng.integers(-n // 4, n // 2 + 1)) for n in size)
            h, w = (int(rng.integers(n // 2 + 1, n + 2)) for n in size)
            inner = window(y, x, h, w, size)[0]
            picture = np.pad(picture, ((h, h), (w, w)))[h + y : 2 * h + y, w + x : 2 * w + x]
        elif step == "flip":
            inner, picture = mirror(size)[0], picture[:, ::-1]
        elif step == "turn":
            inner = Placement.windowed(size, [Window.reversed(width), Window(0, height)], transposed=True)
            picture = np.rot90(picture)
        else:
            new = tuple(
                3 * n if resize == "whole" else int(rng.integers(n // 2 + 1, 2 * n + 1)) for n in size
            )
            rows, columns = ((2 * np.arange(m) + 1) * n // (2 * m) for n, m in zip(size, new, strict=True))
            inner, picture = Placement.resized(size, new), picture[np.ix_(rows, columns)]
        placement = placement.then(inner)
    return placement, picture


def random_star(rng):
    count = rng.integers(5, 12)
    angles = (np.arange(count) + rng.uniform(0, 0.9, count)) * 2 * np.pi / count
    points = rng.uniform(20, 48, (count, 1)) * np.c_[np.cos(angles), np.sin(angles)]
    return tuple((points + np.array([rng.uniform(50, 150), 50])).ravel().tolist())


def test_a_cut_box_keeps_what_the_tile_shows():
    placed = place([Object(0, Box(85, 10, 105, 30), area=100)], TILE)
    assert placed.annotation.objects == (Object(0, Box(85, 10, 100, 30), area=75, cut=True),)
    assert placed[1:3] == ((0,), 1)


@pytest.mark.parametrize(
    ("x0", "min_visible", "kept"),
    [(97, 0.3, True), (97.1, 0.3, False), (99.9, 0, True), (100, 0, False)],
)
def test_min_visible_is_inclusive_and_an_edge_shows_nothing(x0, min_visible, kept):
    placed = place([Object(0, Box(x0, 0, x0 + 10, 10))], TILE, min_visible)
    assert bool(placed.kept) == kept


def test_the_visible_share_is_that_of_the_finest_geometry():
    wedge = polygon((80, 0, 120, 0, 120, 40))  # half of its box is in the tile, and a quarter of itself
    assert not place([wedge], TILE, 0.26).kept
    (left,) = place([wedge], TILE, 0.25).annotation.objects
    assert (left.box, left.area) == ((80, 0, 100, 20), 200)
    assert not place([wedge], window(30, 80, 10, 10)).kept
    mask = np.zeros(SIZE, bool)
    mask[:1, 90:100] = mask[:4, 100:110] = True
    assert [len(place([masked(mask)], TILE, share).kept) for share in (0.2, 0.21)] == [1, 0]


def test_a_cut_may_leave_several_parts():
    hook = polygon((90, 0, 110, 0, 110, 30, 90, 30, 90, 20, 105, 20, 105, 10, 90, 10))
    (left,) = place([hook], TILE).annotation.objects
    assert sorted(Box.around([ring]) for ring in left.polygons) == [(90, 0, 100, 10), (90, 20, 100, 30)]


def test_a_whole_object_keeps_its_own_box_area_and_vertices():
    obj = polygon((110.97, 10, 130, 10, 120, 30), area=7, extra={"a": 1})._replace(box=Box(109, 9, 131, 31))
    placed = place([obj], window(0, 100, 100, 100))
    assert placed.annotation.objects == (
        obj._replace(box=(9, 9, 31, 31), polygons=((10.97, 10, 30, 10, 20, 30),)),
    )
    assert placed.cut == 0
    assert place([obj], (Placement.whole(SIZE), SIZE)).annotation.objects[0] is obj
    assert place([obj], (Placement.resized(SIZE, (200, 600)), (200, 600))).annotation.objects[0].area == 42


def test_padding_shows_nothing_of_the_source():
    crop, size = window(0, 0, 50, 50)
    padded = crop.then(window(-10, -10, 100, 100, size)[0])
    objects = [Object(0, Box(40, 40, 60, 60)), Object(0, Box(60, 60, 70, 70))]
    assert [obj.box for obj in place(objects, (padded, (100, 100))).annotation.objects] == [(50, 50, 60, 60)]
    assert not place(objects, window(500, 500, 10, 10)).kept


def test_a_whole_mask_takes_the_size_of_a_tile_at_the_origin():
    mask = np.zeros(SIZE, bool)
    mask[5:9, 5:9] = True
    (obj,) = place([masked(mask)], TILE).annotation.objects
    assert np.array_equal(painted(obj, (100, 100)), mask[:, :100])


def test_a_tile_of_a_resized_mask_may_end_inside_a_pixel():
    obj = masked(np.arange(4).reshape(1, 4) == 1)
    enlarged = Placement.resized((1, 4), (1, 16)).then(window(0, 0, 1, 5, (1, 16))[0]), (1, 5)
    assert [len(place([obj], enlarged, share).kept) for share in (0.25, 0.26)] == [1, 0]
    assert place([obj], enlarged).annotation.objects[0].rle.counts == (4, 1)
    shrunk = Placement.resized((1, 4), (1, 3)).then(window(0, 0, 1, 1, (1, 3))[0]), (1, 1)
    assert not place([obj], shrunk).kept


def test_a_mask_shrinks_as_a_mask_image_does():
    objects = [masked(np.arange(4).reshape(1, 4) == i) for i in range(4)]
    halved = place(objects, (Placement.resized((1, 4), (1, 2)), (1, 2))).annotation.objects
    assert [obj.rle and obj.rle.counts for obj in halved] == [None, (0, 1, 1), None, (1, 1)]
    assert halved[0].box == (0, 0, 0.5, 1)


@settings(max_examples=60)
@given(seeds)
def test_masks_move_exactly_as_pixels_do(rng):
    mask = np.zeros((23, 31), bool)
    mask[rng.integers(9) : 23 - rng.integers(9), rng.integers(9) : 31 - rng.integers(9)] = True
    mask &= rng.random(mask.shape) < 0.8
    placement, expected = random_chain(rng, mask, resize="any")
    objects = place([masked(mask)], (placement, expected.shape)).annotation.objects
    assert np.array_equal(
        sum(painted(obj, expected.shape) for obj in objects if obj.rle) + 0 * expected, expected
    )


@settings(max_examples=60)
@given(seeds)
def test_boxes_move_exactly_as_pixels_do(rng):
    x, y = rng.integers(0, 60, 2).tolist()
    obj = Object(0, Box(x, y, x + 90, y + 35))
    placement, expected = random_chain(rng, painted(obj, SIZE), resize="whole")
    objects = place([obj], (placement, expected.shape)).annotation.objects
    assert np.array_equal(sum(painted(obj, expected.shape) for obj in objects) + 0 * expected, expected)


@settings(max_examples=60)
@given(seeds)
def test_polygons_paint_as_their_moved_picture(rng):
    obj = polygon(random_star(rng), random_star(rng))
    source = painted(obj, SIZE)
    placement, expected = random_chain(rng, source, resize=None)
    objects = place([obj], (placement, expected.shape)).annotation.objects
    got = sum(painted(obj, expected.shape) for obj in objects)
    assert (got != expected).sum() <= 0.02 * source.sum()  # pycocotools rounds vertices to fifths of a pixel
    assert all(shape_of(ring).is_valid for obj in objects for ring in obj.polygons)


@settings(max_examples=60)
@given(seeds)
def test_a_keypoint_stays_on_its_pixel(rng):
    x, y = int(rng.integers(200)), int(rng.integers(100))
    dot = np.zeros(SIZE, bool)
    dot[y, x] = True
    placement, expected = random_chain(rng, dot, resize="whole")
    obj = Object(0, Box(0, 0, 200, 100), keypoints=(Keypoint(x + 0.5, y + 0.5, 1),))
    for moved in place([obj], (placement, expected.shape)).annotation.objects:
        ((x, y, visibility),) = moved.keypoints
        assert expected[int(y), int(x)] if visibility else expected.sum() < 9 and (x, y) == (0, 0)


@given(seeds)
def test_an_oriented_box_stays_four_corners_inside_the_tile(rng):
    box = shapely.affinity.rotate(shapely.box(0, 0, *rng.uniform(5, 120, 2)), rng.uniform(0, 180))
    box = shapely.affinity.translate(box, *rng.uniform(-40, 80, 2))
    visible = box.intersection(shapely.box(0, 0, 100, 100))
    objects = place([oriented(*np.ravel(box.exterior.coords[:4]).tolist())], TILE, 0.01).annotation.objects
    assert len(objects) == (visible.area >= 0.01 * box.area)
    for obj in objects:
        left = shape_of(obj.corners)
        assert len(obj.corners) == 8
        assert 0 <= min(obj.corners) <= max(obj.corners) <= 100
        assert left.exterior.is_ccw == box.exterior.is_ccw
        assert left.intersection(visible).area / left.union(visible).area > 0.7
        assert obj.box == pytest.approx(visible.bounds, abs=0.02)


def test_an_oriented_box_keeps_its_front_and_its_turn():
    obj = oriented(110, 20, 110, 40, 80, 40, 80, 20)
    assert place([obj], TILE).annotation.objects[0].corners == (100, 20, 100, 40, 80, 40, 80, 20)
    assert place([obj], mirror()).annotation.objects[0].corners == (90, 40, 90, 20, 120, 20, 120, 40)


@pytest.mark.parametrize(
    ("names", "flip"),
    [
        (["nose", "left_eye", "right_eye"], (0, 2, 1)),
        (["RWrist", "Neck", "LWrist"], (2, 1, 0)),
        (["paw front l", "paw back l", "paw front r"], (2, 1, 0)),
        (["leftear", "Right-Hip", "rightear", "Left-Hip"], (2, 3, 0, 1)),
        (["lip", "rip", "bright", "bleft"], ()),
    ],
)
def test_names_say_which_keypoints_are_left_and_right(names, flip):
    assert flip_by_names(names) == flip


def test_only_a_mirror_swaps_left_and_right():
    catalog = Catalog("coco", (Category("face", 1, ("left", "right"), (1, 0)),))
    obj = Object(0, Box(0, 0, 50, 50), keypoints=(Keypoint(10, 5, 2), Keypoint(30, 6, 1)))
    half_turn = Placement.windowed(SIZE, [Window.reversed(100), Window.reversed(200)]), SIZE
    transpose = Placement.windowed(SIZE, [Window(0, 200), Window(0, 100)], transposed=True), (200, 100)
    moved = [place([obj], where, catalog=catalog) for where in (mirror(), half_turn, transpose)]
    assert [placed.annotation.objects[0].keypoints for placed in moved] == [
        ((170, 6, 1), (190, 5, 2)),
        ((190, 95, 2), (170, 94, 1)),
        ((6, 30, 1), (5, 10, 2)),
    ]


def test_a_keypoint_on_a_seam_is_in_one_tile():
    obj = Object(0, Box(50, 0, 200, 50), keypoints=(Keypoint(100, 5, 2), Keypoint(200, 5, 2)))
    left, right = (place([obj], window(0, x, 100, 100)).annotation.objects[0].keypoints for x in (0, 100))
    assert (left, right) == (((0, 0, 0), (0, 0, 0)), ((0, 5, 2), (100, 5, 2)))


@pytest.mark.parametrize(("size", "gsd"), [(SIZE, "0.25"), ((50, 100), "0.5"), ((50, 200), "null")])
def test_ground_sample_distance_follows_a_resize(size, gsd):
    placer = Placer(Annotation((), {"gsd": "0.25"}), CATALOG, 0)
    assert placer.place(Placement.resized(SIZE, size), size).annotation.extra == {"gsd": gsd}


def test_the_index_finds_what_a_full_search_does():
    rng = np.random.default_rng(0)
    origins, sizes = rng.integers(0, 5000, (2000, 2)), (2 ** rng.uniform(0, 12, (2000, 2))).astype(int)
    table = np.c_[origins, origins + sizes]
    index = BoxIndex(table)
    for x, y in rng.integers(0, 5000, (50, 2)).tolist():
        meets = (table[:, :2] < (x + 300, y + 200)).all(1) & (table[:, 2:] > (x, y)).all(1)
        assert index.meeting(Box(x, y, x + 300, y + 200)) == np.flatnonzero(meets).tolist()


def test_threads_share_a_placer_and_results_survive_json_and_pickle():
    rng = np.random.default_rng(0)
    points = (Keypoint(60, 50, 2),)
    objects = [polygon(random_star(rng), keypoints=points, crowd=True, difficulty=2) for _ in range(5)]
    objects += [masked(rng.random(SIZE) < 0.5), oriented(50, 10, 90, 50, 50, 90, 10, 50)]
    annotation = Annotation(tuple(objects), {"license": 3})
    tiles = [window(y, x, 50, 50) for y in (0, 25, 50) for x in range(0, 151, 25)]
    shared = Placer(annotation, CATALOG, 0)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda tile: shared.place(*tile), tiles))
    assert results == [Placer(annotation, CATALOG, 0).place(*tile) for tile in tiles]
    for result, *_ in results:
        assert Annotation.from_record(json.loads(json.dumps(result.to_record(), allow_nan=False))) == result
        assert pickle.loads(pickle.dumps(result)) == result
