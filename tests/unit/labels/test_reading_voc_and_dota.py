import pytest

from cropctl.errors import InputError
from tests.support.label_sets import SIZE, objects_of, opened, voc

DOTA = "imagesource:GoogleEarth\ngsd:0.25\n10 10 30 12 28 40 8 38 ship 1\n1 1 5 1 5 5 1 5 Ship 0\n"


def test_voc_counts_from_one_and_includes_both_ends(tmp_path):
    text = voc(
        ("b", 1, 1, 200, 100), ("a", 5, 7.5, 5, 9, "<difficult/>"), ("B", 9, 9, 9, 9), ("a", 9, 9, 3, 3)
    )
    labels = opened(tmp_path, {"a.xml": "\ufeff" + text.replace("\n", "\r\n")})
    annotation, counts = labels.entry("a.jpg").resolve(SIZE)
    assert labels.catalog.names == ("B", "a", "b")
    assert [obj.box for obj in annotation.objects] == [(0, 0, 200, 100), (4, 6.5, 5, 9), (2, 2, 9, 9)]
    assert counts == {"read": 4, "repaired": 1, "dropped: zero area": 1}


def test_voc_fields_are_kept_and_parts_are_counted(tmp_path):
    more = "<pose>Left</pose><difficult>1</difficult><tag>a</tag><tag>b</tag><part><name>hand</name></part>"
    text = voc(("a&lt;b", 1, 1, 9, 9, more), size=(0, 0), more="<owner><name>Ann</name></owner>")
    labels = opened(tmp_path, {"a.xml": text})
    annotation, counts = labels.entry("a.jpg").resolve(SIZE)
    (obj,) = annotation.objects
    assert (labels.catalog.names, annotation.extra) == (("a<b",), {"owner": {"name": "Ann"}})
    assert (obj.difficulty, obj.extra) == (1, {"pose": "Left", "tag": ["a", "b"]})
    assert counts == {"read": 1, "ignored: <part>": 1}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (voc(("a", 1, 1, 9, 9), ("a", 1, "", 9, 9)), ":4: this object's <bndbox> has no <ymin>"),
        (voc(("a", 1, "1,5", 9, 9)), ":3: `1,5` is not a number"),
        (voc(("", 1, 1, 9, 9)), ":3: this <object> has no <name>"),
        (voc(("R&D", 1, 1, 9, 9)), ":3: this is not valid XML"),
        (voc(size=("tall", 9)), ":2: <height> is `tall`"),
        (voc(size=(50, 60)), " are for 60x50"),
        ("<annotations/>", ":1: VOC starts with <annotation>"),
        (
            '<!DOCTYPE a [<!ENTITY x "cat">]>' + voc(("&x;", 1, 1, 9, 9)),
            ":1: .* not expand the XML entity `x`",
        ),
        ('<!DOCTYPE a SYSTEM "a.dtd">' + voc(("&x;", 1, 1, 9, 9)), ":3: .* not expand the XML entity `x`"),
        ('<?xml version="1.0" encoding="GBK"?>' + voc(), ":1: .*save the file as UTF-8"),
        ("<a>" * 99, ":1: this element nests deeper than the limit"),
    ],
)
def test_a_bad_voc_file_is_named_with_its_line(tmp_path, text, message):
    labels = opened(tmp_path, {"a.xml": text})
    with pytest.raises(InputError, match=f"a.xml{message}"):
        objects_of(labels)


@pytest.mark.parametrize(
    "text",
    [
        DOTA,
        "\ufeff" + DOTA.replace("\n", "\r\n\r\n"),
        DOTA.replace(" ", "\t"),
        DOTA.replace(" ", ","),
        DOTA.replace("Ship 0", "Ship").replace(":", ": "),
    ],
)
def test_every_spelling_of_dota_gives_the_same_objects(tmp_path, text):
    labels = opened(tmp_path, {"a.txt": text})
    (first, second), extra, *_ = labels.entry("a.jpg").resolve(SIZE)[0]
    assert (labels.catalog.names, extra) == (("Ship", "ship"), {"imagesource": "GoogleEarth", "gsd": "0.25"})
    assert (first.category, first.corners, first.difficulty) == (1, (10, 10, 30, 12, 28, 40, 8, 38), 1)
    assert (second.category, second.box, second.difficulty) == (0, (1, 1, 5, 5), 0)


@pytest.mark.parametrize("name", ["7", "tennis court", "a,b", "#1", "a:b"])
def test_a_dota_class_stays_text(tmp_path, name):
    assert opened(tmp_path, {"a.txt": f"1 1 5 1 5 5 1 5 {name} 0"}).catalog.names == (name,)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1 1 5 1 5 5 1 ship 0", "a DOTA row is eight coordinates"),
        ("1 1 5 1 5 5 1 5 5 ship 0", "a DOTA row is eight coordinates"),
        ("1 1 5 1 5 5 1 5", "a DOTA row is eight coordinates"),
        ("1 1 5 1 5 5 1 5 ship hard", "the difficulty is `hard`"),
        ("1 1 5 x 5 5 1 5 ship 0", "`x` is not a finite number"),
    ],
)
def test_a_bad_dota_row_is_named_with_its_line(tmp_path, row, message):
    with pytest.raises(InputError, match=f"a.txt:5: {message}"):
        objects_of(opened(tmp_path, {"a.txt": DOTA + row}))
