import io
import json
import multiprocessing
import pickle
import tarfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import tifffile
from PIL import Image

import cropctl
from tests.support.jobs import ROOT, SAMPLE_DATA, cli, load, noise, photos, records, save
from tests.support.maps_and_slides import write_map

FORMATS = "files", "webdataset", "npy", "parquet", "tfrecord"


def decoded(data):
    return np.asarray(Image.open(io.BytesIO(data)))


def tfrecord_pictures(data):
    """Each PNG in the file, found by its signature and its end."""
    return [decoded(b"\x89PNG" + part) for part in data.split(b"\x89PNG")[1:]]


def read_by_others(format, folder):
    """Each sample's image and mask, in the order of the shards."""
    pictures = []
    if format == "files":
        for image in sorted(folder.glob("images/*")):
            pictures += load(image), load(folder / "masks" / image.name)
    for path in sorted(folder.glob("shard-??????.*")):
        if path.suffix == ".tar":
            with tarfile.open(path) as tar:
                pictures += (decoded(tar.extractfile(m).read()) for m in tar if m.name.endswith(".png"))
        elif path.suffix == ".parquet":
            rows = pq.read_table(path).to_pylist()
            pictures += (decoded(row[role]["bytes"]) for row in rows for role in ("image", "mask"))
        elif path.suffix == ".tfrecord":
            pictures += tfrecord_pictures(path.read_bytes())
        elif path.suffixes == [".npy"]:
            for image, mask in zip(np.load(path), np.load(path.with_suffix(".mask.npy")), strict=True):
                pictures += image, mask[..., 0]
    return list(zip(pictures[::2], pictures[1::2], strict=True))


@pytest.mark.parametrize("format", FORMATS)
def test_it_equals_an_independent_reader(format):
    for key in photos(Path("in"), 3, (20, 40)):
        (mask := Image.fromarray(noise(20, 40, 0, seed=int(key)) % 3)).putpalette([9, 8, 7] * 3)
        save(f"masks/{key}.png", mask)
    cli("tile", "in", "-o", "out", "--masks", "masks", "--size", 20, "--format", format, "--shard-size", 4)
    dataset, expected = cropctl.Dataset("out"), read_by_others(format, Path("out"))
    assert len(dataset) == len(expected) == 6
    for samples in list(dataset), [dataset[np.int64(n)] for n in range(-6, 0)]:
        for sample, (image, mask) in zip(samples, expected, strict=True):
            np.testing.assert_array_equal(sample.image, image, strict=True)
            np.testing.assert_array_equal(sample.mask, mask, strict=True)
            assert sample.image.flags.carray and sample.mask.flags.carray
    sample = dataset[3]
    assert (sample.key, sample.meta["source"]) == ("01_y00000_x00020", "01.png")
    assert sample.meta["source_box"] == (20, 0, 40, 20)
    assert (sample.pair, sample.boxes, sample.box_ids, sample.class_id, sample.caption) == (None,) * 5


@pytest.mark.parametrize(
    ("channels", "dtype", "options"),
    [
        (3, np.uint16, ["--format", "parquet", "--encode", "png"]),
        (7, np.uint16, ["--format", "files"]),
        (7, np.float32, ["--format", "tfrecord"]),
        (1, np.int16, ["--format", "webdataset"]),
        (5, np.uint16, ["--format", "npy", "--set", "output.layout=chw"]),
    ],
)
def test_deep_pixels_are_exact(channels, dtype, options):
    pixels = save("in/a.npy", noise(20, 30, channels, dtype))
    cli("apply", "in", "-o", "out", *options)
    np.testing.assert_array_equal(cropctl.Dataset("out/manifest.json")[0].image, pixels, strict=True)


def test_classes_boxes_and_splits():
    labels = SAMPLE_DATA / "instances.json"
    options = "--classes", "folders", "--labels", labels, "--split", "train=0.7,val=0.3", "--encode", "keep"
    cli("apply", SAMPLE_DATA / "images", "-o", "out", "--format", "webdataset", *options)
    train, val, both = (cropctl.Dataset("out", split=split) for split in ("train", "val", None))
    assert (len(train) + len(val), len(both), {s.meta["split"] for s in val}) == (12, 12, {"val"})
    coco, sample = json.loads(labels.read_text()), val[0]
    (image_id,) = (own["id"] for own in coco["images"] if own["file_name"] == sample.meta["source"])
    own = [a for a in coco["annotations"] if a["image_id"] == image_id]
    np.testing.assert_allclose(
        sample.boxes, [[x, y, x + w, y + h] for x, y, w, h in (a["bbox"] for a in own)], 1e-6
    )
    names = {category["id"]: category["name"] for category in coco["categories"]}
    assert [val.box_classes[n] for n in sample.box_ids] == [names[a["category_id"]] for a in own]
    assert val.classes[sample.class_id] == sample.key.split("/")[0]
    np.testing.assert_array_equal(sample.image, load(SAMPLE_DATA / "images" / sample.meta["source"]))
    with pytest.raises(cropctl.ParameterError, match="did you mean `val`"):
        cropctl.Dataset("out", split="valid")


def test_captions_and_columns_beside_dropped_samples():
    save("in/a.png", noise(4, 4))
    save("in/b.png", noise(9, 9))
    Path("t.csv").write_text("file_name,text,age,slots,source\na.png,small,1,x,web\nb.png,large,2,y,web\n")
    cli("apply", "in", "-o", "out", "--table", "t.csv", "--step", "filter: {min_size: 5}")
    (sample,) = cropctl.Dataset("out")
    assert (sample.caption, sample.meta["age"], sample.meta["source"]) == ("large", "2", "b.png")
    assert sample.meta["columns"]["source"] == "web"


def test_maps_and_stacks():
    stack = noise(5, 20, 30, np.uint16)
    write_map("in/a.tif", noise(20, 30))
    tifffile.imwrite("in/b.tif", stack, photometric="minisblack")
    cli("tile", "in", "-o", "tiles", "--size", 16, "--pages", "samples")
    cli("untile", "tiles", "-o", "out")
    np.testing.assert_array_equal(cropctl.Dataset("out")[1].image, np.moveaxis(stack, 0, 2))


def test_outputs_of_every_format_version():
    manifests = list((ROOT / "tests/stored").glob("*/*/manifest.json"))
    assert manifests
    for path in manifests:
        found = [(sample.key, list(sample.image.shape)) for sample in cropctl.Dataset(path)]
        assert found == [(line["key"], line["slots"]["image"]["shape"]) for line in records(path.parent)]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("method", [pytest.param("fork", marks=pytest.mark.posix("it forks")), "spawn"])
def test_in_other_processes(method):
    given = photos(Path("in"), 6)
    cli("apply", "in", "-o", "out", "--format", "parquet")
    dataset = cropctl.Dataset("out")
    assert pickle.loads(pickle.dumps(dataset))[0].key == dataset[0].key
    with ProcessPoolExecutor(2, multiprocessing.get_context(method)) as pool:
        np.testing.assert_array_equal(
            [s.image for s in pool.map(dataset.__getitem__, range(6))], [*given.values()]
        )


@pytest.mark.slow
@pytest.mark.parametrize("method", [pytest.param("fork", marks=pytest.mark.posix("it forks")), "spawn"])
def test_in_a_real_data_loader(method):
    torch = pytest.importorskip("torch", reason="it is too large to be a test dependency")
    given = photos(Path("in"), 6)
    cli("apply", "in", "-o", "out", "--format", "webdataset")
    options = {"num_workers": 2, "collate_fn": list, "multiprocessing_context": method}
    loader = torch.utils.data.DataLoader(cropctl.Dataset("out"), 2, **options)
    np.testing.assert_array_equal([s.image for batch in loader for s in batch], [*given.values()])


@pytest.mark.slow
@pytest.mark.parametrize("format", FORMATS)
def test_in_a_bucket(format, s3):
    given, url = photos(Path("in"), 5), s3.bucket() + "/out"
    cli("apply", "in", "-o", url, "--format", format, "--shard-size", 2)
    dataset = pickle.loads(pickle.dumps(cropctl.Dataset(url)))
    np.testing.assert_array_equal([sample.image for sample in dataset], [*given.values()])
    np.testing.assert_array_equal([s.image for s in dataset.__getitems__([4, 1])], [given["04"], given["01"]])


def test_faults_are_named():
    photos(Path("in"), 2)
    with pytest.raises(cropctl.ParameterError, match=r"has no manifest\.json"):
        cropctl.Dataset("in")
    cli("apply", "in", "-o", "out", "--format", "webdataset")
    dataset, shard = cropctl.Dataset("out"), Path("out/shard-000000.tar")
    with pytest.raises(IndexError):
        dataset[2]
    shard.write_bytes(shard.read_bytes().replace(b"IDAT", b"idat", 1))
    with pytest.raises(cropctl.OutputError, match=r"the image of 00: out/shard-000000.tar .*verify --repair"):
        dataset[0]
    Path("in/00.png").unlink()
    cli("apply", "in", "-o", "out", "--format", "webdataset", "--overwrite")
    with pytest.raises(cropctl.OutputError, match="has changed since it was opened"):
        dataset[1]
