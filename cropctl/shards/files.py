"""One file a picture, in the folders `images/`, `masks/` and `pairs/`."""

import os
from hashlib import sha256
from pathlib import Path

from cropctl.sample import Payload, Record, Sample
from cropctl.shards.base import Settings, ShardWriter, Staged, StagedFile

MAX_STEM_BYTES = 250  # file systems take 255, and the longest extension has 5


def file_stem(key: str) -> str:
    """The key, unless it is too long for a file: then a hash stands for its middle."""
    folder, slash, name = key.rpartition("/")
    encoded = os.fsencode(name)
    if len(encoded) <= MAX_STEM_BYTES:
        return key
    start, end = (part.decode(errors="ignore") for part in (encoded[:160], encoded[-60:]))
    return f"{folder}{slash}{start}~{sha256(encoded).hexdigest()[:16]}~{end}"


class Writer(ShardWriter):
    def __init__(self, scratch: Path, folder: str, number: int, settings: Settings) -> None:
        super().__init__(scratch, folder, number, settings)
        self._staged: dict[str, Staged] = {}

    def write(self, sample: Sample) -> dict[str, Record]:
        stem, slots = file_stem(sample.key), {}
        for role, picture in sample.pictures.items():
            folder = self._settings.image_folder if role == "image" else f"{role}s"
            slots[role] = self._add(f"{folder}/{stem}{picture.extension}", picture.payload)
        for extension, data in sample.extras.items():
            slots[f"extras/{extension}"] = self._add(f"extras/{stem}.{extension}", data)
        if (labels := self._settings.label_writer) and labels.folder:
            from cropctl.labels import Annotation

            image = sample.pictures["image"]
            text = labels.sample_file(stem + image.extension, image.shape, Annotation.from_record(sample.record))
            self._add(f"{labels.folder}/{stem}{labels.suffix}", text or b"")
        return slots

    def _add(self, name: str, payload: Payload) -> Record:
        name = self._folder + name
        if isinstance(payload, Path):
            self._staged[name] = Staged.of(payload)
        else:
            self._open[name] = file = StagedFile(self._scratch / f"file-{len(self._staged)}")
            file.write(payload)
            self._staged[name] = file.finish()
            del self._open[name]
        return {"file": name}

    def close(self) -> dict[str, Staged]:
        return self._staged
