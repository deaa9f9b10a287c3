"""Which declared split an image is in, for the rules that keep those splits apart."""

from typing import TYPE_CHECKING

from cropctl.config.keys import OutputConfig
from cropctl.sources.source import Source

if TYPE_CHECKING:
    from cropctl.sources.splits.given import GivenSplits


class Sides:
    """Tells the splits that the dataset declares from those that are drawn."""

    def __init__(self, output: OutputConfig, given: "GivenSplits | None") -> None:
        self._output, self._given = output, given
        self.are_declared = output.split == "folders" or bool(given and len(given.names) > 1)

    def declared_split(self, source: Source) -> str | None:
        if self._given:
            return next(iter(self._given.splits_of(source)), None)
        if self._output.split == "folders" and "/" in source.origin:
            return source.origin.partition("/")[0]
        return None

    def is_drawn(self, source: Source) -> bool:
        if self._given:
            return self._given.is_divided(source)
        return bool(self._output.shares)


def precedence(split: str | None) -> tuple[int, str]:
    """Sorts first the split that keeps a shared image. Scores are only comparable if `test` stays whole."""
    name = (split or "").lower()
    if name.startswith("test"):
        return 0, name
    if name.startswith("val"):
        return 1, name
    if not name.startswith("train"):
        return 2, name
    if name != "train":
        return 3, name
    return 4, name
