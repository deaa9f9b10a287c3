"""Globs on both sides, the dataset's own splits, and maps of masks, in a mock bucket on 127.0.0.1."""

import io

import numpy as np
import pytest

import cropctl
from tests.support.jobs import noise, report, save, tree
from tests.support.label_sets import put
from tests.support.photo_sets import encoded, pack, scenery

pytestmark = pytest.mark.usefixtures("no_waiting")


def test_globs_pair_the_files_and_folders_give_the_splits(s3, tmp_path):
    for folder in ("Train/Rural", "Val/Rural"):
        save(tmp_path / f"team/set/{folder}/images_png/0.png", noise(4, 4, seed=len(folder)))
        save(tmp_path / f"team/set/{folder}/masks_png/0.png", noise(4, 4, 0))
    top = f"{s3.bucket(tree(tmp_path))}/team/set"
    s3.allowed = ("team/set/",)  # the search for ImageSets looks above it too
    paths = f"{top}/{{Train,Val}}/*/images_png", "--masks", f"{top}/*/*/masks_png"
    result = report("tile", *paths, "--size=4", "--split=given", "-o", tmp_path / "out")
    assert (result["splits"], result["warnings"]) == ({"train": 1, "val": 1}, [])


def test_image_sets_are_found_beside_the_images(s3, tmp_path):
    for stem, split in [("a", "train"), ("b", "val")]:
        save(tmp_path / f"voc/JPEGImages/{stem}.png", noise(4, 4, seed=ord(stem)))
        put(tmp_path, {f"voc/ImageSets/Main/{split}.txt": stem})
    images = f"{s3.bucket(tree(tmp_path))}/voc/JPEGImages"
    result = report("tile", images, "--size=4", "--split=given", "-o", tmp_path / "out")
    assert result["splits"] == {"train": 1, "val": 1}


def test_a_rerun_follows_a_map_file_in_the_bucket(s3, tmp_path):
    save(tmp_path / "set/1_sat.png", noise(1, 2))
    save(tmp_path / "set/1_mask.png", np.uint8([[[0, 0, 255], [9, 9, 9]]]))
    top = s3.bucket(tree(tmp_path))
    masks = {"path": f"{top}/set", "name": "{stem}_mask", "map": f"{top}/map.csv"}
    source = {"images": f"{top}/set", "name": "{stem}_sat", "masks": masks}
    for class_id, redone in [(1, 1), (1, 0), (2, 1)]:
        s3.client.put_object(Bucket=top[5:], Key="map.csv", Body=b"color,id\n#0000ff,%d\nother,0" % class_id)
        made = cropctl.run({"input": source, "output": {"path": f"{top}/out", "format": "npy"}})
        mask = np.load(io.BytesIO(s3.files(f"{top}/out")["shard-000000.mask.npy"]))
        assert (made.shards_written, mask.ravel().tolist()) == (redone, [class_id, 0])


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz"])
def test_an_archive_with_its_table_is_read_in_a_bucket(s3, tmp_path, name):
    photos = {f"{n}.jpg": encoded(scenery(n // 2)) for n in range(4)}
    table = "file_name,text\n" + "".join(f"{photo},A view\n" for photo in photos)
    pack(tmp_path / name, {f"set/{photo}": data for photo, data in photos.items()} | {"t.csv": table})
    top = f"{s3.bucket(tree(tmp_path))}/{name}"
    flags = "--table", f"{top}/t.csv", "--encode=keep", "--duplicates=drop", "-o", tmp_path / "out"
    assert [report("apply", f"{top}/set", *flags)["up_to_date"] for _ in range(2)] == [False, True]
    kept = {"0.jpg": photos["0.jpg"], "2.jpg": photos["2.jpg"], "0.txt": b"A view", "2.txt": b"A view"}
    assert tree(tmp_path / "out/images") == kept
