"""Makes samples and shards of each output format, and reads them without cropctl."""

import io
import struct
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from cropctl.dataset.formats import writer_for
from cropctl.dataset.formats.writer import EncodedPicture, EncodedSample, WholeOutput

FORMATS = ["files", "webdataset", "npy", "parquet", "tfrecord"]
SHAPES = {"image": (6, 8, 3), "mask": (6, 8, 1), "pair": (12, 16, 3)}


def pixels_of(seed, role="image"):
    return np.random.default_rng([seed, len(role), ord(role[0])]).integers(0, 256, SHAPES[role], np.uint8)


def encoded(pixels, extension=".png"):
    file = io.BytesIO()
    if extension == ".npy":
        np.save(file, np.ascontiguousarray(pixels))
    else:
        Image.fromarray(pixels.squeeze()).save(file, "PNG")
    return EncodedPicture(file.getvalue(), extension, pixels.shape, pixels.dtype)


def decoded(picture):
    if isinstance(picture, bytes):
        picture = (np.load if picture.startswith(b"\x93NUMPY") else Image.open)(io.BytesIO(picture))
    return np.atleast_3d(np.asarray(picture))


def sample(key, seed, format=None, roles=("image",), extras=None, **record):
    extension = ".npy" if format == "npy" else ".png"
    pictures = {role: encoded(pixels_of(seed, role), extension) for role in roles}
    return EncodedSample(key, pictures, {"key": key, **record}, extras or {})


def write_shard(folder, format, samples, settings, split=None):
    """Publishes one shard, and returns its receipt's lines."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        writer = writer_for(format)(Path(scratch), f"{split}/" if split else "", 0, settings)
        lines = []
        for one in samples:
            slots = writer.write(one)
            for role, picture in one.pictures.items():
                slots[role] |= {"shape": list(picture.shape), "dtype": picture.dtype.name}
            lines.append(one.record | {"slots": slots})
        folder.publish({name: staged.path for name, staged in writer.close().items()})
    return lines


def write_dataset(folder, format, by_split, settings):
    lines = {
        split: write_shard(folder, format, samples, settings, split) for split, samples in by_split.items()
    }
    for name, chunks in writer_for(format).dataset_files(WholeOutput(list(lines), lines.get, settings)):
        Path(folder.location, name).write_bytes(b"".join(chunks))
    for name in ("manifest.json", "manifest/000000.jsonl"):
        Path(folder.location, name).parent.mkdir(exist_ok=True)
        Path(folder.location, name).write_text('{"format_version": 1}\n')


def tree(path):
    return {
        file.relative_to(path).as_posix(): file.read_bytes()
        for file in Path(path).rglob("*")
        if file.is_file()
    }


def read_tfrecord(data):
    """Each Example as lists by key. TensorFlow is too large to need; a test reads bytes that it wrote."""
    import google_crc32c  # not in the `test` extra

    file = io.BytesIO(data)

    def checked(size):
        content = file.read(size)
        crc = google_crc32c.value(content)
        assert file.read(4) == struct.pack("<I", ((crc >> 15) + (crc << 17) + 0xA282EAD8) % 2**32)
        return content

    while file.tell() < len(data):
        [(_, features)] = _fields(checked(*struct.unpack("<Q", checked(8))))
        entries = (dict(_fields(entry)) for _, entry in _fields(features))
        yield {entry[1].decode(): _values(entry[2]) for entry in entries}


def _values(feature):
    [(kind, content)] = _fields(feature)
    values = [value for _, value in _fields(content)]
    if kind == 1:
        return values
    packed = b"".join(values)
    if kind == 2:
        return np.frombuffer(packed, "<f4").tolist()
    file, numbers = io.BytesIO(packed), []
    while file.tell() < len(packed):
        numbers.append((_varint(file) + 2**63) % 2**64 - 2**63)
    return numbers


def _fields(message):
    file = io.BytesIO(message)
    while file.tell() < len(message):
        number, wire_type = divmod(_varint(file), 8)
        size = _varint(file)
        assert wire_type == 2 and file.tell() + size <= len(message)
        yield number, file.read(size)


def _varint(file):
    [byte] = file.read(1)
    return byte if byte < 128 else byte - 128 + 128 * _varint(file)
