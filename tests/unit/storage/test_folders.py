"""What every kind of folder promises."""

import io
import pickle
import random
import uuid

import pytest

from cropctl.storage import open_folder
from tests.support.jobs import ON_WINDOWS

pytestmark = pytest.mark.usefixtures("no_waiting")

NAMES = [
    "a.png",
    "b/c d+e%20.png",
    "b/[1].png" if ON_WINDOWS else "b/[1]*?.png",
    "b/1x.png",
    "b/deep/näme.png",
    "bb/f.png",
]


@pytest.fixture(params=["local", "s3", "memory"])
def location(request, tmp_path):
    if request.param == "s3":
        return request.getfixturevalue("s3").bucket({"top-beside/x.png": b"x"}) + "/top"
    return str(tmp_path / "top") if request.param == "local" else f"memory://{uuid.uuid4().hex}/top"


@pytest.fixture
def publish(location, tmp_path):
    def publish(files):
        paths = {name: tmp_path / uuid.uuid4().hex for name in files}
        for name, path in paths.items():
            path.write_bytes(files[name])
        folder = open_folder(location)
        folder.publish(paths)
        assert not any(path.exists() for path in paths.values())
        return folder

    return publish


def names_in(folder, under=""):
    return sorted(entry.name for entry in folder.walk(under))


def test_published_files_are_listed_and_read(publish, location):
    folder = pickle.loads(pickle.dumps(publish({name: name.encode() for name in NAMES})))
    assert names_in(folder) == sorted(NAMES)
    assert names_in(folder, "b") == sorted(NAMES[1:5])
    assert names_in(folder, "none") == names_in(folder, "a.png") == []
    assert names_in(open_folder(location, f"{location}/b")) == ["a.png", "bb/f.png"]
    for entry in folder.walk():
        assert folder.read(entry.name) == entry.name.encode()
        assert folder.stat(entry.name) == entry
        assert entry.size == len(entry.name.encode())
    assert folder.stat("b") is folder.stat("none") is folder.stat("") is None
    assert folder.existing(["none", *NAMES]) == NAMES


def test_a_replaced_file_has_another_version(publish):
    before = publish({"a": b"1"}).stat("a")
    assert publish({"a": b"22"}).stat("a")[1:] != before[1:]


def test_ranges_stop_at_the_end(publish):
    folder = publish({"a": b"0123456789", "empty": b""})
    ranges = {(2, 3): b"234", (8, 5): b"89", (10, 1): b"", (99, 1): b"", (3, 0): b"", (9, 1 << 50): b"9"}
    assert {place: folder.read_range("a", *place) for place in ranges} == ranges
    with folder.open("empty") as file:
        assert file.read() == b""


def test_an_open_file_behaves_as_one_in_memory(publish):
    rng = random.Random(0)
    data = rng.randbytes(400_000)
    expected = io.BytesIO(data)
    with publish({"a": data}).open("a") as file:
        assert file.readline() == expected.readline()
        for _ in range(12):
            place = rng.choice(
                [(rng.randrange(420_000), 0), (rng.randrange(9000), 1), (-rng.randrange(999), 2)]
            )
            size = rng.choice([1, 5000, 150_000, -1])
            assert (file.seek(*place), file.read(size)) == (expected.seek(*place), expected.read(size))


def test_rename_and_remove_take_names_literally(publish):
    folder = publish(dict.fromkeys(NAMES, b"x"))
    folder.rename("a.png", "z.png")
    folder.remove(["b/[1].png" if ON_WINDOWS else "b/[1]*?.png", "never-there"])
    assert names_in(folder) == sorted(
        {*NAMES, "z.png"} - {"a.png", "b/[1].png" if ON_WINDOWS else "b/[1]*?.png"}
    )


def test_a_missing_file_is_not_found(publish):
    folder = publish({"a": b"x"})
    for use in (folder.read, folder.open, lambda name: folder.rename(name, "b")):
        with pytest.raises(FileNotFoundError):
            use("none")


@pytest.mark.parametrize("name", ["../outside", "a/../../outside", "/outside", "a\0"])
def test_no_name_leaves_the_folder(location, tmp_path, name):
    folder, source = open_folder(location), tmp_path / "source"
    source.write_bytes(b"x")
    name = tmp_path.as_posix().removeprefix(tmp_path.drive) + name if name.startswith("/") else name
    uses = [
        folder.read,
        folder.open,
        folder.stat,
        lambda n: folder.remove([n]),
        lambda n: folder.rename("a", n),
    ]
    for use in [*uses, lambda n: folder.publish({"fine": source, n: source})]:
        with pytest.raises(OSError, match="not inside"):
            use(name)
    assert [path.name for path in tmp_path.iterdir()] == ["source"]
    assert names_in(folder) == []
