"""Volumes for tests, written and read by NiBabel. Arrays here are (depth, height, width), as in cropctl."""

from pathlib import Path

import nibabel
import numpy as np

from tests.support.numpy_reference import tile_regions

# Oblique, with voxels of about 0.8 x 1.2 x 2.5 mm
AFFINE = np.array([[-0.8, 0, 0, 90], [0, 0.96, -1.5, -120], [0, 0.72, 2.0, 30], [0, 0, 0, 1]])


def scan(shape=(10, 14, 18), seed=0):
    """Noise in the range of CT, whose lowest value is -1024."""
    voxels = np.random.default_rng(seed).integers(-1000, 2000, shape, np.int16)
    voxels.flat[7] = -1024
    return voxels


def organs(shape=(10, 14, 18), seed=0):
    return np.random.default_rng(seed).integers(0, 4, shape, np.uint8)


def save_nifti(path, voxels, affine=AFFINE, kind=nibabel.Nifti1Image):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image = kind(voxels.transpose(2, 1, 0, *range(3, voxels.ndim)), affine)
    image.set_qform(affine, "scanner")
    nibabel.save(image, path)
    return voxels


def load_nifti(path):
    voxels = np.asarray(nibabel.load(path).dataobj)
    return voxels.transpose(2, 1, 0, *range(3, voxels.ndim))


def affine_of(path):
    return nibabel.load(path).affine


def regions(shape, size, overlap=(0, 0, 0)):
    """The slices of each patch, by the end of its key."""
    found = {}
    for z, y, x in tile_regions(shape, size, overlap, "shift"):
        found[f"_z{z.start:05}_y{y.start:05}_x{x.start:05}"] = z, y, x
    return found


def predict(patches, folder, model):
    """Saves what a model makes of each patch, under the patch's name."""
    Path(folder).mkdir(exist_ok=True)
    for number, path in enumerate(sorted(Path(patches, "images").glob("*.npy"))):
        np.save(Path(folder, path.name), model(np.load(path), number))
