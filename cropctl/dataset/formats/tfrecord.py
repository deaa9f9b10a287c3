"""`format: tfrecord`: files of `tf.train.Example`, with the keys that TensorFlow's own models read."""

import struct
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from cropctl import labels
from cropctl.core import quick_json
from cropctl.core.types import DatasetFiles, Record
from cropctl.dataset.columns import captions_of, printable
from cropctl.dataset.formats.writer import (
    EncodedSample,
    Payload,
    ShardSettings,
    ShardWriter,
    WholeOutput,
    chunks_of,
    copy_to_slot,
)

MAX_SAMPLE_BYTES = 2_000_000_000  # protobuf parses no message of 2 GiB
FIRST_OBJECT_LABEL = 1  # TensorFlow's detection models keep 0 for the background

_PREFIXES = {"image": "image", "mask": "image/segmentation/class", "pair": "image/pair"}
_CODECS = {".jpg": "jpeg", ".tif": "tiff"}  # any other is named as its extension


class _Piece(NamedTuple):
    """Some of an Example's bytes."""

    data: bytes
    slot_name: str | None = None  # if they are a picture or an extra, which is to be read back


class TfRecordWriter(ShardWriter):
    """Writes one file a shard. A record is an Example's length and its bytes, each with a checksum."""

    needs_extra = "tfrecord"

    def write(self, sample: EncodedSample) -> dict[str, Record]:
        import google_crc32c

        self._check_size(sample, MAX_SAMPLE_BYTES, "TFRecord")
        pieces = _example_of(sample, self._settings)
        name = f"{self._stem}.tfrecord"
        file = self._file(name)
        length = struct.pack("<Q", _size_of(pieces))
        file.write(length + _masked(google_crc32c.value(length)))

        slots = {}
        checksum = 0
        for data, slot_name in pieces:
            if slot_name:
                slots[slot_name] = copy_to_slot([data], file.write, name, file.size)
            else:
                file.write(data)
            checksum = google_crc32c.extend(checksum, data)
        file.write(_masked(checksum))
        return slots

    @classmethod
    def dataset_files(cls, output: WholeOutput) -> DatasetFiles:
        classes = output.settings.object_classes
        if classes is None:
            return
        lines = []
        for label, name in enumerate(classes, FIRST_OBJECT_LABEL):
            lines.append(f'item {{ id: {label} name: "{_escaped(name)}" }}\n'.encode())
        yield "label_map.pbtxt", lines


def _masked(checksum: int) -> bytes:
    """Returns a checksum as TFRecord stores it."""
    return struct.pack("<I", ((checksum >> 15 | checksum << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _escaped(name: str) -> str:
    return printable(name).replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")


## A sample's features


def _example_of(sample: EncodedSample, settings: ShardSettings) -> list[_Piece]:
    pieces = [_Piece(_entries(_features(sample, settings)))]
    for role, picture in sample.pictures.items():
        pieces += _payload_entry(f"{_PREFIXES[role]}/encoded", picture.payload, role)
    for extension, data in sample.extras.items():
        name = f"extras/{extension}"
        pieces += _payload_entry(name, data, name)
    return [_Piece(_start_of_example(_size_of(pieces))), *pieces]


def _payload_entry(key: str, payload: Payload, slot_name: str) -> list[_Piece]:
    data = b"".join(chunks_of(payload))
    return [_Piece(_start_of_bytes_entry(key, len(data))), _Piece(data, slot_name)]


def _size_of(pieces: Iterable[_Piece]) -> int:
    return sum(len(piece.data) for piece in pieces)


def _features(sample: EncodedSample, settings: ShardSettings) -> dict[str, bytes]:
    """Returns all of a sample's features but its pictures and extras."""
    features = {
        "image/source_id": _texts([sample.key]),
        "cropctl/record": _texts([quick_json.encode(sample.record).decode()]),
    }
    for role, picture in sample.pictures.items():
        prefix = _PREFIXES[role]
        codec = _CODECS.get(picture.extension, picture.extension[1:])
        features[f"{prefix}/format"] = _texts([codec])
        if role != "mask":
            *depth, height, width, channels = picture.shape
            if depth:
                features[f"{prefix}/depth"] = _integers(depth)
            features[f"{prefix}/height"] = _integers([height])
            features[f"{prefix}/width"] = _integers([width])
            features[f"{prefix}/channels"] = _integers([channels])

    class_id = sample.record.get("class")
    if class_id is not None:
        features["image/class/label"] = _integers([class_id])
        if settings.classes:
            features["image/class/text"] = _texts([settings.classes[class_id]])
    if settings.columns.has_captions:
        features["image/caption"] = _texts([sample.record.get("caption") or ""])
    if settings.columns.has_caption_lists:
        features["image/captions"] = _texts(captions_of(sample.record))

    image = sample.pictures.get("image")
    if image:
        features["image/filename"] = _texts([sample.key + image.extension])
    if image and settings.object_classes is not None:
        height, width, _ = image.shape
        objects = sample.record.get("objects", ())
        for key, value in _object_features(objects, height, width, settings.object_classes).items():
            features[f"image/object/{key}"] = value
    return features


def _object_features(
    objects: Sequence[Record], height: int, width: int, class_names: Sequence[str]
) -> dict[str, bytes]:
    features = {
        "bbox/xmin": _floats([obj["box"][0] / width for obj in objects]),
        "bbox/ymin": _floats([obj["box"][1] / height for obj in objects]),
        "bbox/xmax": _floats([obj["box"][2] / width for obj in objects]),
        "bbox/ymax": _floats([obj["box"][3] / height for obj in objects]),
        "class/label": _integers(obj["category"] + FIRST_OBJECT_LABEL for obj in objects),
        "class/text": _texts(class_names[obj["category"]] for obj in objects),
        "area": _floats([_area_of(obj) for obj in objects]),
        "is_crowd": _integers(int(obj.get("crowd", False)) for obj in objects),
        "difficult": _integers(obj.get("difficulty", 0) for obj in objects),
        "truncated": _integers(int(obj.get("cut", False)) for obj in objects),
    }
    points = []
    for obj in objects:
        points += obj.get("keypoints", ())
    if points:
        features["keypoint/x"] = _floats([x / width for x, _, _ in points])
        features["keypoint/y"] = _floats([y / height for _, y, _ in points])
        features["keypoint/visibility"] = _integers(round(visibility) for _, _, visibility in points)
        features["keypoint/num"] = _integers(len(obj.get("keypoints", ())) for obj in objects)
    return features


def _area_of(obj: Record) -> float:
    return obj.get("area") or labels.Object.from_record(obj).measure_area()


## The protobuf messages of an Example: a map from names to lists of bytes, floats or integers
# They are spelled out here, because protobuf's library would copy each picture, and would not say where in
# the record it lies.

# The tags of a message's fields, each of which has a length
_FIELD_1 = b"\x0a"
_FIELD_2 = b"\x12"
_FIELD_3 = b"\x1a"

_ONE_BYTE_VARINTS = [bytes([number]) for number in range(128)]


def _texts(values: Iterable[str]) -> bytes:
    items = [_field(_FIELD_1, value.encode(errors="backslashreplace")) for value in values]
    return _field(_FIELD_1, b"".join(items))


def _floats(values: Sequence[float]) -> bytes:
    return _field(_FIELD_2, _packed(struct.pack(f"<{len(values)}f", *values)))


def _integers(values: Iterable[int]) -> bytes:
    varints = [_varint(value % (1 << 64)) for value in values]
    return _field(_FIELD_3, _packed(b"".join(varints)))


def _entries(features: Mapping[str, bytes]) -> bytes:
    entries = []
    for name, feature in features.items():
        entries.append(_field(_FIELD_1, _name_field(name) + _field(_FIELD_2, feature)))
    return b"".join(entries)


def _start_of_bytes_entry(name: str, size: int) -> bytes:
    """Returns the start of an entry that is one string of `size` bytes, which are to follow."""
    bytes_list = _FIELD_1 + _varint(size)
    feature = _FIELD_1 + _varint(len(bytes_list) + size) + bytes_list
    entry = _name_field(name) + _FIELD_2 + _varint(len(feature) + size) + feature
    return _FIELD_1 + _varint(len(entry) + size) + entry


def _start_of_example(size: int) -> bytes:
    """Returns the start of an Example whose entries take `size` bytes."""
    return _FIELD_1 + _varint(size)


@lru_cache(256)
def _name_field(name: str) -> bytes:
    return _field(_FIELD_1, name.encode(errors="backslashreplace"))


def _packed(values: bytes) -> bytes:
    return _field(_FIELD_1, values) if values else b""


def _field(tag: bytes, content: bytes) -> bytes:
    return tag + _varint(len(content)) + content


def _varint(number: int) -> bytes:
    if number < 128:
        return _ONE_BYTE_VARINTS[number]
    return bytes([number & 127 | 128]) + _varint(number >> 7)
