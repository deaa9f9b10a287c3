"""What a kind of input must answer."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cropctl import labels
from cropctl.config.keys import Config
from cropctl.core.findings import Findings
from cropctl.core.progress import Advance
from cropctl.core.table import Table
from cropctl.core.types import Record, Role
from cropctl.sources.companions import Companions
from cropctl.sources.inputs import Inputs
from cropctl.sources.job import PredictionShape
from cropctl.sources.omissions import Omissions
from cropctl.sources.source import Source


class Search(NamedTuple):
    """What is at hand while sources are being found."""

    config: Config
    inputs: Inputs
    companions: Companions
    findings: Findings
    advance: Advance  # call it with 0 during long work, to keep the progress bar alive
    read_files: set[str]  # add to it the images' files that are no images, and yet are read
    omissions: Omissions  # ask it which columns and members to keep, and tell it what would be lost


class Inherited(NamedTuple):
    """What an input says of all its samples."""

    classes: Sequence[str] | None = None
    catalog: Record | None = None
    named_classes: Sequence[str] = ()  # in id order, where the sources' rows give their classes by name


class Provider(ABC):
    """Turns the listing of `input.images` into sources. Only `claims` and `sources` must be written."""

    takes_name_pattern = False  # whether it minds `input.name`
    takes_columns = False  # whether `input.table` may name the input's own columns

    def __init__(self, search: Search) -> None:
        self.search, self.listing, self.root = search, search.inputs.images, search.inputs.roots["images"]

    @abstractmethod
    def claims(self) -> bool:
        """Whether the input is of this kind."""

    @abstractmethod
    def sources(self) -> Iterator[Source]:
        """Yields the sources in any order, each with a key of its own."""

    def inherited(self) -> Inherited:
        """It is asked once all the sources are yielded."""
        return Inherited()

    def name_of(self, source: Source) -> str:
        """What errors call the source."""
        return self.root.show_picture(source.files["image"], source.key)

    def with_all_files(self, source: Source, roles: Sequence[Role]) -> Source:
        """Adds the source's mask and pair. Raises an `InputError` if a file that it needs is missing."""
        return self.search.companions.attached(source, self.name_of(source), roles) if roles[1:] else source

    def prediction_shape(self, sources: Table[Source]) -> PredictionShape | None:
        """What the files must be like, if they are a model's predictions."""
        return None

    def map_catalog(self, like: PredictionShape) -> "labels.Catalog | None":
        """The classes of the objects that are traced from such predictions."""
        return None
