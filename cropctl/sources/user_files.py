"""The files that the functions of `call` steps depend on. They are only listed here, and never imported."""

import uuid

from cropctl.config.keys import Config
from cropctl.errors import PipelineError
from cropctl.storage import open_folder, split_location


def versions_of_calls(config: Config) -> tuple[object, ...]:
    """Plain values that change when a function may give other results. Without `call` there are none."""
    versions: list[object] = []
    for call in config.calls:
        # Nothing tells whether a callable has changed, so its results are never reused.
        versions.append(uuid.uuid4().hex if call.is_callable else call.name)
        versions += (_versions_at(location, config.output.path) for location in call.files)
    return tuple(versions)


def _versions_at(location: str, output: str) -> list[tuple[str, int, object]]:
    parent, name = split_location(location)
    file = open_folder(parent).stat(name)
    entries = [file] if file else open_folder(location, output).walk()
    if versions := sorted((e.name, e.size, e.version) for e in entries if "__pycache__/" not in e.name):
        return list(versions)
    raise PipelineError(
        f"{open_folder(parent).describe(name)} does not exist; check the paths of `call`, "
        "which start from the pipeline's folder"
    )
