"""Reads the class names of a YOLO dataset, from its `data.yaml` or a list with one name a line."""

import posixpath
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from typing import NamedTuple, cast, get_args

import yaml

from cropctl.core.limits import MAX_CLASS_KEYPOINTS, MAX_NESTING, TOO_DEEP
from cropctl.core.yaml_nodes import NestedTooDeep, compose
from cropctl.errors import InputError, suggest
from cropctl.labels.catalog import Task
from cropctl.labels.reading.label_set import DatasetLayout, LabelFile
from cropctl.labels.text import class_name, decode, first_numeric_row, show, whole_number

MOST_CLASSES = 100_000  # a table has an entry for every id up to the highest, so a stray id must not count
# Tools such as make-sense give a class list these names, but so may anything else
LIKELY_CLASS_LISTS = ("labels.txt", "labelmap.txt", "label_list.txt", "predefined_classes.txt")

_QUOTED_OR_COMMENT = re.compile(r"""(?<!\w)("[^"]*"|'[^']*')|(^|[ \t])#.*""")
_ODD = "[\xa0\u2000-\u200b\u202f\u3000]"  # spaces that come with text copied from a web page
_ODD_SPACE_IN_SYNTAX = re.compile(rf"^[ -]*{_ODD}|[:\]}}\"]{_ODD}|{_ODD}[ ]*[:#\[{{\"]")


class ClassFile(NamedTuple):
    """What a `data.yaml` or a list of class names says about its dataset."""

    names: tuple[str, ...] = ()
    task: Task | None = None
    keypoint_shape: tuple[int, int] | None = None  # how many, and the numbers in each
    flip: tuple[int, ...] = ()
    keypoint_names: tuple[tuple[str, ...], ...] = ()  # by class
    where: str = ""
    short: str = ""
    channels: int | None = None
    layout: DatasetLayout | None = None
    names_by_line: tuple[str, ...] = ()  # of a list with blank lines: the names if each blank holds an id
    scored: bool = False  # whether each row ends in a confidence, as merged detections do


def is_likely_class_list(name: str) -> bool:
    return posixpath.basename(name).lower() in LIKELY_CLASS_LISTS


def is_yaml(name: str) -> bool:
    return name.lower().endswith((".yaml", ".yml"))


def nearest_class_file(levels: Sequence[Sequence[LabelFile]]) -> ClassFile:
    """Reads the file of class names that lies nearest to the labels.

    If that is a plain list, a YAML file with the same names is used instead, since it says more.
    """
    read = ([found for file in level if (found := _read(file))] for level in levels)
    nearest = next(filter(None, read), None)
    if nearest is None:
        for file in chain.from_iterable(levels):
            if not (is_yaml(file.name) or is_likely_class_list(file.name)):  # a list of names that is empty
                return ClassFile(where=file.where, short=file.short)
        return ClassFile()
    for other in nearest[1:]:
        if other.names != nearest[0].names:
            raise InputError(
                f"{nearest[0].where} and {other.where} name different classes",
                "give the right YAML file as the labels' path, or remove one of the two",
            )
    if not any(is_yaml(found.where) for found in nearest):
        nearest += [found for level in read for found in level if found.names == nearest[0].names]
    return next((found for found in nearest if is_yaml(found.where)), nearest[0])


def dataset_layout(file: LabelFile) -> DatasetLayout:
    """Reads the paths of a `data.yaml` that the user named."""
    document = _YamlFile(file)
    if not document.keys.keys() & {"names", "nc"}:
        raise InputError(f"{file.where} has no `names`", "give a YOLO data.yaml, or the folder of the labels")
    return document.layout()


def _read(file: LabelFile) -> ClassFile | None:
    if is_likely_class_list(file.name):
        with suppress(InputError):
            return None if len(first_numeric_row(file.data)) > 4 else _read_list(file)  # an image's labels
        return None
    if file.fault:
        raise InputError(file.fault)
    if is_yaml(file.name):
        # Other YAML may lie about, such as a pipeline file, and need not even parse
        return _YamlFile(file).read() if re.search(rb"\b(names|nc)\W{0,3}:|\0", file.data) else None
    return _read_list(file)


def _read_list(file: LabelFile) -> ClassFile | None:
    text = decode(file.data, file.where).rstrip()
    lines = [class_name(line) for line in text.splitlines()]
    names = tuple(filter(None, lines))
    by_line = tuple(line or str(i) for i, line in enumerate(lines)) if len(names) < len(lines) else ()
    numbered = [re.fullmatch(rf"{i}[\s:,;]+(.+)", name) for i, name in enumerate(names)]
    if all(numbered):
        names, by_line = tuple(match[1] for match in numbered if match), ()
    return ClassFile(names, where=file.where, short=file.short, names_by_line=by_line) if names else None


def _refuse_odd_spaces(file: LabelFile) -> None:
    """YAML takes them for letters, so it would fail on another line, or quietly lose a key."""
    for number, line in enumerate(file.data.decode(errors="replace").splitlines(), 1):
        if match := _ODD_SPACE_IN_SYNTAX.search(_QUOTED_OR_COMMENT.sub(lambda m: '""' if m[1] else "", line)):
            name = unicodedata.name(re.findall(_ODD, match[0])[0]).lower()
            raise InputError(
                f"{file.where}:{number}: this line has a {name}", "type a plain space in its place"
            )


class _YamlFile:
    """A `data.yaml`, read as YAML nodes: they know their lines, and keep `no` or `010` as text."""

    def __init__(self, file: LabelFile) -> None:
        self._file, self._where = file, file.where
        _refuse_odd_spaces(file)
        try:
            root = compose(file.data, MAX_NESTING)
        except NestedTooDeep:
            raise InputError(f"{file.where} {TOO_DEEP}") from None
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            raise InputError(
                f"{file.where}:{line}: this is not valid YAML: {error.problem}",
                "write `key: value`, and indent with plain spaces",
            ) from None
        except yaml.YAMLError:
            raise InputError(f"{file.where} is not UTF-8 text", "save the file as UTF-8") from None
        pairs = self._pairs(root) if isinstance(root, yaml.MappingNode) else {}
        self.keys = {key: node for key, node in pairs.items() if not node.tag.endswith(":null")}

    def read(self) -> ClassFile | None:
        if not self.keys.keys() & {"names", "nc"}:
            return None
        names, shape = self._names(), self._keypoint_shape()
        count = shape[0] if shape else 0
        if len(names) * count > MAX_CLASS_KEYPOINTS:
            raise self._error(
                self.keys["kpt_shape"],
                f"{len(names):,} classes of {count:,} keypoints are past the limit of "
                f"{MAX_CLASS_KEYPOINTS:,} in all; correct `kpt_shape` or the classes",
            )
        keypoint_names = self._keypoint_names(names, count)
        channels = self._integer(self.keys["channels"], "`channels`") if "channels" in self.keys else None
        scored = "scored" in self.keys and self._text(self.keys["scored"]) == "true"
        return ClassFile(
            names, self._task(), shape, self._flip(count), keypoint_names, self._where, self._file.short,
            channels, self.layout(), scored=scored,
        )  # fmt: skip

    def layout(self) -> DatasetLayout:
        splits = {
            key: paths
            for key in ("train", "val", "valid", "validation", "test")
            if (paths := self._paths(key))
        }
        return DatasetLayout(self._file.name, "".join(self._paths("path")[:1]), splits)

    def _paths(self, key: str) -> list[str]:
        node = self.keys.get(key)
        items = node.value if isinstance(node, yaml.SequenceNode) else [node]
        return [item.value.replace("\\", "/") for item in items if isinstance(item, yaml.ScalarNode)]

    def _names(self) -> tuple[str, ...]:
        node, count_node = self.keys.get("names"), self.keys.get("nc")
        count = count_node and self._integer(count_node, "`nc`")
        if node is None:
            return tuple(map(str, range(count or 0)))
        if isinstance(node, yaml.MappingNode):
            self._pairs(node)
            by_id = {self._integer(key, "a class id"): self._text(name) for key, name in node.value}
        else:
            by_id = dict(enumerate(map(self._text, self._items(node, "`names`"))))
        if count_node and count != len(by_id):
            raise self._error(count_node, f"`nc` is {count} but `names` has {len(by_id)}; make them agree")
        return tuple(by_id.get(i, str(i)) for i in range(max(by_id, default=-1) + 1))

    def _task(self) -> Task | None:
        if (node := self.keys.get("task")) is None:
            return None
        if (task := self._text(node)) not in get_args(Task):
            raise self._error(node, f"there is no task {show(task)}; {suggest(task, get_args(Task))}")
        return cast(Task, task)

    def _keypoint_shape(self) -> tuple[int, int] | None:
        if (node := self.keys.get("kpt_shape")) is None:
            return None
        shape = [self._integer(item, "`kpt_shape`") for item in self._items(node, "`kpt_shape`")]
        if len(shape) != 2 or not shape[0] or shape[1] not in (2, 3):
            raise self._error(node, f"`kpt_shape` is {shape}; give [the number of keypoints, 2 or 3]")
        return shape[0], shape[1]

    def _flip(self, count: int) -> tuple[int, ...]:
        if not count or (node := self.keys.get("flip_idx")) is None:
            return ()
        flip = tuple(self._integer(item, "`flip_idx`") for item in self._items(node, "`flip_idx`"))
        if flip and sorted(flip) != list(range(count)):
            raise self._error(node, f"`flip_idx` must list each of the keypoints 0 to {count - 1} once")
        return flip

    def _keypoint_names(self, names: Sequence[str], count: int) -> tuple[tuple[str, ...], ...]:
        node = self.keys.get("kpt_names")
        listed = self._pairs(node) if count and isinstance(node, yaml.MappingNode) else {}
        by_class = []
        for i, name in enumerate(names):
            own = listed.get(str(i)) or listed.get(name)
            by_class.append(tuple(map(self._text, self._items(own, "`kpt_names`"))) if own else ())
            if own and len(by_class[-1]) != count:
                raise self._error(own, f"`kpt_names` must name all the {count} keypoints of `kpt_shape`")
        return tuple(by_class)

    def _pairs(self, node: yaml.MappingNode) -> dict[str, yaml.Node]:
        pairs = {}
        for key, value in node.value:
            if self._text(key) in pairs:
                raise self._error(key, f"the key {show(key.value)} comes twice; remove one")
            pairs[key.value] = value
        return pairs

    def _items(self, node: yaml.Node, what: str) -> list[yaml.Node]:
        if not isinstance(node, yaml.SequenceNode):
            raise self._error(node, f"{what} must be a list, in the form [a, b]")
        return list(node.value)

    def _text(self, node: yaml.Node) -> str:
        if not isinstance(node, yaml.ScalarNode) or not node.value:
            raise self._error(node, "a name must stand here; put it in quotes if it holds `:`, `#` or `[`")
        return class_name(node.value)

    def _integer(self, node: yaml.Node, what: str) -> int:
        text = self._text(node)
        try:
            value = whole_number(text, what)
        except ValueError as error:
            raise self._error(node, str(error)) from None
        if value > MOST_CLASSES:
            raise self._error(node, f"{what} is {value}; the most is {MOST_CLASSES}")
        return value

    def _error(self, node: yaml.Node, cause: str) -> InputError:
        return InputError(f"{self._where}:{node.start_mark.line + 1}: {cause}")
