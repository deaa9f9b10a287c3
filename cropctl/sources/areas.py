"""`input.area`: finds the part of each image that the ground truth covers.

An area is read as labels are, so it is matched with images by name or by place, and parsed in a worker.
This module brings the label readers with it.
"""

from functools import partial

from cropctl import labels
from cropctl.core.table import Table
from cropctl.errors import PipelineError
from cropctl.labels.formats.label_files import FoundLabels
from cropctl.sources.label_checks import read_scene_headers
from cropctl.sources.name_patterns import LabelMatcher
from cropctl.sources.object_labels import folder_in_errors, page_of
from cropctl.sources.search import Search
from cropctl.sources.source import Source
from cropctl.sources.stamps import labels_stamp, stamp_with


class Areas:
    """The area of each image that has one."""

    def __init__(self, search: Search, found: FoundLabels, sources: Table[Source]) -> None:
        self._search = search
        self._where = found.where
        self._folder_in_errors = folder_in_errors(found, search.config.output.path)
        self._set = labels.open_labels(
            found,
            images=[source.name for source in sources.values()],
            images_in=search.inputs.images.folder.location,
            matcher=LabelMatcher(search.config),
            read_scenes=partial(read_scene_headers, search, sources),
            is_area=True,
        )
        shapes = self._set.shapes
        search.findings.ignore("areas without an image", len(self._set.unmatched))
        search.findings.leave_out("points and lines in the area's files", shapes.lines.total())
        if shapes.lines.total() > shapes.with_area:
            raise PipelineError(
                f"{min(shapes.first_lines.values())} is a line or a point, which encloses no area",
                "draw the area as polygons",
            )
        has_faults = any(entry.file.fault for entry in self._set.entries.values())
        if not (shapes.areas or has_faults):
            raise PipelineError(
                f"{found.where} has no polygon, so no sample would lie in the area", "add one"
            )

    def covers(self, source: Source) -> bool:
        """True if the image has an area. Its worker finds out how much of the image lies in that."""
        return source.name in self._set.entries

    def without_uncovered(self, sources: Table[Source]) -> Table[Source]:
        """Leaves out the images that have no area, so that they need no mask and fill no split.

        An earlier run's samples stay. They are dropped one by one, so that `untile` knows of the gaps.
        """
        kept = Table[Source]()
        for key, source in sources.items():
            if self.covers(source) or source.problem or source.record:
                kept[key] = source
            else:
                self._search.findings.leave_out("images outside the area")
        if not kept:
            raise PipelineError(f"{self._where} covers none of the images", "check the path of the area")
        return kept

    def attached(self, source: Source) -> Source:
        """Returns a finished source with its area, and with a stamp that changes with that."""
        entry = self._set.entry(source.name)
        if not entry:
            return source
        entry = entry.shown_in(self._folder_in_errors)
        page = page_of(source, self._search.config.input.pages)
        if page and self._set.on_page:
            entry = self._set.on_page(entry, page)
        return source._replace(area=entry, stamp=stamp_with(source.stamp, labels_stamp(entry)))
