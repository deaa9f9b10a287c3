"""Reads the class names of a dataset in text files, from its `data.yaml` or a list with one name a line."""

import posixpath
import re
import unicodedata
from collections.abc import Collection, Sequence
from itertools import chain
from typing import NamedTuple, cast, get_args

import yaml

from cropctl.core.limits import MAX_CLASS_KEYPOINTS, MAX_NESTING, TOO_DEEP
from cropctl.core.yaml_nodes import NestedTooDeep, compose
from cropctl.errors import InputError, PipelineError, suggest, unreadable
from cropctl.labels.catalog import MOST_CLASSES, Task
from cropctl.labels.formats.label_set import DatasetLayout, LabelFile
from cropctl.labels.similar_classes import classes_flag
from cropctl.labels.text import class_name, decode, first_numeric_row, show, whole_number
from cropctl.storage import open_folder
from cropctl.storage.locations import split_location

# Tools such as make-sense give a class list these names, but so may anything else
LIKELY_CLASS_LISTS = ("labels.txt", "labelmap.txt", "label_list.txt", "predefined_classes.txt")

_SPLIT_KEYS = ("train", "val", "valid", "validation", "test")
_QUOTED_OR_COMMENT = re.compile(r"""(?<!\w)("[^"]*"|'[^']*')|(^|[ \t])#.*""")
_ODD = "[\xa0\u2000-\u200b\u202f\u3000]"  # spaces that come with text copied from a web page
_ODD_SPACE_IN_SYNTAX = re.compile(rf"^[ -]*{_ODD}|[:\]}}\"]{_ODD}|{_ODD}[ ]*[:#\[{{\"]")

KeypointShape = tuple[int, int]  # how many keypoints, and the numbers in each


class ClassFile(NamedTuple):
    """What a `data.yaml` or a list of class names says about its dataset."""

    names: tuple[str, ...] = ()
    task: Task | None = None
    keypoint_shape: KeypointShape | None = None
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
    """Reads the file of class names that lies nearest to the labels. `levels` are folders, nearest first.

    If that file is a plain list, a YAML file with the same names is used instead, since it says more.
    """
    for depth, level in enumerate(levels):
        class_files = _read_class_files(level)
        if class_files:
            _check_names_agree(class_files)
            return _fullest(class_files, farther_levels=levels[depth + 1 :])
    for file in chain.from_iterable(levels):
        if not (is_yaml(file.name) or is_likely_class_list(file.name)):  # a list of names that is empty
            return ClassFile(where=file.where, short=file.short)
    return ClassFile()


def _check_names_agree(class_files: Sequence[ClassFile]) -> None:
    first, *others = class_files
    for other in others:
        if other.names != first.names:
            raise InputError(
                f"{first.where} and {other.where} name different classes",
                "give the right YAML file as the labels' path, or remove one of the two",
            )


def _fullest(nearest: list[ClassFile], farther_levels: Sequence[Sequence[LabelFile]]) -> ClassFile:
    for class_file in nearest:
        if is_yaml(class_file.where):
            return class_file
    for class_file in _read_class_files(list(chain.from_iterable(farther_levels))):
        if is_yaml(class_file.where) and class_file.names == nearest[0].names:
            return class_file
    return nearest[0]


def _read_class_files(files: Sequence[LabelFile]) -> list[ClassFile]:
    """Reads those of the files that name classes."""
    class_files = []
    for file in files:
        class_file = _read_class_file(file)
        if class_file:
            class_files.append(class_file)
    return class_files


def _read_class_file(file: LabelFile) -> ClassFile | None:
    if is_likely_class_list(file.name):
        if len(first_numeric_row(file.data)) > 4:  # an image's labels
            return None
        try:
            return _read_list(file)
        except InputError:
            return None
    file.check_was_read()
    if not is_yaml(file.name):
        return _read_list(file)
    # Other YAML may lie about, such as a pipeline file, and need not even parse
    if not re.search(rb"\b(names|nc)\W{0,3}:|\0", file.data):
        return None
    document = _DataYaml(file)
    return document.class_file() if document.has_classes else None


def _read_list(file: LabelFile) -> ClassFile | None:
    lines = [class_name(line) for line in decode(file.data, file.where).rstrip().splitlines()]
    names = tuple(line for line in lines if line)
    if not names:
        return None
    class_file = ClassFile(names, where=file.where, short=file.short)
    without_ids = _without_ids(names)
    if without_ids:
        return class_file._replace(names=without_ids)
    if len(names) < len(lines):
        return class_file._replace(names_by_line=tuple(line or str(i) for i, line in enumerate(lines)))
    return class_file


def read_class_names(location: str) -> list[str]:
    """Reads the list that the user gives as `classes`. Raises a `PipelineError` for a bad file."""
    parent, name = split_location(location)
    folder = open_folder(parent)
    where = folder.describe(name)
    try:
        class_file = _read_list(LabelFile(name, where, folder.read(name)))
    except InputError as error:
        raise PipelineError.from_error(error) from None
    except OSError as error:
        raise PipelineError(unreadable(where, error).cause, "check the path of the classes") from None
    if not class_file:
        raise PipelineError(f"{where} is empty", "write the name of a class on each line, in id order")
    by_line = class_file.names_by_line
    blanks = {line for line, name in enumerate(by_line) if name not in class_file.names}
    if blanks and not _is_double_spaced(blanks, len(by_line)):
        raise PipelineError(
            f"{where}:{min(blanks) + 1}: this line is blank, which tools count differently",
            "remove it, or give its id a name",
        )
    return list(class_file.names)


def _without_ids(lines: Sequence[str]) -> tuple[str, ...]:
    """Returns the names in a list such as `0: cat`, `1: dog`, or nothing if a line lacks its id."""
    names = []
    for class_id, line in enumerate(lines):
        match = re.fullmatch(rf"{class_id}[\s:,;]+(.+)", line)
        if not match:
            return ()
        names.append(match[1])
    return tuple(names)


def reconcile_class_list(
    declared: ClassFile, ids: Collection[int], listed: Sequence[str] | None
) -> ClassFile:
    """Returns what a YOLO set's file of names means, given the ids that its rows use and `input.classes`.

    Raises an `InputError` if the list has two readings, or cannot be the list of these ids.
    """
    may_be_anything = is_likely_class_list(declared.short)
    if may_be_anything and listed:
        return ClassFile()
    if declared.names_by_line:
        declared = declared._replace(names=_names_despite_blanks(declared, ids, listed))
    count = len(declared.names)
    needed = max(ids, default=-1) + 1
    is_empty = bool(declared.short) and not count
    # Past the end of a list that is surely the set's, an id is a fault of its row and fails one image.
    if needed > count and (may_be_anything or is_empty) and not listed:
        names = [*declared.names, *map(str, range(count, needed))]
        raise InputError(
            f"{declared.where} names {count} of the {needed} classes that the labels use",
            f"complete it, or name the others by their ids with {classes_flag(names)}",
        )
    return declared


def _names_despite_blanks(
    declared: ClassFile, ids: Collection[int], listed: Sequence[str] | None
) -> tuple[str, ...]:
    """Decides whether a blank line holds an id. Tools disagree, but often only one reading fits the ids."""
    skipping_blanks = declared.names
    counting_blanks = declared.names_by_line
    if listed and tuple(listed) in (skipping_blanks, counting_blanks):
        return tuple(listed)
    blanks = {line for line, name in enumerate(counting_blanks) if name not in skipping_blanks}
    highest_id = max(ids, default=-1)
    if highest_id < min(blanks, default=0):
        return skipping_blanks
    can_skip = highest_id < len(skipping_blanks)
    if not can_skip and blanks.isdisjoint(ids):
        return counting_blanks
    if can_skip and _is_double_spaced(blanks, len(counting_blanks)):
        return skipping_blanks
    remedy = f"let each hold an id with {classes_flag(counting_blanks)}"
    if can_skip:
        remedy += f", or skip them with {classes_flag(skipping_blanks)}"
    raise InputError(f"{declared.where} has blank lines, which tools count differently", remedy)


def _is_double_spaced(blanks: set[int], line_count: int) -> bool:
    """True if every other line is blank, as when Windows saves text whose lines end in CR LF already."""
    return len(blanks) > 1 and blanks == set(range(1, line_count, 2))


def dataset_layout(file: LabelFile) -> DatasetLayout:
    """Reads the paths of a `data.yaml` that the user named."""
    document = _DataYaml(file)
    if not document.has_classes:
        raise InputError(f"{file.where} has no `names`", "give a YOLO data.yaml, or the folder of the labels")
    return document.layout()


def _refuse_odd_spaces(file: LabelFile) -> None:
    """Refuses spaces that YAML takes for letters: it would fail on another line, or quietly lose a key."""
    for number, line in enumerate(file.data.decode(errors="replace").splitlines(), 1):
        syntax = _QUOTED_OR_COMMENT.sub(lambda match: '""' if match[1] else "", line)
        odd = _ODD_SPACE_IN_SYNTAX.search(syntax)
        if odd:
            name = unicodedata.name(re.findall(_ODD, odd[0])[0]).lower()
            raise InputError(
                f"{file.where}:{number}: this line has a {name}", "type a plain space in its place"
            )


class _DataYaml:
    """A `data.yaml`, read as YAML nodes: they know their lines, and keep `no` or `010` as text."""

    def __init__(self, file: LabelFile) -> None:
        self._file = file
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
        self._nodes = {key: node for key, node in pairs.items() if not node.tag.endswith(":null")}

    @property
    def has_classes(self) -> bool:
        return "names" in self._nodes or "nc" in self._nodes

    def class_file(self) -> ClassFile:
        names = self._names()
        keypoint_shape = self._keypoint_shape()
        keypoint_count = keypoint_shape[0] if keypoint_shape else 0
        if len(names) * keypoint_count > MAX_CLASS_KEYPOINTS:
            raise self._error(
                self._nodes["kpt_shape"],
                f"{len(names):,} classes of {keypoint_count:,} keypoints are past the limit of "
                f"{MAX_CLASS_KEYPOINTS:,} in all",
                "correct `kpt_shape` or the classes",
            )
        return ClassFile(
            names,
            keypoint_shape=keypoint_shape,
            keypoint_names=self._keypoint_names(names, keypoint_count),
            channels=self._optional_integer("channels"),
            scored="scored" in self._nodes and self._text(self._nodes["scored"]) == "true",
            task=self._task(),
            flip=self._flip(keypoint_count),
            layout=self.layout(),
            where=self._file.where,
            short=self._file.short,
        )

    def layout(self) -> DatasetLayout:
        splits = {}
        for key in _SPLIT_KEYS:
            paths = self._paths(key)
            if paths:
                splits[key] = paths
        roots = self._paths("path")
        return DatasetLayout(self._file.name, roots[0] if roots else "", splits)

    def _paths(self, key: str) -> list[str]:
        node = self._nodes.get(key)
        items = node.value if isinstance(node, yaml.SequenceNode) else [node]
        return [item.value.replace("\\", "/") for item in items if isinstance(item, yaml.ScalarNode)]

    def _names(self) -> tuple[str, ...]:
        count = self._optional_integer("nc")
        node = self._nodes.get("names")
        if node is None:
            return tuple(map(str, range(count or 0)))
        if isinstance(node, yaml.MappingNode):
            self._pairs(node)  # refuses an id that comes twice
            by_id = {self._integer(key, "a class id"): self._text(name) for key, name in node.value}
        else:
            by_id = dict(enumerate(map(self._text, self._items(node, "`names`"))))
        if count is not None and count != len(by_id):
            raise self._error(
                self._nodes["nc"], f"`nc` is {count} but `names` has {len(by_id)}", "make them agree"
            )
        return tuple(by_id.get(i, str(i)) for i in range(max(by_id, default=-1) + 1))

    def _task(self) -> Task | None:
        node = self._nodes.get("task")
        if node is None:
            return None
        task = self._text(node)
        if task not in get_args(Task):
            raise self._error(node, f"there is no task {show(task)}", suggest(task, get_args(Task)))
        return cast(Task, task)

    def _keypoint_shape(self) -> KeypointShape | None:
        node = self._nodes.get("kpt_shape")
        if node is None:
            return None
        shape = self._integers(node, "`kpt_shape`")
        if len(shape) != 2 or not shape[0] or shape[1] not in (2, 3):
            raise self._error(node, f"`kpt_shape` is {shape}", "give [the number of keypoints, 2 or 3]")
        return shape[0], shape[1]

    def _flip(self, count: int) -> tuple[int, ...]:
        node = self._nodes.get("flip_idx")
        if not count or node is None:
            return ()
        flip = self._integers(node, "`flip_idx`")
        if flip and sorted(flip) != list(range(count)):
            raise self._error(node, f"`flip_idx` must list each of the keypoints 0 to {count - 1} once")
        return tuple(flip)

    def _keypoint_names(self, class_names: Sequence[str], count: int) -> tuple[tuple[str, ...], ...]:
        node = self._nodes.get("kpt_names")
        lists = self._pairs(node) if count and isinstance(node, yaml.MappingNode) else {}
        by_class: list[tuple[str, ...]] = []
        for class_id, name in enumerate(class_names):
            listed = lists.get(str(class_id)) or lists.get(name)
            if listed is None:
                by_class.append(())
                continue
            names = tuple(map(self._text, self._items(listed, "`kpt_names`")))
            if len(names) != count:
                raise self._error(listed, f"`kpt_names` must name all the {count} keypoints of `kpt_shape`")
            by_class.append(names)
        return tuple(by_class)

    def _pairs(self, node: yaml.MappingNode) -> dict[str, yaml.Node]:
        pairs = {}
        for key, value in node.value:
            if self._text(key) in pairs:
                raise self._error(key, f"the key {show(key.value)} comes twice", "remove one")
            pairs[key.value] = value
        return pairs

    def _items(self, node: yaml.Node, what: str) -> list[yaml.Node]:
        if not isinstance(node, yaml.SequenceNode):
            raise self._error(node, f"{what} must be a list, in the form [a, b]")
        return list(node.value)

    def _text(self, node: yaml.Node) -> str:
        if not isinstance(node, yaml.ScalarNode) or not node.value:
            raise self._error(node, "a name must stand here", "put it in quotes if it holds `:`, `#` or `[`")
        return class_name(node.value)

    def _optional_integer(self, key: str) -> int | None:
        if key not in self._nodes:
            return None
        return self._integer(self._nodes[key], f"`{key}`")

    def _integers(self, node: yaml.Node, what: str) -> list[int]:
        return [self._integer(item, what) for item in self._items(node, what)]

    def _integer(self, node: yaml.Node, what: str) -> int:
        text = self._text(node)
        try:
            value = whole_number(text, what)
        except ValueError as error:
            raise self._error(node, str(error)) from None
        if value > MOST_CLASSES:
            raise self._error(node, f"{what} is {value}", f"the most is {MOST_CLASSES}")
        return value

    def _error(self, node: yaml.Node, cause: str, remedy: str = "") -> InputError:
        return InputError(f"{self._file.where}:{node.start_mark.line + 1}: {cause}", remedy)
