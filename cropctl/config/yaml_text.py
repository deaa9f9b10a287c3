"""YAML with every value left as text, and the line of each.

PyYAML's own guesses would make `no` a boolean, `010` 8 and `0x224` 548, and would leave `9e-1` text. Here the
key that a value stands under decides what it is.
"""

import re
from typing import Any

import yaml

from cropctl.core.limits import MAX_PIPELINE_DEPTH, MAX_PIPELINE_VALUES
from cropctl.core.models import Place
from cropctl.core.yaml_nodes import NestedTooDeep, compose
from cropctl.errors import PipelineError

_NULL, _MERGE = "tag:yaml.org,2002:null", "tag:yaml.org,2002:merge"
_WAYS_OUT = {
    "'\\t'": "indent with spaces, not tabs",
    "alias": 'put a value that starts with * in quotes, as in "*.png"',
    "escape": "write a Windows path in single quotes, or with /",
    "mapping values are not allowed": "check the indentation, and put text that holds `: ` in quotes",
    "'`'": "remove the ``` lines that came with a paste",
    "another document": "keep one pipeline in a file",
}
_COLOUR_KEY = '`#` starts a comment; put a colour in quotes, as in "#0000ff"'
_COMMENTED_COLOUR = re.compile(r"[ \t]*#[0-9a-fA-F]{6}[ \t]*:[ \t]*-?\d")
# The parser's own words for these name only what it met next.
_SLIPS = {
    "\xa0": "this line has a no-break space; type a plain one",
    r"\$\{": "variables are not expanded; give the value with --set",
    r":\s+[^\s\"']*\{stem\}": 'put a name pattern in quotes, as in "{stem}_mask"',
    r"[{,]\s*#[0-9a-fA-F]{6}\s*:": _COLOUR_KEY,
    r":\s+#[0-9a-fA-F]{3}": "`#` starts a comment; write a colour as [255, 0, 0]",
}


def parse(text: bytes | str, where: str) -> tuple[Any, dict[Place, int]]:
    """Returns the document as lists, dicts and text, and the line of each place in it."""
    reader = _Reader(where)
    try:
        root = compose(text, MAX_PIPELINE_DEPTH)
    except NestedTooDeep:
        raise _too_deep(where) from None
    except yaml.MarkedYAMLError as error:
        cause = ": ".join(filter(None, (error.context, error.problem)))
        unclosed = error.context_mark if error.context and ("flow" in cause or "scanning" in cause) else None
        mark = unclosed or error.problem_mark
        raise PipelineError(f"{where}:{_explained(cause, mark)}") from None
    except yaml.YAMLError as error:
        raise PipelineError(
            f"{where} is not YAML text ({str(error).splitlines()[0]})", "save it as UTF-8"
        ) from None
    for number, line in enumerate(str(root.start_mark.buffer).splitlines() if root else (), 1):
        if _COMMENTED_COLOUR.match(line):  # valid YAML, but a whole class of a mask's map would be lost
            raise PipelineError(f"{where}:{number}: {_COLOUR_KEY}, or delete the line")
    return (reader.read(root, ()) if root else None), reader.lines


def _too_deep(where: str) -> PipelineError:
    return PipelineError(f"{where} nests deeper than the limit of {MAX_PIPELINE_DEPTH}", "flatten it")


def _explained(cause: str, mark: yaml.Mark | None) -> str:
    """The line's number, the cause and the way out."""
    number, lines = (mark.line, str(mark.buffer).splitlines()) if mark else (0, [])
    # A slip is often noticed only on the next line.
    for at in (number, number - 1):
        for sign, words in _SLIPS.items():
            if 0 <= at < len(lines) and re.search(sign, lines[at]):
                return f"{at + 1}: {words}"
    way_out = next((w for sign, w in _WAYS_OUT.items() if sign in cause), "check brackets and indentation")
    return f"{number + 1}: {cause}; {way_out}"


class _Reader:
    """Turns YAML's nodes into plain values, within the limits on depth and size."""

    def __init__(self, where: str) -> None:
        self._where, self._values = where, 0
        self.lines: dict[Place, int] = {}

    def read(self, node: yaml.Node, place: Place, depth: int = 0) -> Any:
        if depth > MAX_PIPELINE_DEPTH:  # through aliases
            raise _too_deep(self._where)
        self._values += 1
        if self._values > MAX_PIPELINE_VALUES:
            raise PipelineError(
                f"{self._where} has more than {MAX_PIPELINE_VALUES:,} values with its aliases written out",
                "use fewer",
            )
        self.lines.setdefault(place, node.start_mark.line + 1)
        if isinstance(node, yaml.SequenceNode):
            return [self.read(item, (*place, n), depth + 1) for n, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, place, depth + 1)
        # In a list `null` can only be a name, such as a class's.
        is_name = node.value and place and isinstance(place[-1], int)
        return None if node.tag == _NULL and not is_name else node.value

    def _mapping(self, node: yaml.MappingNode, place: Place, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: list[yaml.Node] = []
        for key, value in node.value:
            where = f"{self._where}:{key.start_mark.line + 1}"
            if key.tag == _MERGE:
                merged += value.value if isinstance(value, yaml.SequenceNode) else [value]
            elif not isinstance(key, yaml.ScalarNode):
                raise PipelineError(
                    f"{where}: a key must be a word", "put text that starts with { or [ in quotes"
                )
            elif slip := _slip_in_key(key, value, bool(node.flow_style)):
                raise PipelineError(f"{where}: {slip}")
            elif key.value in own:
                raise PipelineError(
                    f"{where}: `{key.value}` is also on line {self.lines[*place, key.value]}", "keep one"
                )
            else:
                self.lines[*place, key.value] = key.start_mark.line + 1
                own[key.value] = self.read(value, (*place, key.value), depth)
        for other in merged:
            if not isinstance(other, yaml.MappingNode):
                raise PipelineError(
                    f"{self._where}:{other.start_mark.line + 1}: `<<` can merge only keys with values"
                )
            own = self.read(other, place, depth) | own
        return own


def _slip_in_key(key: yaml.ScalarNode, value: yaml.Node, in_braces: bool) -> str | None:
    """Slips that are valid YAML, in which a part of the value has become a key."""
    if key.style:
        return None
    if "\xa0" in key.value:
        return _SLIPS["\xa0"]
    if match := re.match(r"(\w+):? ?\{", key.value):
        return f"`{match[1]}` needs a colon and a space after it, as in `{match[1]}: {{...}}`"
    if in_braces and value.value == "" and re.fullmatch(r"-?[\d.]+[)%]?", key.value):
        return (
            f"the comma before `{key.value}` ends the value; write decimals with a point, lists in [ ], "
            'and a colour in a map as "0,0,255"'
        )
    return None
