"""`Provider`: what a kind of input must answer."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cropctl import labels
from cropctl.core.table import Table
from cropctl.core.types import Record, Role
from cropctl.sources.job import PredictionShape
from cropctl.sources.search import Search
from cropctl.sources.source import Source


class Inherited(NamedTuple):
    """What an input says of all its samples."""

    classes: Sequence[str] | None = None
    catalog: Record | None = None
    named_classes: Sequence[str] = ()  # in id order, where the sources' rows give their classes by name
    named_object_classes: Sequence[str] = ()  # in id order, where the rows have objects


class Provider(ABC):
    """Turns the listing of `input.images` into sources. Only `claims` and `sources` must be written."""

    takes_name_pattern = False  # it minds `input.name`
    takes_columns = False  # `input.table` may name the input's own columns

    def __init__(self, search: Search) -> None:
        self.search = search
        self.listing = search.inputs.images
        self.root = search.inputs.roots["images"]

    @abstractmethod
    def claims(self) -> bool:
        """True if the input is of this kind."""

    @abstractmethod
    def sources(self) -> Iterator[Source]:
        """Yields the sources in any order, each with a key of its own."""

    def inherited(self) -> Inherited:
        """Is asked once all the sources are yielded."""
        return Inherited()

    def name_of(self, source: Source) -> str:
        """Returns what errors call the source."""
        return self.root.show_picture(source.files["image"], source.key)

    def may_lack_files(self, roles: Sequence[Role]) -> bool:
        """True if `check_files` must be asked of each source."""
        return len(roles) > 1

    def check_files(self, source: Source, roles: Sequence[Role]) -> None:
        """Raises an `InputError` if the source lacks a file that it needs, such as its mask."""
        self.search.companions.check_has_all(source, self.name_of(source), roles)

    def prediction_shape(self, sources: Table[Source]) -> PredictionShape | None:
        """Returns what the files must be like, if they are a model's predictions."""
        return None

    def map_catalog(self, shape: PredictionShape) -> "labels.Catalog | None":
        """Returns the classes of the objects that are traced from such predictions."""
        return None
