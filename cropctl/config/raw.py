"""A pipeline before it is checked: read from a file or a dict, and changed by the command line."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import yaml

from cropctl.config.keys import Config
from cropctl.config.yaml_text import parse_yaml
from cropctl.core.limits import MAX_PIPELINE_BYTES
from cropctl.core.models import Model, Place, dotted, validated
from cropctl.core.system import slashed
from cropctl.errors import PipelineError, suggest
from cropctl.steps import STEPS
from cropctl.storage.locations import locate

T = TypeVar("T")

CLASS_FILES = (".txt", ".names")

# The key of an entry is the user's own text, such as `7` or `St. Bernard`, and never a position in a list.
_MAP_ENTRY = re.compile(r"\s*(input)\.(labels|masks)\.(map)\.(.*\S)\s*")
# The values of `--set` that are read as YAML: a list, quoted text, a mapping, `null` or nothing. Any other
# value is taken as typed, since YAML would cut `run #2` short, and refuse `*.png`.
_YAML_VALUE = re.compile(r"""\s*([\["']|\{(?!stem\})|\w+: |(null)?$)""")


class TypedPath(str):
    """An absolute path that remembers how the user wrote it, for messages."""

    as_typed: str


class RawConfig:
    """A pipeline that is not checked yet. It knows where each value came from, for errors and for paths."""

    def __init__(self, tree: Any = None, file: str = "", lines: Mapping[Place, int] | None = None) -> None:
        self._tree = {} if tree is None else tree
        self._file = file
        self._lines = lines or {}  # the line in the file of each place
        self._flags: dict[Place, str] = {}  # the flag that set each place

    @classmethod
    def from_file(cls, path: str) -> "RawConfig":
        """Reads a pipeline file, and remembers the line of each value."""
        try:
            with open(os.path.expanduser(path), "rb") as file:
                text = file.read(MAX_PIPELINE_BYTES + 1)
        except OSError as error:
            raise PipelineError(f"{path}: {error.strerror}", "give the path of a pipeline file") from None
        if len(text) > MAX_PIPELINE_BYTES:
            raise PipelineError(
                f"{path} is larger than the {MAX_PIPELINE_BYTES >> 10} KiB that a pipeline file may be",
                "put a long list of boxes in a CSV file",
            )
        tree, lines = parse_yaml(text, path)
        if not isinstance(tree, dict):
            raise PipelineError(
                f"{path} is not a pipeline", "it needs the keys `input`, `steps` and `output`"
            )
        return cls(tree, path, lines)

    def put(self, place: Place, value: Any, flag: str) -> None:
        """Sets a value that `flag` gave on the command line, and makes the sections on the way to it."""
        parent = self._tree
        for length, key in enumerate(place, 1):
            if not _can_hold(parent, key):
                raise PipelineError(f"{flag}: the pipeline has no {dotted(place[:length])}", "check the key")
            if length == len(place):
                parent[key] = value
            else:
                child = parent[key] if isinstance(key, int) else parent.get(key)
                parent[key] = _as_section(child, place[:length], flag)
                parent = parent[key]
        self._flags[place] = flag

    def add_ignored(self, words: Sequence[str]) -> None:
        """Applies `--ignore`, which adds to what a pipeline file ignores already."""
        section = self._tree.get("input")
        in_file = section.get("ignore") if isinstance(section, dict) else None
        if not isinstance(in_file, list):
            in_file = [in_file]
        names = [str(name) for name in [*in_file, *words] if name]
        self.put(("input", "ignore"), ",".join(names), "--ignore")

    def add_step(self, name: str) -> Place:
        """Appends a step with no parameters yet, and returns the place for its parameters."""
        steps = self._tree["steps"]
        steps.append({name: {}})
        return "steps", len(steps) - 1, name

    def add_step_as_typed(self, text: str) -> None:
        """Applies `--step YAML`. As in a file, a dash may stand before the step."""
        flag = f"--step '{text}'"
        new_steps = parse_yaml(text, flag).tree
        if not isinstance(new_steps, list):
            new_steps = [new_steps]
        steps = self._tree["steps"] = list(self._tree.get("steps") or ())
        for step in new_steps:
            self._flags["steps", len(steps)] = flag
            steps.append(step)

    def assign(self, assignment: str) -> None:
        """Applies `--set KEY=VALUE`. A step is named by its position, or by its name if that is unique."""
        flag = f"--set {assignment}"
        key, equals_sign, text = assignment.partition("=")
        place = _parse_key(key)
        if not equals_sign or not place:
            raise PipelineError(f"{flag}: write KEY=VALUE, such as output.format=webdataset")
        if place[0] in STEPS:
            place = ("steps", *place)
        if place[0] == "steps" and len(place) > 1 and isinstance(place[1], str):
            place = ("steps", self._position_of_step(place[1], flag), *place[1:])

        earlier_flag = self._flags.get(place, "")
        if earlier_flag.startswith("--set") and earlier_flag != flag:
            raise PipelineError(f"{flag}: {earlier_flag} sets the same key", "keep one")
        value = parse_yaml(text, flag).tree if _YAML_VALUE.match(text) else text.strip()
        self.put(place, value, flag)

    def _position_of_step(self, name: str, flag: str) -> int:
        names = [_step_name(step) for step in self._tree.get("steps") or ()]
        if name not in names:
            raise PipelineError(f"{flag}: the pipeline has no step `{name}`", suggest(name, names or STEPS))
        position = names.index(name)
        if names.count(name) > 1:
            raise PipelineError(
                f"{flag}: there are several `{name}` steps", f"say which, as in steps.{position}.{name}"
            )
        return position

    def checked(self) -> Config:
        """Checks the pipeline. Its paths stay as they were written."""
        self._read_class_files()
        return validated(lambda: Config.model_validate(self._tree), self._origin_of, PipelineError)

    def located(self) -> Config:
        """Checks the pipeline, and makes its paths absolute. A path in a file is relative to that file."""
        return self.checked().with_paths(self._absolute)

    def _absolute(self, place: Place, path: str) -> str:
        is_from_flag = _nearest(self._flags, place) is not None
        folder = "" if is_from_flag else os.path.dirname(os.path.expanduser(self._file))
        located = TypedPath(locate(path, folder))
        located.as_typed = slashed(os.path.normpath(os.path.join(folder, path)) if folder else path)
        return located

    def _read_class_files(self) -> None:
        """Puts its names in the place of a text file that is given as `classes`."""
        sections: dict[Place, Any] = {("input",): self._tree.get("input")}
        steps = self._tree.get("steps")
        for position, step in enumerate(steps if isinstance(steps, list) else ()):
            if isinstance(step, dict):
                sections["steps", position, "untile"] = step.get("untile")
        for place, section in sections.items():
            path = section.get("classes") if isinstance(section, dict) else None
            if isinstance(path, str | os.PathLike) and os.fspath(path).lower().endswith(CLASS_FILES):
                from cropctl.labels.formats.class_files import read_class_names  # slow to import

                section["classes"] = read_class_names(self._absolute((*place, "classes"), os.fspath(path)))

    def _origin_of(self, place: Place) -> str:
        """Returns the flag, or the file and line, that gave the value at `place`."""
        flag = _nearest(self._flags, place)
        if flag:
            return flag
        if self._file and place and place not in self._lines:
            # A section that the file lacks may have been made by a flag for one of its keys.
            for flag_place, flag in self._flags.items():
                if flag_place[: len(place)] == place:
                    return flag
        line = _nearest(self._lines, place)
        return f"{self._file}:{line}" if line else self._file


def as_yaml(config: Config) -> str:
    """Returns a pipeline as the text of a file, without the keys that are at their defaults."""
    settings = config.settings()
    if config.output.shares:
        settings["output"]["split"] = dict(config.output.shares)
    return yaml.safe_dump(settings, sort_keys=False, default_flow_style=None, allow_unicode=True)


def _parse_key(key: str) -> Place:
    """Returns the place that a key such as `steps.0.tile.size` or `steps[0].tile.size` names."""
    map_entry = _MAP_ENTRY.fullmatch(key)
    if map_entry:
        return map_entry.groups()
    parts = re.findall(r"[^.\[\]\s]+", key)
    return tuple(int(part) if part.isdecimal() else part for part in parts)


def _step_name(step: Any) -> str:
    """Returns the name of an unchecked step, which is a bare name or a name with parameters."""
    if isinstance(step, dict):
        return str(next(iter(step), ""))
    return str(step)


def _can_hold(parent: Any, key: str | int) -> bool:
    """True for a position that a list has, or for any name in a mapping."""
    if isinstance(parent, list):
        return isinstance(key, int) and key < len(parent)
    return not isinstance(key, int)


def _as_section(value: Any, place: Place, flag: str) -> dict[Any, Any] | list[Any]:
    """Returns the value at `place` in a form in which `flag` can set one of its keys."""
    if isinstance(value, dict | list):
        return value
    if value is None:
        return {}
    if place[-1] == "map" and isinstance(value, str):
        raise PipelineError(f"{flag}: this would replace the map `{value}`", "add the entry there")
    key = _key_of_bare_value(place)
    if key:
        return {key: value}
    if len(place) == 2:  # a step's bare name, at a place such as ("steps", 0)
        return {value: None}
    return {}


def _key_of_bare_value(place: Place) -> str | None:
    """Returns the key that a bare value at this place stands for, as `input: photos/` stands for `images`."""
    model: type[Model] = Config
    for key in place:
        inner_model = model.model_under(str(key))
        if inner_model is None:
            return None
        model = inner_model
    return model.short_for


def _nearest(by_place: Mapping[Place, T], place: Place) -> T | None:
    """Returns the entry for a place, or else for the nearest place above it."""
    for length in range(len(place), -1, -1):
        if place[:length] in by_place:
            return by_place[place[:length]]
    return None
