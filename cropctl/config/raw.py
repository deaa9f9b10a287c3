"""From a pipeline file, or a dict, and the command line's changes to a checked `Config`."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import yaml

from cropctl.config import yaml_text
from cropctl.config.keys import Config
from cropctl.core.limits import MAX_PIPELINE_BYTES
from cropctl.core.models import Model, Place, dotted, validated
from cropctl.errors import PipelineError, suggest
from cropctl.steps import STEPS
from cropctl.storage import locate

T = TypeVar("T")

# The key of an entry is the user's own text, such as `7` or `St. Bernard`, and never a position in a list.
_MAP_ENTRY = re.compile(r"\s*(input)\.(labels|masks)\.(map)\.(.*\S)\s*")


class RawConfig:
    """A pipeline that is not checked yet. It knows where each value came from, for errors and for paths."""

    def __init__(self, tree: Any = None, file: str = "", lines: Mapping[Place, int] | None = None) -> None:
        self._tree, self._file, self._lines = {} if tree is None else tree, file, lines or {}
        self._flags: dict[Place, str] = {}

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
        tree, lines = yaml_text.parse(text, path)
        if not isinstance(tree, dict):
            raise PipelineError(
                f"{path} is not a pipeline", "it needs the keys `input`, `steps` and `output`"
            )
        return cls(tree, path, lines)

    def put(self, place: Place, value: Any, flag: str) -> None:
        """Sets a value that `flag` gave on the command line."""
        parent = self._tree
        for depth, key in enumerate(place):
            if isinstance(parent, list) != isinstance(key, int) or (
                isinstance(key, int) and key >= len(parent)
            ):
                raise PipelineError(
                    f"{flag}: the pipeline has no {dotted(place[: depth + 1])}", "check the key"
                )
            if depth == len(place) - 1:
                parent[key] = value
                break
            child = parent[key] if isinstance(key, int) else parent.get(key)
            if child is None:
                child = {}
            elif key == "map" and isinstance(child, str):
                raise PipelineError(f"{flag}: this would replace the map `{child}`", "add the entry there")
            elif not isinstance(child, dict | list):  # a bare path, or a step's bare name
                short = _short_for(place[: depth + 1])
                child = {short: child} if short else {child: None} if depth == 1 else {}
            parent[key] = child
            parent = child
        self._flags[place] = flag

    def add_ignored(self, words: Sequence[str]) -> None:
        """Applies `--ignore`, which adds to what a pipeline file ignores already."""
        section = self._tree.get("input")
        in_file = section.get("ignore") if isinstance(section, dict) else None
        names = in_file if isinstance(in_file, list) else [in_file]
        self.put(("input", "ignore"), ",".join(str(name) for name in [*names, *words] if name), "--ignore")

    def add_step(self, name: str) -> Place:
        """Appends a step with no parameter yet, and returns the place of those."""
        self._tree["steps"].append({name: {}})
        return "steps", len(self._tree["steps"]) - 1, name

    def add_step_as_typed(self, text: str) -> None:
        """Applies `--step YAML`. As in a file, a dash may stand before the step."""
        flag, steps = f"--step '{text}'", self._tree["steps"]
        given = yaml_text.parse(text, flag)[0]
        for step in given if isinstance(given, list) else [given]:
            steps.append(None)
            self.put(("steps", len(steps) - 1), step, flag)

    def assign(self, assignment: str) -> None:
        """Applies `--set KEY=VALUE`. A step is named by its position, or by its name if that is unique."""
        flag, (key, equals, text) = f"--set {assignment}", assignment.partition("=")
        place: list[str | int] = [int(p) if p.isdecimal() else p for p in re.findall(r"[^.\[\]\s]+", key)]
        if entry := _MAP_ENTRY.fullmatch(key):
            place = list(entry.groups())
        if not equals or not place:
            raise PipelineError(f"{flag}: write KEY=VALUE, such as output.format=webdataset")
        if place[0] in STEPS:
            place.insert(0, "steps")
        if place[0] == "steps" and len(place) > 1 and isinstance(place[1], str):
            place.insert(1, self._position_of(place[1], flag))
        earlier_flag = self._flags.get(tuple(place), "")
        if earlier_flag.startswith("--set") and earlier_flag != flag:
            raise PipelineError(f"{flag}: {earlier_flag} sets the same key", "keep one")
        # Anything else is taken as typed: YAML would cut `run #2` short, and refuse `*.png`.
        is_yaml = re.match(r"""\s*([\["']|\{(?!stem\})|\w+: |(null)?$)""", text)
        self.put(tuple(place), yaml_text.parse(text, flag)[0] if is_yaml else text.strip(), flag)

    def _position_of(self, name: str, flag: str) -> int:
        steps = self._tree.get("steps")
        names = [next(iter(s), "") if isinstance(s, dict) else str(s) for s in steps or ()]
        if names.count(name) > 1:
            raise PipelineError(
                f"{flag}: there are several `{name}` steps",
                f"say which, as in steps.{names.index(name)}.{name}",
            )
        if name not in names:
            raise PipelineError(
                f"{flag}: the pipeline has no step `{name}`", f"{suggest(name, names or STEPS)}"
            )
        return names.index(name)

    def _where(self, place: Place) -> str:
        """The flag, or the file and line, that gave the value at `place`."""
        inside = (
            f for at, f in self._flags.items() if at[: len(place)] == place and place not in self._lines
        )
        if flag := _nearest(self._flags, place) or (self._file and place and next(inside, None)):
            return flag
        line = _nearest(self._lines, place)
        return f"{self._file}:{line}" if line else self._file

    def checked(self) -> Config:
        """Checks the pipeline. Its paths stay as they were written."""
        return validated(lambda: Config.model_validate(self._tree), self._where, PipelineError)

    def located(self) -> Config:
        """Checks the pipeline, and makes its paths absolute. Those in a file are relative to that file."""
        beside = os.path.dirname(os.path.expanduser(self._file))
        return self.checked().with_paths(
            lambda at, text: locate(text, "" if _nearest(self._flags, at) else beside)
        )

    def to_yaml(self) -> str:
        """The checked pipeline as a file would hold it, without the keys that are at their defaults."""
        config = self.checked()
        settings = config.settings()
        if config.output.shares:
            settings["output"]["split"] = dict(config.output.shares)
        return yaml.safe_dump(settings, sort_keys=False, default_flow_style=None, allow_unicode=True)


def _short_for(place: Place) -> str | None:
    """The key that a bare value at this place stands for, as `input: photos/` stands for `images`."""
    model: type[Model] | None = Config
    for key in place:
        model = model and model.model_under(str(key))
    return model.short_for if model else None


def _nearest(known: Mapping[Place, T], place: Place) -> T | None:
    """What is known of a place, or else of the nearest place above it."""
    return next((known[place[:n]] for n in range(len(place), -1, -1) if place[:n] in known), None)
