"""Decides about a file that holds more than the picture which is read from it."""

from cropctl.config.keys import InputConfig
from cropctl.errors import AmbiguousInput, InputError
from cropctl.images.header import Header
from cropctl.images.npy import layout_of

FURTHER_FRAMES, FURTHER_PAGES = "further frames of files", "further pages of files"


def check_unread(header: Header, name: str, config: InputConfig) -> str | None:
    """Raises an error if the user must choose. Otherwise returns the summary's words for what is left out."""
    if not header.unread:
        return None
    if header.unread == "frames":
        return FURTHER_FRAMES
    if config.pages == "first":
        return FURTHER_PAGES
    if header.unread == "damaged page":
        raise InputError(
            f"{name} has a later page, which may be its mask, that is cut off or damaged",
            "copy it again, or read its first page with --pages first",
        )
    if config.pages == "samples":
        raise AmbiguousInput(
            f"{name} has further pages that cannot be samples here", "to read the first, add --pages first"
        )
    if header.unread == "odd pages":
        raise AmbiguousInput(
            f"{name} has pages of different sizes or types",
            "to read each as an image, or only the first, add --pages samples or --pages first",
        )
    raise AmbiguousInput(
        f"{name} has several pages, which may be slices or channels",
        "to read each as an image, all as "
        "channels, or only the first, add --pages samples, --pages channels or --pages first",
    )


def check_layout(header: Header, name: str, config: InputConfig) -> None:
    """Stops at an array in which no axis looks like the channels."""
    if header.format != "npy" or config.layout or header.is_converted or layout_of(header.info.shape):
        return
    raise AmbiguousInput(
        f"{name} has the shape {header.info.shape}, which does not show where its channels or slices are",
        "if they come first or last, add --set input.layout=chw or --set input.layout=hwc",
    )
