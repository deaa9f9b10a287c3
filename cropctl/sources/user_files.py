"""The files that the functions of `call` steps depend on. They are never imported here."""

import uuid
from typing import NamedTuple

from cropctl.config.keys import Config
from cropctl.errors import PipelineError, unreadable
from cropctl.sources.stamps import digest_of_file
from cropctl.storage import open_folder
from cropctl.storage.folder import Entry, Folder
from cropctl.storage.locations import split_location


class CallFiles(NamedTuple):
    """What decides the results of a job's functions. Without `call`, both lists are empty."""

    names: list[str]
    files: list[tuple[Folder, Entry]]

    def versions(self) -> list[object]:
        """Returns plain values that change when a function may give other results. This reads the files."""
        versions: list[object] = [*self.names]
        for folder, file in self.files:
            versions.append((file.name, file.size, file.version))
            if file.inode_stamp or file.version == "":
                try:
                    versions.append(digest_of_file(folder, file.name))
                except OSError as error:
                    raise PipelineError.from_error(unreadable(folder.describe(file.name), error)) from None
        return versions


def list_call_files(config: Config) -> CallFiles:
    names, files = [], []
    for call in config.calls:
        # Nothing tells whether a callable has changed, so its results are never reused.
        names.append(uuid.uuid4().hex if call.is_callable else call.name)
        for location in call.files:
            files += _files_at(location, config.output.path)
    return CallFiles(names, files)


def _files_at(location: str, output: str) -> list[tuple[Folder, Entry]]:
    parent, name = split_location(location)
    above = open_folder(parent)
    if file := above.stat(name):
        return [(above, file)]
    folder = open_folder(location, output)
    entries = sorted(entry for entry in folder.walk() if "__pycache__/" not in entry.name)
    if not entries:
        raise PipelineError(
            f"{above.describe(name)} does not exist",
            "check the paths of `call`, which start from the pipeline's folder",
        )
    return [(folder, entry) for entry in entries]
