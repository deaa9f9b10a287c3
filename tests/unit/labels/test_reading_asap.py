"""ASAP's XML: its types of annotation, and the groups of CAMELYON."""

import pytest
import shapely

from cropctl.errors import InputError, PipelineError
from cropctl.labels.polygons import outline_of
from tests.support.asap import annotation, asap
from tests.support.label_sets import SIZE, objects_of, opened

TUMOUR = shapely.box(10, 10, 90, 90)
HOLE = shapely.box(30, 30, 50, 50)
OTHER = shapely.Polygon([(120, 10), (180, 20), (150, 70)])


def regions(tmp_path, *annotations, **options):
    labels = opened(tmp_path, {"a.xml": asap(*annotations)}, **options)
    assert labels.catalog.format == "asap"
    return [(labels.catalog.names[obj.category], outline_of(obj)) for obj in objects_of(labels)]


def are_equal(found, expected):
    return all(a[0] == b[0] and a[1].equals(b[1]) for a, b in zip(found, expected, strict=True))


@pytest.mark.parametrize("kind", ["Polygon", "Rectangle", "Spline", "None"])
def test_an_outline_has_the_class_of_its_group(tmp_path, kind):
    found = regions(tmp_path, annotation("stroma", TUMOUR, kind), annotation("None", OTHER, kind))
    assert are_equal(found, [("stroma", TUMOUR), ("object", OTHER)])


@pytest.mark.parametrize("groups", [("_0", "_1", "_2"), ("Tumor", "Tumor", "Exclusion")])
def test_the_groups_of_camelyon16_are_a_tumour_and_its_holes(tmp_path, groups):
    found = regions(tmp_path, *map(annotation, groups, (TUMOUR, OTHER, HOLE)))
    assert are_equal(found, [("Tumor", TUMOUR - HOLE), ("Tumor", OTHER)])


def test_numbered_groups_of_another_set_are_classes(tmp_path):
    found = regions(tmp_path, *map(annotation, ("_0", "_3", "_2"), (TUMOUR, OTHER, HOLE)))
    assert are_equal(found, [("_0", TUMOUR), ("_3", OTHER), ("_2", HOLE)])


def test_groups_that_the_user_lists_are_classes(tmp_path):
    groups = "_0", "_1", "_2"
    found = regions(tmp_path, *map(annotation, groups, (TUMOUR, OTHER, HOLE)), classes=groups)
    assert are_equal(found, [("_0", TUMOUR), ("_1", OTHER), ("_2", HOLE)])


def test_healthy_tissue_is_cut_out_of_a_larger_metastasis_only(tmp_path):
    around = OTHER.envelope.buffer(5, join_style="mitre")
    groups = "metastases", "normal", "metastases", "normal"
    found = regions(tmp_path, *map(annotation, groups, (TUMOUR, HOLE, OTHER, around)))
    assert are_equal(found, list(zip(groups, (TUMOUR - HOLE, HOLE, OTHER, around), strict=True)))


def test_points_go_by_their_order_and_may_have_decimal_commas(tmp_path):
    lines = annotation("a", TUMOUR).replace(".0", ",0").splitlines(keepends=True)
    lines[2], lines[3] = lines[3], lines[2]
    assert are_equal(regions(tmp_path, "".join(lines)), [("a", TUMOUR)])


def test_each_dot_is_an_object_once_widened_and_a_ruler_is_none(tmp_path):
    content = asap(
        annotation("cell", shapely.MultiPoint([(20, 20), (60, 20)]), "PointSet"),
        annotation("cell", shapely.Point(100, 50), "Dot"),
        annotation("None", shapely.LineString([(0, 0), (50, 50)]), "Measurement"),
    )
    labels = opened(tmp_path, {"a.xml": content})
    assert (labels.shapes.lines, labels.left_out) == ({"cell": 3}, {"ASAP's measurements": 1})
    entry = opened(tmp_path, {}, widens_lines=True).entry("a.jpg").widened((4, 4))
    boxes = [obj.box for obj in entry.resolve(SIZE).annotation.objects]
    assert boxes == [(16, 16, 24, 24), (56, 16, 64, 24), (96, 46, 104, 54)]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('X="90.0"', 'X="far"', "b.xml:4: `far` is not a finite number"),
        ("Polygon", "Blob", "b.xml:4: its `Type` is `Blob`"),
        ("</Annotations>", "", "this is not valid XML"),
    ],
)
def test_a_damaged_file_fails_only_its_slide(tmp_path, old, new, words):
    sound = asap(annotation("a", TUMOUR))
    labels = opened(tmp_path, {"a.xml": sound, "b.xml": sound.replace(old, new)}, images=["a.jpg", "b.jpg"])
    assert len(objects_of(labels)) == 1
    with pytest.raises(InputError, match=words):
        objects_of(labels, "b.jpg")


def test_imagescopes_xml_is_named(tmp_path):
    with pytest.raises(PipelineError, match="ImageScope"):
        opened(tmp_path, {"a.xml": '<Annotations MicronsPerPixel="0.25"><Annotation Id="1"/></Annotations>'})
