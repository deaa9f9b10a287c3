"""All that is the same for every shard of a job."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from cropctl.config.keys import Config
from cropctl.core.seeded import draw_share
from cropctl.core.types import Role
from cropctl.dataset.formats.writer import ShardSettings
from cropctl.dataset.output import OutputFolder
from cropctl.sources.source import THINNED_SPLIT, FileRef, Source
from cropctl.storage.folder import Folder

if TYPE_CHECKING:
    from cropctl.labels import Catalog


class Root(NamedTuple):
    """A folder that is read. Receipts keep messages, so its `label` ignores the working directory."""

    folder: Folder
    label: str

    def show(self, name: str) -> str:
        return f"{self.label}/{name}" if self.label else name

    def show_picture(self, ref: FileRef, key: str) -> str:
        return f"{key} in {self.show(ref.name)}" if ref.slot else self.show(ref.name)

    def inside(self, key: str) -> "Root":
        """For reading a sample in a shard, whose errors must say which one."""
        return Root(self.folder, f"{key} in {self.label}")


class Predictions(NamedTuple):
    """What every prediction of a job must be like."""

    scale: int
    channels: int
    dtype: str
    palette: bytes | None
    model: str  # a file that is like this


@dataclass(frozen=True)
class Job:
    config: Config
    roots: Mapping[str, Root]
    output: OutputFolder
    roles: Sequence[Role]
    classes: Sequence[str] | None
    catalog: "Catalog | None"
    extras: Sequence[str]
    predictions: Predictions | None
    stamp: str  # changes with anything that every shard depends on

    def show(self, ref: FileRef) -> str:
        return self.roots[ref.root].show(ref.name)

    def show_source(self, source: Source) -> str:
        if self.joins:
            return f"the tiles of {source.origin}"
        return self.roots["images"].show_picture(source.parts[0].refs["image"], source.key)

    @property
    def waits(self) -> int:
        """How many threads it takes, beyond those that compute, to hide the waiting for a remote store."""
        return max(folder.waits for folder in (self.output.folder, *(r.folder for r in self.roots.values())))

    def may_thin(self, split: str | None, key: str) -> bool:
        """Whether `keep_empty` drops this sample, should it be empty."""
        share = self.config.output.keep_empty
        return (
            share < 1
            and split in (None, THINNED_SPLIT)
            and draw_share("keep_empty", self.config.seed, key) >= share
        )

    @cached_property
    def needs_survey(self) -> bool:
        """Whether headers must be read before samples are dealt: for their number, or their one shape."""
        return self.config.output.format == "npy" or any(step.multiplies for step in self.config.steps)

    @cached_property
    def joins(self) -> bool:
        """Whether each source is all the tiles of an image."""
        return self.config.stored_join is not None

    @cached_property
    def carries_objects(self) -> bool:
        return bool(self.catalog) and not self.config.makes_chips

    def shard_settings(self) -> ShardSettings:
        output, label_writer, object_classes = self.config.output, None, None
        if self.catalog and self.carries_objects:
            from cropctl.labels import writer_for

            object_classes = self.catalog.names
            if output.format == "files":
                label_writer = writer_for(output.labels or self.catalog.format, self.catalog)
        image_folder = "predictions" if self.predictions else "images"
        return ShardSettings(
            image_folder, self.classes, label_writer, self.extras, self.roles, object_classes
        )
