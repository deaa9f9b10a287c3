"""Archives, which are read as folders. A new kind takes one `Archive` and one line here."""

# By the ending of the file's name, as module:Class. Each is imported when the first such file is met.
ARCHIVES = {
    ".zip": "zips:ZipArchive",
    ".tar": "tars:TarArchive",
    ".tar.gz": "tars:GzipTarArchive",
    ".tgz": "tars:GzipTarArchive",
}


def reader_of(name: str) -> str | None:
    """The class that reads a file of this name, if it is an archive's."""
    return next((reader for ending, reader in ARCHIVES.items() if name.lower().endswith(ending)), None)
