"""The sheet's file, which must never take the place of an input, or become one."""

import io
import os
from fnmatch import fnmatchcase
from pathlib import Path

from PIL import Image, PngImagePlugin

from cropctl.config.keys import Config
from cropctl.core.system import native, once_closed
from cropctl.dataset.ownership import described_as_input
from cropctl.errors import OutputError, ParameterError
from cropctl.job.checks import input_files
from cropctl.sources.inputs import Inputs, folders_read
from cropctl.storage import open_folder
from cropctl.storage.locations import absolute_path, is_url, path_within, split_location

SIGNATURE = "cropctl preview"  # by which an earlier sheet is known, and may be replaced


def check_target(target: str, config: Config, inputs: Inputs, overwrite: bool) -> None:
    if is_url(target) or not target.lower().endswith(".png") or os.path.isdir(target):
        raise ParameterError(f"{target}: the preview is a PNG file on this machine", "write `-o preview.png`")
    path = absolute_path(target)
    for root, location in folders_read(config).items():
        matches_glob = not os.path.exists(location) and fnmatchcase(path, location)
        if path_within(location, path) is not None or matches_glob:
            raise ParameterError(
                f"{target} lies among the {root} that the pipeline reads", "write the preview elsewhere"
            )
    parent, name = split_location(path)
    if read_as := input_files(config, inputs).find(open_folder(parent), name):
        raise ParameterError(f"{described_as_input(target, read_as)}", "write the preview elsewhere")
    if os.path.lexists(native(path)) and not overwrite and not _is_a_sheet(native(path)):
        raise ParameterError(
            f"{target} exists, and is not a preview", "choose another name, or add --overwrite"
        )


def _is_a_sheet(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            return f"tEXtSoftware\0{SIGNATURE}".encode() in file.read(2048)
    except OSError:
        return False


def save(sheet: Image.Image, target: str, compact: bool) -> None:
    if compact:
        sheet = sheet.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=2, dither=Image.Dither.NONE)
    notes, content = PngImagePlugin.PngInfo(), io.BytesIO()
    notes.add_text("Software", SIGNATURE)
    sheet.save(content, "PNG", pnginfo=notes, optimize=compact)
    path = Path(native(absolute_path(target)))
    unfinished = path.with_name(f".{path.name}.{os.getpid()}")  # a viewer that watches never sees half
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            unfinished.write_bytes(content.getvalue())
            once_closed(os.replace, unfinished, path)
        finally:
            unfinished.unlink(missing_ok=True)
    except OSError as error:
        raise OutputError(f"{target} cannot be written: {error.strerror}", "choose another place") from None
