import pytest

from cropctl.errors import PipelineError
from cropctl.labels import read_box_csv

CLEAN = "image,y0,x0,y1,x1,class\na.jpg,0.1,0.2,0.5,1.1,no\nb.jpg,1,0,0,1,\na.jpg,0,0,1,1,café\n"
BOXES = {"a.jpg": [((0.1, 0.2, 0.5, 1.1), "no"), ((0, 0, 1, 1), "café")], "b.jpg": [((1, 0, 0, 1), None)]}
HEADER = "image,y0,x0,y1,x1\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\n" + CLEAN.replace("\n", "\n\n,,,,,\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",\n"),
        "sep=;\n" + CLEAN.replace(",", ";").replace("0.", "0,").replace("1.", "1,"),
        "Boxes of May\n\n" + CLEAN.replace("image,y0", '"Image","Y0"'),
        "class,x0,y0,note,x1,y1,image\nno,.2,.1,?,1.1,.5,a.jpg\n,0,1,,1,0,b.jpg\ncafé,0,0,,1,1,a.jpg",
    ],
)
def test_every_spelling_gives_the_same_boxes(text):
    assert read_box_csv(text.encode(), "boxes.csv") == BOXES


def test_the_class_is_optional():
    assert read_box_csv(f"{HEADER}a,0,0,1,1".encode(), "boxes.csv") == {"a": [((0, 0, 1, 1), None)]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", ":1: the header has no column image, y0"),
        ("\nimage,y0,x0,h,w\n", ":2: the header has no column y1, x1"),
        ("image,y0,x0,y1,x1,x0\n", ":1: the column `x0` comes twice"),
        (HEADER, " has a header but no box"),
        (HEADER + "\na,0,0,1\n", ":3: the header has 5 columns and this row has 4"),
        (HEADER + "a,0,1,0,2,0,5,0,6\n", ":2: the header has 5 columns and this row has 9"),
        (HEADER + "a,0,,1,1\n", ":2: `x0` is empty"),
        (HEADER + "a,0,nan,1,1\n", ":2: `nan` is not a finite number"),
        (HEADER + "a,0,0,120,80\n", ":2: `y1` is `120`, which looks like pixels"),
        (HEADER + '"a,0,0,1,1\nb,0,0,1,1\n', ":2: .* check the quotes"),
        (HEADER + "café,0,0,1,1\n", ":2: this is not UTF-8"),
    ],
)
def test_a_fault_is_named_with_its_line(text, message):
    with pytest.raises(PipelineError, match=f"^boxes.csv{message}"):
        read_box_csv(text.encode("cp1252"), "boxes.csv")
