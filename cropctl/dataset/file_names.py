"""The names of the files that hold samples. A receipt has both a sample's key and its files' names."""

import re
from array import array
from collections.abc import Callable, Iterable, Iterator
from hashlib import sha256
from itertools import accumulate

import numpy as np

from cropctl.core.findings import Findings, WarningKind
from cropctl.core.names import folded
from cropctl.storage.folder import Folder

MAX_NAME_BYTES = 255

UNPORTABLE_NAMES = WarningKind(
    "unportable_names",
    "files get names that Windows or a disk that ignores case cannot hold, so the output cannot be copied "
    "there whole",
    "rename those inputs, or use `format: webdataset`",
)

# Windows's forbidden letters, bytes that are not UTF-8, and the place before the name of a device.
_DEVICE = r"(?:CON|PRN|AUX|NUL|CONIN\$|CONOUT\$|(?:COM|LPT)[1-9¹²³]) *(?:[./]|$)"
_FORBIDDEN = re.compile(rf'[\x00-\x1f\\:*?"<>|\ud800-\udfff]|(?:^|(?<=/))(?={_DEVICE})', re.IGNORECASE)
_ENDS_BADLY = re.compile(r"[. ]/")  # only a folder can: a file's name goes on with its extension


def file_stem(key: str, extension_bytes: int = 5, *, flat: bool = False) -> str:
    """The key as a file name. If it is too long for one, a hash replaces its middle."""
    key = _flattened(key) if flat else key
    folder, slash, name = key.rpartition("/")
    encoded = name.encode(errors="surrogateescape")
    if len(encoded) + extension_bytes <= MAX_NAME_BYTES:
        return key
    start, end = (part.decode(errors="ignore") for part in (encoded[:140], encoded[-60:]))
    return f"{folder}{slash}{start}~{sha256(encoded).hexdigest()[:16]}~{end}"


def safe_keys(
    keys: Callable[[], Iterable[str]], output: Folder, flat: bool, findings: Findings
) -> dict[str, str]:
    """For each key that the output's disk cannot hold, the text that stands for it in file names.

    If this disk holds them all, but another would not, they stay as they are, with a warning.
    """
    name_of = _flattened if flat else str
    clashes = _clashes(lambda: map(name_of, keys()))
    suspects = keys() if clashes else (key for key in keys() if _is_forbidden(name_of(key)))
    renamed = {key: safe for key in suspects if (safe := _safe(name_of(key), clashes)) != name_of(key)}
    if not renamed or output.needs_safe_names():
        return renamed
    for key in renamed:
        findings.warn(UNPORTABLE_NAMES, key)
    return {}


def _flattened(key: str) -> str:
    return key.replace("/", "__")


def _is_forbidden(name: str) -> bool:
    return bool(_FORBIDDEN.search(name) or _ENDS_BADLY.search(name))


def _paths_to(name: str) -> Iterator[str]:
    """`a/b/c` gives `a/`, `a/b/` and `a/b/c`."""
    return accumulate(re.findall(r"[^/]*/|[^/]+", name))


def _clashes(names: Callable[[], Iterable[str]]) -> set[str]:
    """The names and folders that differ from another only in case, or in how an accent is stored."""
    hashes, folders = array("q"), set()  # of the names only hashes, since there may be millions
    for name in names():
        hashes.append(hash(folded(name)))
        folders.add(name[: name.rfind("/") + 1])
    paths = {path for folder in folders for path in _paths_to(folder)}
    values, counts = np.unique(hashes, return_counts=True)
    if repeated := set(values[counts > 1].tolist()):
        paths.update(name for name in names() if hash(folded(name)) in repeated)
    spellings: dict[str, list[str]] = {}
    for path in paths:
        folder, slash, last = path.rstrip("/").rpartition("/")
        spellings.setdefault(folder + slash + folded(last) + "/" * path.endswith("/"), []).append(path)
    return {path for own in spellings.values() if len(own) > 1 for path in own}


def _safe(name: str, clashes: set[str]) -> str:
    """Each part at fault gets a hash of itself. Of two that clash, the one in lower case may stay."""
    parts = []
    for path, part in zip(_paths_to(name), name.split("/"), strict=False):
        if _is_forbidden(part + "/" * path.endswith("/")) or (path in clashes and part != folded(part)):
            digest = sha256(part.encode(errors="surrogatepass")).hexdigest()
            part = f"{_FORBIDDEN.sub('_', part)}~{digest[:8]}"
        parts.append(part)
    return "/".join(parts)
