"""The names of the files that hold samples. A receipt has both a sample's key and its files' names."""

import re
from array import array
from collections import defaultdict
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
    """Returns the key as a file name. If it is too long for one, a hash replaces its middle."""
    if flat:
        key = _flattened(key)
    folder, slash, name = key.rpartition("/")
    encoded = name.encode(errors="surrogateescape")
    if len(encoded) + extension_bytes <= MAX_NAME_BYTES:
        return key
    start = encoded[:140].decode(errors="ignore")
    end = encoded[-60:].decode(errors="ignore")
    return f"{folder}{slash}{start}~{sha256(encoded).hexdigest()[:16]}~{end}"


def safe_keys(
    keys: Callable[[], Iterable[str]], output: Folder, flat: bool, findings: Findings
) -> dict[str, str]:
    """Returns, for each key that the output's disk cannot hold, the text that stands for it in file names.

    If this disk holds them all, but another would not, they stay as they are, with a warning.
    """
    name_of = _flattened if flat else str
    clashes = _clashes(lambda: map(name_of, keys()))
    renamed = {}
    for key in keys():
        name = name_of(key)
        if clashes or _is_forbidden(name):
            safe_name = _safe_name(name, clashes)
            if safe_name != name:
                renamed[key] = safe_name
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
    """Yields `a/`, `a/b/` and `a/b/c` for `a/b/c`."""
    return accumulate(re.findall(r"[^/]*/|[^/]+", name))


def _clashes(names: Callable[[], Iterable[str]]) -> set[str]:
    """Returns the names and folders that differ from another only in case, or in how an accent is stored."""
    hashes = array("q")  # of the names, which are not kept, since there may be millions
    folders = set()
    for name in names():
        hashes.append(hash(folded(name)))
        folders.add(name[: name.rfind("/") + 1])

    suspects: set[str] = set()
    for folder in folders:
        suspects.update(_paths_to(folder))
    values, counts = np.unique(hashes, return_counts=True)
    repeated = set(values[counts > 1].tolist())
    if repeated:
        suspects.update(name for name in names() if hash(folded(name)) in repeated)

    spellings = defaultdict(list)
    for path in suspects:
        parent, slash, last_part = path.rstrip("/").rpartition("/")
        is_folder = path.endswith("/")
        spellings[parent + slash, folded(last_part), is_folder].append(path)
    clashes = set()
    for paths in spellings.values():
        if len(paths) > 1:
            clashes.update(paths)
    return clashes


def _safe_name(name: str, clashes: set[str]) -> str:
    """Gives each part at fault a hash of itself. Of two that clash, the one in lower case may stay."""
    parts = []
    for path, part in zip(_paths_to(name), name.split("/"), strict=False):
        part_in_path = f"{part}/" if path.endswith("/") else part
        if _is_forbidden(part_in_path) or (path in clashes and part != folded(part)):
            digest = sha256(part.encode(errors="surrogatepass")).hexdigest()
            part = f"{_FORBIDDEN.sub('_', part)}~{digest[:8]}"
        parts.append(part)
    return "/".join(parts)
