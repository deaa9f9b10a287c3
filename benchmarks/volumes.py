"""Takes a generated CT scan to patches and logits back, beside MONAI; and volumes of 8 GB there and back."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

import nibabel
import numpy as np
import tifffile

import cropctl
from benchmarks.commands import CROPCTL, Cost, cost_of, median_costs
from benchmarks.timing import duration, megabytes, print_table, verdict

PEER = [sys.executable, "-m", "benchmarks.peers.monai_patches"]
CLASSES = 14
DISTINCT_LOGITS = 61  # the other files are links to these, so that all stay in the page cache
LEAST_RATIO = 1.5
MOST_MEMORY = 1.5e9
HUGE_SIDE = 2000


def save_scan(path: Path, depth: int, side: int) -> None:
    """A round body in air, with a scanner's noise."""
    y, x = np.indices((side, side)) - side / 2
    body = np.where(np.hypot(y, x) < 0.4 * side, 40, -1000).astype(np.int16)
    voxels = body + np.random.default_rng(0).integers(-20, 21, (depth, side, side), np.int16)
    nibabel.save(nibabel.Nifti1Image(voxels.T, np.diag([0.8, 0.8, 1.5, 1])), path)


def save_logits(patches: Path, folder: Path) -> None:
    """Channels first and in float32, as PyTorch gives them. They are even in blocks of 8 x 8 x 8."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    rng = np.random.default_rng(1)
    paths = [folder / path.name for path in sorted(patches.iterdir())]
    for number, path in enumerate(paths):
        if number < DISTINCT_LOGITS:
            coarse = rng.standard_normal((CLASSES, 4, 12, 12), np.float32)
            np.save(path, coarse.repeat(8, 1).repeat(8, 2).repeat(8, 3))
        else:
            path.hardlink_to(paths[number % DISTINCT_LOGITS])


def beside_monai(folder: Path, depth: int, side: int, rounds: int) -> dict[str, dict[str, Cost]]:
    scan = folder / "ct.nii.gz"
    patches, peer_patches, logits, ours, theirs = (folder / name for name in "abcde")
    save_scan(scan, depth, side)
    tile = [*CROPCTL, "tile", scan, "-o", patches, "--size=96x96x32", "--overlap=25%", "--quiet"]
    tiling = median_costs(
        {"cropctl": (tile, patches), "MONAI": ([*PEER, "tile", scan, peer_patches], peer_patches)}, rounds
    )
    for path in peer_patches.iterdir():
        assert np.array_equal(np.load(path), np.load(patches / "images" / path.name)), path

    save_logits(patches / "images", logits)
    flags = ["--predictions", logits, "--blend=gaussian", "--argmax", "--quiet"]
    untile = [*CROPCTL, "untile", patches, "-o", ours, *flags]
    untiling = median_costs(
        {"cropctl": (untile, ours), "MONAI": ([*PEER, "untile", scan, theirs, logits], theirs)}, rounds
    )
    our_map = nibabel.load(ours / "predictions" / scan.name)
    their_map = nibabel.load(theirs / scan.name)
    assert np.array_equal(our_map.affine, their_map.affine)
    assert np.not_equal(our_map.dataobj, their_map.dataobj).mean() < 1e-5  # rounding decides a near tie
    return {"Into patches": tiling, "From logits": untiling}


def largest_difference_from_monai(blend: str, mode: str) -> float:
    """Blends random scores, of about 1, with both."""
    import torch
    from monai.inferers import sliding_window_inference

    shape = (50, 70, 90)
    size = (16, 32, 32)
    _, grid = cropctl.tile(np.zeros(shape, np.float32), size, overlap="25%")
    scores = np.random.default_rng(2).standard_normal((len(grid), 3, *size), np.float32)
    ours = cropctl.untile(scores, grid, blend=blend, layout="NCHW")
    batches = iter(torch.tensor(scores[:, None]))
    theirs = sliding_window_inference(torch.zeros(1, 1, *shape), size, 1, lambda _: next(batches), 0.25, mode)
    return float(np.abs(ours - theirs[0].numpy()).max())


def huge_slice(z: int) -> np.ndarray:
    return np.random.default_rng(z).integers(0, 4096, (HUGE_SIDE, HUGE_SIDE), np.uint16)


def there_and_back(folder: Path, extension: str, depth: int) -> list[Cost]:
    folder.mkdir()
    source = folder / f"em{extension}"
    shape = (depth, HUGE_SIDE, HUGE_SIDE)
    if extension == ".npy":
        voxels = np.lib.format.open_memmap(source, "w+", np.uint16, shape)
    else:
        voxels = tifffile.memmap(source, shape=shape, dtype=np.uint16, bigtiff=True, metadata={"axes": "ZYX"})
    for z in range(depth):
        voxels[z] = huge_slice(z)
    del voxels

    flags = ["--size=256x256x64", "--overlap=8", "--set=input.layout=dhw", "--quiet"]
    costs = [cost_of([*CROPCTL, "tile", source, "-o", folder / "patches", *flags])]
    source.unlink()
    costs.append(cost_of([*CROPCTL, "untile", folder / "patches", "-o", folder / "back", "--quiet"]))
    result = folder / "back/images" / source.name
    if extension == ".npy":
        assert all(map(np.array_equal, np.load(result, mmap_mode="r"), map(huge_slice, range(depth))))
    else:
        with tifffile.TiffFile(result) as file:
            assert file.series[0].shape == shape
            assert all(np.array_equal(page.asarray(), huge_slice(z)) for z, page in enumerate(file.pages))
    shutil.rmtree(folder)
    return costs


def compare_with_monai(folder: Path, rounds: int) -> None:
    beside_monai(folder, 40, 128, rounds=1)  # this compiles the kernels
    rows = []
    for job, costs in beside_monai(folder, 400, 512, rounds).items():
        own, peer = costs.values()
        ratio = peer.seconds / own.seconds
        goal = verdict(f"{ratio:.2f}, to reach {LEAST_RATIO}", ratio >= LEAST_RATIO)
        memory = f"{megabytes(own.memory)}, {megabytes(peer.memory)}"
        rows.append([job, duration(own.seconds), duration(peer.seconds), goal, memory])
    header = ["", "cropctl", "MONAI", "Times as fast", "Peak memory, and MONAI's"]
    print_table(f"512 x 512 x 400, in patches of 96 x 96 x 32, with {CLASSES} classes", header, rows)
    print(f"\nImporting MONAI takes {duration(cost_of([sys.executable, '-c', 'import monai']).seconds)}.")
    for blend, mode in ("mean", "constant"), ("gaussian", "gaussian"):
        print(f"`{blend}` differs from MONAI's by at most {largest_difference_from_monai(blend, mode):.1e}.")


def measure_huge_volumes(folder: Path, depth: int) -> None:
    rows = []
    for extension in ".npy", ".tif":
        costs = there_and_back(folder / "huge", extension, depth)
        memory = max(cost.memory for cost in costs)
        goal = verdict("under 1.5 GB", memory < MOST_MEMORY)
        rows.append([extension, *(duration(cost.seconds) for cost in costs), megabytes(memory), goal])
    title = f"{HUGE_SIDE} x {HUGE_SIDE} x {depth} of uint16, in patches of 256 x 256 x 64"
    print_table(title, ["", "tile", "untile", "Peak memory", "Goal"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="beside MONAI; 0 leaves that out")
    parser.add_argument("--depth", type=int, default=1000, help="of the huge volumes; 0 leaves them out")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.rounds:
            compare_with_monai(Path(folder), options.rounds)
        if options.depth:
            measure_huge_volumes(Path(folder), options.depth)


if __name__ == "__main__":
    main()
