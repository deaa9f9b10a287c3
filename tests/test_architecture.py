"""The seams that docs/architecture.md describes: each toy is one file, and one line in a table."""

import ast
import re
from collections import Counter

import numpy as np
import pytest

import cropctl
from cropctl.dataset.formats import FORMATS
from cropctl.dataset.formats.writer import ShardWriter, chunks_of, copy_to_slot
from cropctl.errors import InputError
from cropctl.job.worker.open_source import OpenSource
from cropctl.sources.attachments import ATTACHMENTS, FileBeside
from cropctl.sources.providers import PROVIDERS
from cropctl.sources.providers.base import Provider
from cropctl.sources.source import file_source
from cropctl.steps import STEPS
from cropctl.steps.base import Step, only
from tests.support.jobs import ROOT, cli, load, noise, photos, records, report, save

MODULES = {
    path.relative_to(ROOT / "cropctl").as_posix(): ast.parse(path.read_text())
    for path in (ROOT / "cropctl").rglob("*.py")
}


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_step_on_the_page_works_with_masks_and_tiles(tmp_path, monkeypatch):
    page, names = (ROOT / "docs/architecture.md").read_text(), {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    monkeypatch.setitem(STEPS, "invert", names["Invert"])
    image, mask = save("in/a.png", noise(20, 30)), save("masks/a.png", noise(20, 30, 0))
    steps = [{"tile": {"size": 16}}, {"invert": {"white": 255}}, "untile"]
    cropctl.run({"input": {"images": "in", "masks": "masks"}, "steps": steps, "output": "out"})
    assert np.array_equal(load("out/images/a.png"), 255 - image)
    assert np.array_equal(load("out/masks/a.png"), mask)


class ListProvider(Provider):
    """The images that a file `list.txt` names."""

    def claims(self):
        return bool(self.root.folder.stat("list.txt"))

    def sources(self):
        for number, name in enumerate(self.root.folder.read("list.txt").decode().split()):
            yield file_source(f"n{number}", self.root.folder.stat(name))


def test_a_toy_kind_of_input(tmp_path, monkeypatch):
    monkeypatch.setattr("cropctl.sources.finding.PROVIDERS", [f"{__name__}:ListProvider", *PROVIDERS])
    images = photos(tmp_path / "in", 3)
    (tmp_path / "in/list.txt").write_text("02.png\n00.png\n")
    assert cropctl.run({"input": "in", "output": "out"}).samples == 2
    assert np.array_equal(load("out/images/n0.png"), images["02"])
    assert report("inspect", "in")["images"] == 2


class Ratings(FileBeside):
    """The number in `a.rating`, beside `a.png`."""

    kind = "rating"

    @classmethod
    def endings(cls, config):
        return (".rating", ".stars.txt")

    @classmethod
    def parse(cls, data):
        if not data.strip().isdigit():
            raise InputError("is not a whole number", "write one, such as 4")
        return {"rating": int(data)}


@pytest.mark.parametrize("name", ["00.rating", "00.png.stars.txt"])
@pytest.mark.parametrize("images", ["in", "in/*.png", "in/*.pn*", "in/00.png"])
def test_a_toy_attachment(tmp_path, images, name):
    photos(tmp_path / "in", 1)
    ATTACHMENTS.append(Ratings)
    try:
        for rating in (4, 10):
            (tmp_path / "in" / name).write_text(str(rating))
            assert cropctl.run({"input": images, "output": "out"}).ignored == {}
            assert records("out")[0]["rating"] == rating
        (tmp_path / "in" / name).write_text("good")
        with pytest.raises(cropctl.InputsFailed, match=f"in/{name} is not a whole number; write one"):
            cropctl.run({"input": images, "output": "other"})
    finally:
        ATTACHMENTS.remove(Ratings)


def test_a_plain_job_has_no_feature_and_no_attachment(tmp_path, monkeypatch):
    opened = []
    make_plan = OpenSource.make_plan
    monkeypatch.setattr(OpenSource, "make_plan", lambda self: opened.append(self) or make_plan(self))
    photos(tmp_path / "in", 1)
    cli("apply", "in", "-o", "out", "--step", "resize: {size: 8}", "--format=webdataset")
    assert {(len(source.features), len(source.job.attachments)) for source in opened} == {(0, 0)}


class BlobWriter(ShardWriter):
    """All the pictures of a shard, end to end."""

    def write(self, sample):
        name = f"{self._stem}.blob"
        file = self._file(name)
        return {
            r: copy_to_slot(chunks_of(p.payload), file.write, name, file.size)
            for r, p in sample.pictures.items()
        }


def test_a_toy_output_format(tmp_path, monkeypatch):
    monkeypatch.setitem(FORMATS, "blob", f"{__name__}:BlobWriter")
    images = photos(tmp_path / "in", 2)
    cli("tile", "in", "--size=16", "--format=blob", "-o", "tiles")
    assert (tmp_path / "tiles/shard-000000.blob").read_bytes().startswith(b"\x89PNG")
    cli("verify", "tiles")
    cli("untile", "tiles", "-o", "back")
    assert np.array_equal(load("back/images/01.png"), images["01"])


def test_an_unknown_operation_is_an_error(monkeypatch):
    class Odd(Step):
        tag = "odd"

        def lower(self, sample):
            return only("blur")

    monkeypatch.setitem(STEPS, "odd", Odd)
    with pytest.raises(TypeError, match="'blur' is not an operation"):
        cropctl.Pipeline(["odd"]).apply(noise(4, 4))


def test_no_two_classes_share_a_name():
    names = Counter(
        n.name for tree in MODULES.values() for n in ast.walk(tree) if isinstance(n, ast.ClassDef)
    )
    assert [name for name, count in names.items() if count > 1] == []


def test_nothing_asks_which_step_or_which_format_it_has():
    steps = "|".join(step.__name__ for step in STEPS.values())
    of_class, of_tag = rf"isinstance\(.*\b({steps})\b", rf"\.tag (==|!=|in) \(?'({'|'.join(STEPS)})'"
    asking = re.compile(rf"{of_class}|{of_tag}|output\.format (==|!=|in|not)")
    assert [name for name, tree in MODULES.items() if asking.search(ast.unparse(tree))] == []


def test_files_are_deleted_and_renamed_only_where_the_rule_of_ownership_is_kept():
    on_folders = r"\bfolder\.(remove|rename|publish)\b"
    on_disk = r"\b(os\.(remove|rename|replace|truncate)|shutil\.(move|rmtree)|unlink|rmdir|rm_file)\b"
    changing = re.compile(f"{on_folders}|{on_disk}")
    assert {name for name, tree in MODULES.items() if changing.search(ast.unparse(tree))} == {
        "dataset/output.py",
        # The stores' own ways to do it
        "storage/local.py",
        "storage/remote.py",
        # Scratch files and caches, in folders that they have made
        "dataset/formats/writer.py",
        "job/worker/spool.py",
        "kernels/compiling.py",
        # The one file that the user names, after `_check_target`
        "preflight/preview/__init__.py",
    }
