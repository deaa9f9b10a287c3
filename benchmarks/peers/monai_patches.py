"""Cuts a NIfTI volume into patches with MONAI, and puts logits for them together.

python -m benchmarks.peers.monai_patches tile VOLUME OUTPUT
python -m benchmarks.peers.monai_patches untile VOLUME OUTPUT LOGITS
"""

import sys
from pathlib import Path

import nibabel
import numpy as np
import torch
from monai.data.utils import dense_patch_slices
from monai.inferers import sliding_window_inference

SIZE = (32, 96, 96)
OVERLAP = 0.25


def tile(volume: Path, output: Path) -> None:
    voxels = torch.from_numpy(np.asarray(nibabel.load(volume).dataobj).T)
    strides = [int(length * (1 - OVERLAP)) for length in SIZE]
    for z, y, x in dense_patch_slices(voxels.shape, SIZE, strides):
        name = f"ct_z{z.start:05}_y{y.start:05}_x{x.start:05}.npy"
        np.save(output / name, voxels[z, y, x, None].contiguous().numpy())


def untile(volume: Path, output: Path, logits: Path) -> None:
    image = nibabel.load(volume)
    files = iter(sorted(logits.iterdir()))

    def predictor(_: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(np.load(next(files)))[None]

    stand_in = torch.zeros(1).expand(1, 1, *image.shape[::-1])
    scores = sliding_window_inference(stand_in, SIZE, 1, predictor, OVERLAP, "gaussian")
    classes = scores[0].max(dim=0).indices.to(torch.uint8)  # several times as fast as `argmax`
    nibabel.save(nibabel.Nifti1Image(classes.numpy().T, image.affine), output / volume.name)


if __name__ == "__main__":
    job, *paths = sys.argv[1:]
    Path(paths[1]).mkdir()
    {"tile": tile, "untile": untile}[job](*map(Path, paths))
