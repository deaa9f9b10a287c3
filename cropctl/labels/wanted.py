"""Which of the objects in the label files a job will use."""

from collections.abc import Sequence
from typing import NamedTuple

from cropctl.labels.model import Object


class Wanted(NamedTuple):
    """What `keep` and `crowds` leave. Classes are as the files have them, and None stands for all."""

    categories: frozenset[int] | None = None
    crowds: bool = True

    def among(self, objects: Sequence[Object]) -> Sequence[Object]:
        if self.categories is not None:
            objects = [obj for obj in objects if obj.category in self.categories]
        return objects if self.crowds else [obj for obj in objects if not obj.is_crowd_or_ignored]


EVERYTHING = Wanted()
