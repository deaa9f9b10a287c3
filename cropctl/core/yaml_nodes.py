"""Parses YAML into nodes, which keep each value as text and know their lines."""

from typing import Any

import yaml


class NestedTooDeep(yaml.MarkedYAMLError):
    """The lists and mappings of a document lie deeper in each other than is allowed."""


def compose(text: bytes | str, deepest: int) -> yaml.Node | None:
    """Returns the document's root. Every fault in the text raises a `YAMLError`."""
    loader = _ShallowLoader(text, deepest)
    try:
        return loader.get_single_node()
    except (ValueError, OverflowError):  # PyYAML passes any escape to `chr`, and any version to `int`
        raise yaml.MarkedYAMLError(
            problem="found an escape or a version that is out of range", problem_mark=loader.get_mark()
        ) from None
    finally:
        loader.dispose()


class _ShallowLoader(yaml.SafeLoader):
    """Counts the depth, since PyYAML recurses for each level."""

    def __init__(self, text: bytes | str, deepest: int) -> None:
        super().__init__(text)
        self._levels_left = deepest

    def get_event(self) -> Any:
        event = super().get_event()  # type: ignore[no-untyped-call]
        if isinstance(event, yaml.CollectionStartEvent):
            self._levels_left -= 1
        elif isinstance(event, yaml.CollectionEndEvent):
            self._levels_left += 1
        if self._levels_left < 0:
            raise NestedTooDeep(problem_mark=event.start_mark)
        return event
