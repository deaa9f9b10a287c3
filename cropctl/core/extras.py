"""The optional parts of the install, checked before work starts."""

from importlib.util import find_spec

from cropctl.errors import AmbiguousInput, PipelineError

_MODULES_BY_EXTRA = {
    "cluster": ("distributed",),
    "geo": ("pyogrio", "pyproj", "rasterio"),
    "heic": ("pillow_heif",),
    "nifti": ("nibabel",),
    "parquet": ("pyarrow",),
    "s3": ("fsspec", "s3fs"),
    "slides": ("openslide",),
    "tfrecord": ("google_crc32c",),
}


def is_installed(extra: str) -> bool:
    return all(find_spec(module) for module in _MODULES_BY_EXTRA[extra])


def require(extra: str, needed_for: str) -> None:
    """Raises a `PipelineError` unless the extra is installed. It imports nothing.

    `needed_for` is the message's subject, such as "`format: parquet`".
    """
    missing = [module for module in _MODULES_BY_EXTRA[extra] if find_spec(module) is None]
    if missing:
        raise PipelineError(
            f"{needed_for} needs the `{extra}` extra ({' and '.join(missing)} cannot be found)",
            f'run `pip install ".[{extra}]"` in your clone of cropctl',
        )


def require_to_read(extra: str, needed_for: str) -> None:
    """As `require`, once a file has shown the need. The caller puts that file's name before the message."""
    try:
        require(extra, needed_for)
    except PipelineError as error:
        raise AmbiguousInput.from_error(error) from None
