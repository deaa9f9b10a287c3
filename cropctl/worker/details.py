"""What every sample of a source says of it besides its class: its caption, and a table's other columns."""

from cropctl.core.limits import MAX_CAPTION_BYTES
from cropctl.core.types import Record
from cropctl.errors import InputError
from cropctl.sources.pictures import NamedErrors, read_bytes
from cropctl.worker.opening import OpenSource


def read_details(opened: OpenSource) -> Record:
    """Returns them as a receipt has them."""
    job, source = opened.job, opened.source
    caption = source.row.caption
    if ref := source.caption_file:
        root = job.roots[ref.root]
        with NamedErrors(root.show_picture(ref, f"the caption of {source.key}")):
            if ref.size > MAX_CAPTION_BYTES:
                raise InputError(f"is longer than the {MAX_CAPTION_BYTES:,} bytes of a caption", "shorten it")
            try:
                caption = read_bytes(root.folder, ref).decode("utf-8-sig")
            except UnicodeDecodeError:
                raise InputError("is not UTF-8 text", "save it as UTF-8") from None
    details = {"caption": caption, "columns": source.row.columns or None, "duplicate_of": source.duplicate_of}
    return {name: value for name, value in details.items() if value is not None}
