"""TFRecord files of `tf.train.Example`, with the keys that TensorFlow's own models read."""

import struct
from collections.abc import Sequence

from cropctl import labels
from cropctl.core import quick_json
from cropctl.core.types import Record
from cropctl.dataset.formats import tf_example
from cropctl.dataset.formats.tf_example import floats, integers, texts
from cropctl.dataset.formats.writer import (
    DatasetFiles,
    ShardSettings,
    ShardWriter,
    WholeOutput,
    chunks_of,
    copy_to_slot,
    printable,
)
from cropctl.dataset.sample import EncodedSample

MAX_SAMPLE_BYTES = 2_000_000_000  # protobuf parses no message of 2 GiB
FIRST_OBJECT_LABEL = 1  # TensorFlow's detection models keep 0 for the background

_PREFIXES = {"image": "image", "mask": "image/segmentation/class", "pair": "image/pair"}
_CODECS = {".jpg": "jpeg", ".tif": "tiff"}


class TfRecordWriter(ShardWriter):
    needs_extra = "tfrecord"

    def write(self, sample: EncodedSample) -> dict[str, Record]:
        import google_crc32c

        self._check_size(sample, MAX_SAMPLE_BYTES, "TFRecord")
        payloads = {role: (f"{_PREFIXES[role]}/encoded", p.payload) for role, p in sample.pictures.items()}
        payloads |= {f"extras/{name}": (f"extras/{name}", data) for name, data in sample.extras.items()}
        parts, places = [tf_example.entries(_features(sample, self._settings))], {}
        for slot, (key, payload) in payloads.items():
            data = b"".join(chunks_of(payload))
            parts += tf_example.entry_before(key, len(data)), data
            places[len(parts)] = slot  # counting the part that goes in front
        parts.insert(0, tf_example.example_before(sum(map(len, parts))))

        name = f"{self._stem}.tfrecord"
        file, slots, checksum = self._file(name), {}, 0
        length = struct.pack("<Q", sum(map(len, parts)))
        file.write(length + _masked(google_crc32c.value(length)))
        for position, part in enumerate(parts):
            if position in places:
                slots[places[position]] = copy_to_slot([part], file.write, name, file.size)
            else:
                file.write(part)
            checksum = google_crc32c.extend(checksum, part)
        file.write(_masked(checksum))
        return slots

    @classmethod
    def dataset_files(cls, output: WholeOutput) -> DatasetFiles:
        if (classes := output.settings.object_classes) is not None:
            items = enumerate(classes, FIRST_OBJECT_LABEL)
            yield "label_map.pbtxt", [f'item {{ id: {n} name: "{_quoted(c)}" }}\n'.encode() for n, c in items]


def _masked(checksum: int) -> bytes:
    return struct.pack("<I", ((checksum >> 15 | checksum << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _quoted(name: str) -> str:
    return printable(name).replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")


def _features(sample: EncodedSample, settings: ShardSettings) -> dict[str, bytes]:
    features = {
        "image/source_id": texts([sample.key]),
        "cropctl/record": texts([quick_json.encode(sample.record).decode()]),
    }
    for role, picture in sample.pictures.items():
        features[f"{_PREFIXES[role]}/format"] = texts([_CODECS.get(picture.extension, picture.extension[1:])])
        if role != "mask":
            for key, size in zip(("height", "width", "channels"), picture.shape, strict=True):
                features[f"{_PREFIXES[role]}/{key}"] = integers([size])
    if sample.class_id is not None:
        features["image/class/label"] = integers([sample.class_id])
        if settings.classes:
            features["image/class/text"] = texts([settings.classes[sample.class_id]])
    if settings.columns.has_captions:
        features["image/caption"] = texts([sample.record.get("caption") or ""])
    if image := sample.pictures.get("image"):
        features["image/filename"] = texts([sample.key + image.extension])
        if settings.object_classes is not None:
            objects = _objects(sample.record.get("objects", ()), *image.shape[:2], settings.object_classes)
            features |= {f"image/object/{key}": value for key, value in objects.items()}
    return features


def _objects(objects: Sequence[Record], height: int, width: int, names: Sequence[str]) -> dict[str, bytes]:
    edges = {"xmin": width, "ymin": height, "xmax": width, "ymax": height}
    features = {
        f"bbox/{edge}": floats([o["box"][i] / side for o in objects])
        for i, (edge, side) in enumerate(edges.items())
    }
    features |= {
        "class/label": integers(o["category"] + FIRST_OBJECT_LABEL for o in objects),
        "class/text": texts(names[o["category"]] for o in objects),
        "area": floats([o.get("area") or labels.Object.from_record(o).measure_area() for o in objects]),
        "is_crowd": integers(int(o.get("crowd", False)) for o in objects),
        "difficult": integers(o.get("difficulty", 0) for o in objects),
        "truncated": integers(int(o.get("cut", False)) for o in objects),
    }
    if points := [point for o in objects for point in o.get("keypoints", ())]:
        features |= {
            "keypoint/x": floats([x / width for x, _, _ in points]),
            "keypoint/y": floats([y / height for _, y, _ in points]),
            "keypoint/visibility": integers(round(visibility) for _, _, visibility in points),
            "keypoint/num": integers(len(o.get("keypoints", ())) for o in objects),
        }
    return features
