"""Reads YAML with every value left as text, and with the line of each.

PyYAML's own guesses would make `no` a boolean, `010` 8 and `0x224` 548, and would leave `9e-1` text. Here the
key that a value stands under decides its type.
"""

import re
from typing import Any, NamedTuple

import yaml

from cropctl.core.limits import MAX_PIPELINE_DEPTH, MAX_PIPELINE_VALUES
from cropctl.core.models import Place
from cropctl.core.yaml_nodes import NestedTooDeep, compose
from cropctl.errors import PipelineError

_NULL_TAG = "tag:yaml.org,2002:null"
_MERGE_TAG = "tag:yaml.org,2002:merge"


class _Mistake(NamedTuple):
    """A common mistake in writing YAML."""

    cause: str
    remedy: str = ""

    def error_at(self, where: str, line: int) -> PipelineError:
        return PipelineError(f"{where}:{line}: {self.cause}", self.remedy)


_NO_BREAK_SPACE = _Mistake("this line has a no-break space", "type a plain one")
_UNQUOTED_COLOUR_KEY = _Mistake("`#` starts a comment", 'put a colour in quotes, as in "#0000ff"')

# By a regular expression for the line. For these mistakes, the parser's message names only what it met next.
_MISTAKES_BY_PATTERN = {
    "\xa0": _NO_BREAK_SPACE,
    r"\$\{": _Mistake("variables are not expanded", "give the value with --set"),
    r":\s+[^\s\"']*\{stem\}": _Mistake('put a name pattern in quotes, as in "{stem}_mask"'),
    r"[{,]\s*#[0-9a-fA-F]{6}\s*:": _UNQUOTED_COLOUR_KEY,
    r":\s+#[0-9a-fA-F]{3}": _Mistake("`#` starts a comment", "write a colour as [255, 0, 0]"),
}
# By words in the parser's message, since PyYAML's errors have no codes.
_REMEDIES_BY_WORDS = {
    "'\\t'": "indent with spaces, not tabs",
    "alias": 'put a value that starts with * in quotes, as in "*.png"',
    "escape": "write a Windows path in single quotes, or with /",
    "mapping values are not allowed": "check the indentation, and put text that holds `: ` in quotes",
    "'`'": "remove the ``` lines that came with a paste",
    "another document": "keep one pipeline in a file",
}
_COMMENTED_COLOUR = re.compile(r"[ \t]*#[0-9a-fA-F]{6}[ \t]*:[ \t]*-?\d")


class YamlDocument(NamedTuple):
    tree: Any  # lists, dicts, text and None
    lines: dict[Place, int]  # the line of each place in the tree


def parse_yaml(text: bytes | str, where: str) -> YamlDocument:
    """Parses a document. `where` is the file or the flag that it came from, for errors."""
    try:
        root = compose(text, MAX_PIPELINE_DEPTH)
    except NestedTooDeep:
        raise _too_deep(where) from None
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, where) from None
    except yaml.YAMLError as error:
        reason = str(error).splitlines()[0]
        raise PipelineError(f"{where} is not YAML text ({reason})", "save it as UTF-8") from None
    if root is None:
        return YamlDocument(None, {})
    _refuse_commented_colours(str(root.start_mark.buffer), where)
    reader = _NodeReader(where)
    tree = reader.read(root, place=(), depth=0)
    return YamlDocument(tree, reader.lines)


def _too_deep(where: str) -> PipelineError:
    return PipelineError(f"{where} nests deeper than the limit of {MAX_PIPELINE_DEPTH}", "flatten it")


def _syntax_error(error: yaml.MarkedYAMLError, where: str) -> PipelineError:
    """Turns the parser's error into one with the line of the mistake, and a remedy."""
    cause = ": ".join(part for part in (error.context, error.problem) if part)
    mark = error.problem_mark
    is_unclosed = "flow" in cause or "scanning" in cause  # a bracket or a quote, so show where it opens
    if is_unclosed and error.context and error.context_mark:
        mark = error.context_mark
    line = mark.line + 1 if mark else 1
    text_lines = str(mark.buffer).splitlines() if mark else []

    for suspect in (line, line - 1):  # a mistake is often noticed only on the next line
        if not 1 <= suspect <= len(text_lines):
            continue
        for pattern, mistake in _MISTAKES_BY_PATTERN.items():
            if re.search(pattern, text_lines[suspect - 1]):
                return mistake.error_at(where, suspect)
    for words, remedy in _REMEDIES_BY_WORDS.items():
        if words in cause:
            return PipelineError(f"{where}:{line}: {cause}", remedy)
    return PipelineError(f"{where}:{line}: {cause}", "check brackets and indentation")


def _refuse_commented_colours(text: str, where: str) -> None:
    """Refuses a line such as `#0000ff: 1`. That is valid YAML, but a mask's map would lose a whole class."""
    for number, line in enumerate(text.splitlines(), 1):
        if _COMMENTED_COLOUR.match(line):
            cause, remedy = _UNQUOTED_COLOUR_KEY
            raise PipelineError(f"{where}:{number}: {cause}", f"{remedy}, or delete the line")


class _NodeReader:
    """Turns YAML's nodes into plain values, within the limits on depth and size."""

    def __init__(self, where: str) -> None:
        self._where = where
        self._value_count = 0
        self.lines: dict[Place, int] = {}

    def read(self, node: yaml.Node, place: Place, depth: int) -> Any:
        if depth > MAX_PIPELINE_DEPTH:  # through aliases
            raise _too_deep(self._where)
        self._value_count += 1
        if self._value_count > MAX_PIPELINE_VALUES:
            raise PipelineError(
                f"{self._where} has more than {MAX_PIPELINE_VALUES:,} values with its aliases written out",
                "use fewer",
            )
        self.lines.setdefault(place, _line_of(node))
        if isinstance(node, yaml.SequenceNode):
            return [self.read(item, (*place, index), depth + 1) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._read_mapping(node, place, depth + 1)
        if node.tag != _NULL_TAG:
            return node.value
        is_in_list = bool(place) and isinstance(place[-1], int)
        if is_in_list and node.value:  # there `null` can only be a name, such as a class's
            return node.value
        return None

    def _read_mapping(self, node: yaml.MappingNode, place: Place, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        nodes_to_merge: list[yaml.Node] = []  # the values of `<<`
        for key, value in node.value:
            if key.tag == _MERGE_TAG:
                if isinstance(value, yaml.SequenceNode):
                    nodes_to_merge.extend(value.value)
                else:
                    nodes_to_merge.append(value)
                continue
            mistake = _mistake_in_key(key, value, in_braces=bool(node.flow_style))
            if mistake:
                raise mistake.error_at(self._where, _line_of(key))
            key_place = (*place, key.value)
            if key.value in mapping:
                raise PipelineError(
                    f"{self._where}:{_line_of(key)}: `{key.value}` is also on line {self.lines[key_place]}",
                    "keep one",
                )
            self.lines[key_place] = _line_of(key)
            mapping[key.value] = self.read(value, key_place, depth)

        for other in nodes_to_merge:
            if not isinstance(other, yaml.MappingNode):
                raise PipelineError(f"{self._where}:{_line_of(other)}: `<<` can merge only keys with values")
            mapping = self.read(other, place, depth) | mapping
        return mapping


def _line_of(node: yaml.Node) -> int:
    return node.start_mark.line + 1


def _mistake_in_key(key: yaml.Node, value: yaml.Node, in_braces: bool) -> _Mistake | None:
    """Finds the mistakes that are valid YAML, in which a part of the value has become a key."""
    if not isinstance(key, yaml.ScalarNode):
        return _Mistake("a key must be a word", "put text that starts with { or [ in quotes")
    if key.style:  # a key in quotes is meant as it is
        return None
    if "\xa0" in key.value:
        return _NO_BREAK_SPACE
    match = re.match(r"(\w+):? ?\{", key.value)
    if match:
        return _Mistake(f"`{match[1]}` needs a colon and a space after it, as in `{match[1]}: {{...}}`")
    if in_braces and value.value == "" and re.fullmatch(r"-?[\d.]+[)%]?", key.value):
        return _Mistake(
            f"the comma before `{key.value}` ends the value",
            'write decimals with a point, lists in [ ], and a colour in a map as "0,0,255"',
        )
    return None
