import json
import os
import pickle
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile

import cropctl
from tests.support.jobs import cli, load, noise, photos, process, records, report, save, tree
from tests.support.maps_and_slides import write_map

TILE = {"tile": {"size": 16, "overlap": 4}}
INVERT = "def f(batch):\n    return 255 - batch\n"


class Recorder:
    """A function that inverts, and notes each batch. It cannot be copied, as many models cannot."""

    def __init__(self):
        self.shapes, self._lock = [], threading.Lock()

    def __call__(self, batch):
        assert self._lock.acquire(blocking=False), "two calls at once"
        time.sleep(0.001)
        self.shapes.append(batch.shape)
        self._lock.release()
        return 255 - batch

    @property
    def sizes(self):
        return sorted((shape[0] for shape in self.shapes), reverse=True)


def run(*steps, given="in", **output):
    return cropctl.run({"input": given, "steps": list(steps), "output": {"path": "out", **output}}, workers=3)


def pipeline(code, *steps, output=None, **settings):
    """Writes a project into a folder of its own, with its call in the place of the step `call`."""
    Path("project").mkdir(exist_ok=True)
    Path("project/model.py").write_text(code)
    call = {"call": {"function": "model.py:f", **settings}}
    listed = [call if step == "call" else step for step in steps or ["call"]]
    text = json.dumps({"input": "../in", "steps": listed, "output": {"path": "../out", **(output or {})}})
    Path("project/p.yaml").write_text(text)
    return "project/p.yaml"


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("batch", [1, 3, 8])
def test_each_tile_is_called_once_in_full_batches(batch, streamed, monkeypatch):
    if streamed:
        monkeypatch.setattr("cropctl.plan.render.KEPT_BYTES", 0)
        monkeypatch.setattr("cropctl.job.worker.encoding.STREAMED_BYTES", 0)
    pixels, model = save("in/a.npy", noise(1204, 40)), Recorder()
    run(TILE, {"call": {"function": model, "batch": batch}}, "untile", encode="npy")
    np.testing.assert_array_equal(load("out/images/a.npy"), 255 - pixels)
    assert model.sizes == [batch] * (300 // batch) + [300 % batch] * bool(300 % batch)


@pytest.mark.parametrize(
    ("before", "after", "calls"),
    [
        ([TILE], [], 9),
        ([TILE], [{"filter": {"min_sharpness": 1}}], 9),
        ([TILE], ["untile", {"convert": {"stretch": [2, 98]}}], 9),
        ([TILE], [{"resize": {"size": 8}}, "untile", {"rotate": {"degrees": 90}}, {"tile": {"size": 9}}], 9),
        ([{"resize": {"scale": 0.7}}, TILE], [{"untile": {"source_frame": True}}], 4),
        ([TILE, {"tile": {"size": 8}}], ["untile", "untile"], 36),
        ([{"space_to_batch": {"block": 2}}], ["batch_to_space"], 4),
        ([], [{"resize": {"size": 50}}, TILE], 1),
    ],
)
def test_among_other_steps_it_is_as_convert(before, after, calls):
    save("in/a.png", noise(40, 40))
    run(*before, {"convert": {"scale": -1, "mean": -255, "dtype": "uint8"}}, *after, path="expected")
    run(*before, {"call": {"function": (model := Recorder()), "batch": 4}}, *after)
    assert tree("out/images") == tree("expected/images")
    assert (sum(model.sizes), max(model.sizes)) == (calls, min(calls, 4))


def test_images_share_a_batch_if_their_shapes_do():
    given, model = photos(Path("in"), 9), Recorder()
    save("in/odd.png", noise(5, 5))
    run({"call": {"function": model, "batch": 4}})
    assert model.sizes == [4, 4, 1, 1]
    np.testing.assert_array_equal(load("out/images/05.png"), 255 - given["05"])


def test_a_bad_image_fails_alone_in_its_batch():
    photos(Path("in"), 4)
    Path("in/02.png").write_bytes(Path("in/02.png").read_bytes()[:-200])
    with pytest.raises(cropctl.InputsFailed, match="1 of 4"):
        run({"call": {"function": Recorder(), "batch": 4}})
    assert sorted(tree("out/images")) == ["00.png", "01.png", "03.png"]


def test_dropped_tiles_are_not_called_and_stored_ones_are_joined():
    pixels = noise(32, 64) // 2 + 1
    pixels[:, :32] = 0
    write_map("in/a.tif", pixels, nodata=0)
    cut = {"tile": {"size": 16}}, {"filter": {"min_valid": 0.5}}
    run(*cut, {"call": {"function": (model := Recorder()), "batch": 4}}, path="called")
    assert model.sizes == [4]
    run(*cut, path="tiles")
    run({"call": {"function": model, "batch": 4}}, "untile", given="tiles")
    assert model.sizes == [4, 4]
    np.testing.assert_array_equal(tifffile.imread("out/images/a.tif")[:, 32:], 255 - pixels[:, 32:])


def test_two_calls_each_have_their_batch():
    pixels, first, second = save("in/a.png", noise(32, 64)), Recorder(), Recorder()
    calls = ({"call": {"function": f, "batch": n}} for f, n in ((first, 8), (second, 2)))
    run({"tile": {"size": 16}}, *calls, "untile")
    assert (first.sizes, second.sizes) == ([8], [2] * 4)
    np.testing.assert_array_equal(load("out/images/a.png"), pixels)


@pytest.mark.parametrize("max_pixels", [1000, 10**9])
def test_places_and_nodata_pass_by(max_pixels):
    pixels = noise(40, 40) | 1
    pixels[:9] = 0
    write_map("in/a.tif", pixels, nodata=0)
    mask = save("masks/a.png", noise(40, 40, 0) % 3)
    call = {"call": {"function": np.float32, "dtype": "float32"}}
    given = {"images": "in", "max_pixels": max_pixels} | ({"masks": "masks"} if max_pixels > 1000 else {})
    run(TILE, call, {"untile": {"argmax": True}}, given=given)
    with rasterio.open("out/images/a.tif") as result, rasterio.open("in/a.tif") as source:
        assert (result.crs, result.transform, result.nodata) == (source.crs, source.transform, None)
        np.testing.assert_array_equal(result.read(1), pixels.argmax(axis=2))
        np.testing.assert_array_equal(result.dataset_mask(), source.dataset_mask())
    if "masks" in given:
        np.testing.assert_array_equal(load("out/masks/a.png"), mask)


def test_labels_and_pairs_pass_by():
    save("in/a.png", noise(20, 20))
    Path("labels").mkdir()
    Path("labels/a.txt").write_text("0 0.5 0.5 0.5 0.5\n")
    run(
        {"make_pair": {"scale": 2}},
        {"call": {"function": np.invert}},
        given={"images": "in", "labels": "labels"},
    )
    np.testing.assert_array_equal(load("out/pairs/a.png"), load("in/a.png"))
    assert records("out")[0]["objects"][0]["box"] == [2.5, 2.5, 7.5, 7.5]


def test_a_function_may_change_its_input_and_use_its_buffer_again():
    pixels, buffer = noise(40, 40), np.empty((2, 16, 16, 3), np.uint8)

    def model(batch):
        buffer[: len(batch)] = batch
        batch[...] = 0
        return buffer if len(batch) == 2 else buffer[:1]

    given = pixels.copy()
    (sample,) = cropctl.Pipeline([TILE, {"call": {"function": model, "batch": 2}}, "untile"])(given)
    np.testing.assert_array_equal([sample.image, given], [pixels, pixels])


def test_class_ids_are_not_averaged():
    def model(batch):
        return np.broadcast_to(batch[:, :1, :1, 0] % 2 * 10, batch.shape[:3])

    steps = [TILE, {"call": {"function": model, "channels": 1}}, "untile"]
    assert np.unique(cropctl.Pipeline(steps).apply(noise(60, 60))).tolist() == [0, 10]


def test_concurrency_lets_calls_overlap():
    photos(Path("in"), 2)
    both = threading.Barrier(2, timeout=20)
    made = run({"call": {"function": lambda batch: batch + np.uint8(both.wait() > 1), "concurrency": 2}})
    assert made.samples == 2


@pytest.mark.slow
def test_the_file_is_imported_once_and_not_forked():
    photos(Path("in"), 3)
    code = "import os\nlog = open('log', 'a', buffering=1)\nprint('import', os.getpid(), file=log)\n"
    code += "def f(batch):\n    print('call', os.getpid(), file=log)\n    return batch\n"
    path = pipeline(
        code, {"tile": {"size": 1}}, "call", batch=50, output={"shard_size": 300, "format": "npy"}
    )
    process("run", path, "--workers", 2)
    kinds, processes = zip(*map(str.split, Path("log").read_text().splitlines()), strict=True)
    assert (kinds.count("import"), kinds.count("call"), len(set(processes))) == (1, 36, 1)


@pytest.mark.slow
def test_only_the_given_pipeline_runs_code():
    save("in/a.png", noise(40, 40))
    path = pipeline("open('ran', 'w').close()\n" + INVERT, TILE, "call")
    assert report("plan", path)["samples"] == 9
    assert not os.path.exists("ran")
    process("run", path)
    os.remove("ran")
    for command in ("run", path), ("plan", path), ("untile", "out", "-o", "b"), ("verify", "out"):
        cli(*command)
    cli("inspect", "out", "--deep")
    assert len(list(cropctl.Dataset("out"))) == 9
    assert not os.path.exists("ran")
    cli("preview", path, "-o", "sheet.png")
    assert os.path.exists("ran")


@pytest.mark.slow
@pytest.mark.parametrize("edited", ["model.py", "helper_of_model.py", "weights/w.txt"])
def test_an_edit_redoes_the_output(edited):
    save("in/a.png", np.zeros((4, 4), np.uint8))
    code = "import os, helper_of_model\nw = int(open(os.path.dirname(__file__) + '/weights/w.txt').read())\n"
    code += "def f(batch):\n    return batch + 1 + helper_of_model.N + w\n"
    path = pipeline(code, depends_on=["helper_of_model.py", "weights"])
    Path("project/weights").mkdir()
    Path("project/weights/w.txt").write_text("1")
    Path("project/helper_of_model.py").write_text("N = 1")
    process("run", path)
    assert report("run", path)["up_to_date"]
    (file := Path("project", edited)).write_text(file.read_text().replace("1", "11"))
    process("run", path)
    assert load("out/images/a.png").max() == 13


def test_an_edit_is_seen_within_one_process():
    save("in/a.png", np.zeros((4, 4), np.uint8))
    for value in 1, 2:
        cli("run", pipeline(f"def f(batch):\n    return batch + {value}\n"))
        assert load("out/images/a.png").max() == value


def test_a_callable_is_never_taken_for_unchanged():
    save("in/a.png", np.zeros((4, 4), np.uint8))
    for value in 1, 2:
        run({"call": {"function": lambda batch, value=value: batch + value}})
        assert load("out/images/a.png").max() == value


def test_a_file_that_does_not_import_costs_no_output():
    save("in/a.png", noise(4, 4))
    cli("run", pipeline(INVERT))
    before = tree("out")
    assert "SyntaxError" in cli("run", pipeline("def f(:"), status=1).stderr
    assert "did you mean `ff`" in cli("run", pipeline("def ff(batch): ..."), status=2).stderr
    assert tree("out") == before


@pytest.mark.parametrize(
    "fault", ["ValueError('no')", "OSError(5, 'no')", "cropctl.InputError('no')", "SystemExit(0)"]
)
def test_its_exception_shows_its_traceback_and_is_not_skipped(fault):
    photos(Path("in"), 1)
    path = pipeline(f"import cropctl\ndef f(batch):\n    raise {fault}\n", TILE, "call")
    *trace, last = cli("run", path, "--on-error", "skip", status=1).stderr.splitlines()
    assert 'model.py", line 3, in f' in trace[1]
    assert last.startswith("error: model.py:f failed on 00_y0000")
    assert not os.path.exists("out/manifest.json")


@pytest.mark.parametrize(
    ("result", "words"),
    [
        (
            "batch[..., :2]",
            "returned uint8 (1, 8, 9, 2) for a, but must return uint8 (1, 8, 9, 3); set `channels: 2`",
        ),
        ("batch[..., 0] / 2", "set `channels: 1` and `dtype: float64`"),
        ("batch.transpose(0, 3, 1, 2)", "looks channels-first"),
        ("batch[:, ::2]", "the same height and width"),
        ("batch > 1", "astype"),
        ("None", "returned None for a"),
    ],
)
def test_a_wrong_result_shows_the_way_out(result, words):
    save("in/a.png", noise(8, 9))
    path = pipeline(f"def f(batch):\n    return {result}\n")
    assert words in cli("run", path, "--on-error", "skip", status=2).stderr


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"function": "model.py"}, "such as model.py:predict"),
        ({"function": "https://example.com/m.py:f"}, "not fetched"),
        ({"function": "other.py:f"}, "other.py does not exist"),
        ({"depends_on": "w.onnx"}, "w.onnx does not exist"),
    ],
)
def test_wrong_paths_are_told_by_plan(settings, words):
    save("in/a.png", noise(4, 4))
    assert words in cli("plan", pipeline(INVERT, **settings), status=2).stderr


def test_a_pipeline_with_a_function_is_pickled():
    pipeline = pickle.loads(pickle.dumps(cropctl.Pipeline([{"call": {"function": np.invert}}])))
    assert pipeline.apply(np.zeros((1, 1), np.uint8))[0].tolist() == [[255]]


@pytest.mark.slow
def test_on_a_cluster():
    from distributed import LocalCluster

    pixels = save("in/a.png", noise(40, 40))
    path = pipeline(INVERT, TILE, "call", "untile", batch=4)
    with LocalCluster(
        n_workers=1, processes=False, host="127.0.0.1", protocol="tcp", dashboard_address=None
    ) as c:
        cli("run", path, "--scheduler", c.scheduler_address)
        np.testing.assert_array_equal(load("out/images/a.png"), 255 - pixels)
        pipeline("def f(batch):\n    return 1 / 0\n", TILE, "call", "untile", batch=4)
        assert "line 2, in f" in cli("run", path, "--scheduler", c.scheduler_address, status=1).stderr


@pytest.mark.slow
@pytest.mark.parametrize("argmax", [False, True])
def test_a_real_network_gives_what_files_of_predictions_do(argmax):
    import onnxruntime
    from onnx import numpy_helper, parser

    model = parser.parse_model("""<ir_version: 8, opset_import: ["" : 17]>
        net (float[N, 3, H, W] x) => (float[N, 5, H, W] y) {
            a = Conv<pads = [2, 2, 2, 2]>(x, first)
            b = Relu(a)
            y = Conv<pads = [1, 1, 1, 1]>(b, second)
        }""")
    for name, shape in {"first": (8, 3, 5, 5), "second": (5, 8, 3, 3)}.items():
        weights = np.float32(np.random.default_rng(0).normal(size=shape))
        model.graph.initializer.append(numpy_helper.from_array(weights, name))
    session = onnxruntime.InferenceSession(model.SerializeToString())

    def predict(batch):
        return session.run(None, {"x": np.float32(batch.transpose(0, 3, 1, 2)) / 255})[0].transpose(
            0, 2, 3, 1
        )

    save("in/a.png", noise(150, 170))
    tile, join = {"tile": {"size": 64, "overlap": 16, "edge": "pad"}}, {"argmax": argmax}
    call = {"function": predict, "channels": 5, "dtype": "float32", "batch": 4}
    run(tile, {"call": call}, {"untile": join}, encode="npy")
    run(tile, path="tiles")
    for path in Path("tiles/images").iterdir():
        save(f"predicted/{path.stem}.npy", predict(load(path)[None])[0])
    run({"untile": {"predictions": "predicted", **join}}, given="tiles", path="expected", encode="npy")
    np.testing.assert_array_equal(load("out/images/a.npy"), load("expected/predictions/a.npy"), strict=True)
