import io
import os
import sys
import tarfile
from pathlib import Path

from benchmarks.peers import FRACTION, QUALITY, SIDE

os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
import tensorflow as tf


def photo(path: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    image = tf.io.decode_jpeg(tf.io.read_file(path), dct_method="INTEGER_ACCURATE")
    image = tf.image.resize(tf.image.central_crop(image, FRACTION), (SIDE, SIDE), antialias=True)
    return path, tf.io.encode_jpeg(tf.saturate_cast(tf.round(image), tf.uint8), quality=QUALITY)


if __name__ == "__main__":
    tf.config.threading.set_intra_op_parallelism_threads(1)
    source, output = Path(sys.argv[2]), Path(sys.argv[3])
    output.mkdir()
    dataset = tf.data.Dataset.from_tensor_slices(sorted(map(str, source.iterdir())))
    dataset = dataset.map(photo, len(os.sched_getaffinity(0)), deterministic=False).batch(64).prefetch(2)
    with tarfile.open(output / "0.tar", "w", format=tarfile.USTAR_FORMAT) as tar:
        for paths, files in dataset.as_numpy_iterator():
            for path, data in zip(paths, files, strict=True):
                header = tarfile.TarInfo(os.path.basename(path).decode())
                header.size = len(data)
                tar.addfile(header, io.BytesIO(data))
