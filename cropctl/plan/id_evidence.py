"""Tells predicted instances from predicted classes, which a plain `untile` must not mix up.

Instances show the same objects under other numbers where two tiles meet. Noisy classes disagree there too, so
every sign in `shows_instances` must hold.
"""

from dataclasses import astuple, dataclass

import numpy as np

from cropctl.errors import InputError
from cropctl.plan.join_stages import Blended, HeldPieces
from cropctl.plan.overlaps import Contact, Meetings, Numbered, TileLayout, count_regions, numbered
from cropctl.plan.render import Renderer

ENOUGH_CONTACTS = 64
_LEAST_RENAMED_IN_ONE_IMAGE = 8  # every image is judged, so a few chances must not be enough
_MOST_CLASSES = 255


@dataclass
class IdEvidence:
    """Counts over the places where two tiles meet, and at least one of them shows something."""

    contacts: int = 0
    foreground: int = 0  # pixels, in either tile
    matched_pixels: int = 0
    matched: int = 0  # pairs of ids that cover the same pixels
    renamed: int = 0  # those whose two ids differ
    tiles: int = 0
    numbered_tiles: int = 0  # whose ids run on from 1, or are too high for classes
    ids: int = 0
    regions: int = 0

    def __add__(self, other: "IdEvidence") -> "IdEvidence":
        return IdEvidence(*np.add(astuple(self), astuple(other)).tolist())

    def compare(self, first: Numbered, second: Numbered, contact: Contact) -> None:
        """Adds what two tiles show where they meet."""
        in_first = first.numbers[contact.in_first]
        in_second = second.numbers[contact.in_second]
        foreground = int(np.count_nonzero(in_first | in_second))
        if not foreground:
            return
        meetings = Meetings.between(in_first, in_second)
        is_match = meetings.iou > 0.5
        is_renamed = first.ids[meetings.first - 1] != second.ids[meetings.second - 1]
        self.contacts += 1
        self.foreground += foreground
        self.matched_pixels += int(meetings.shared[is_match].sum())
        self.matched += int(is_match.sum())
        self.renamed += int((is_match & is_renamed).sum())
        for numbers, ids in first, second:
            if len(ids):
                runs_on = ids[0] == 1 and ids[-1] <= 1.5 * len(ids)  # objects in the padding leave gaps
                self.tiles += 1
                self.numbered_tiles += bool(runs_on or ids[-1] > _MOST_CLASSES)
                self.ids += len(ids)
                self.regions += count_regions(numbers)

    @property
    def shows_instances(self) -> bool:
        agree_on_objects = self.matched_pixels >= 0.5 * self.foreground
        disagree_on_ids = self.renamed >= max(0.3 * self.matched, 2)
        count_their_objects = self.numbered_tiles >= 0.85 * self.tiles
        use_each_id_once = self.regions <= 1.2 * self.ids  # a class is in many places
        return agree_on_objects and disagree_on_ids and count_their_objects and use_each_id_once

    @property
    def cause(self) -> str:
        return (
            f"neighbouring tiles show the same objects under other ids ({self.renamed:,} of the "
            f"{self.matched:,} compared), so each tile seems to number its own instances"
        )


@dataclass(eq=False)
class BlendedClasses(Blended):
    """The ids that a `call` gives, joined as classes. They are judged on the way, to spare further calls."""

    key: str  # of the image, for messages

    def _render_pieces(
        self, renderer: Renderer, held: HeldPieces, numbers: list[int], batch_size: int
    ) -> None:
        super()._render_pieces(renderer, held, numbers, batch_size)
        evidence = renderer.memo.get(self, IdEvidence)
        if evidence.contacts >= ENOUGH_CONTACTS:
            return
        numbers = numbers[:ENOUGH_CONTACTS]
        layout = TileLayout([self.pieces[number] for number in numbers])
        # Slicing reads a patch that waits in a temporary file.
        tiles = [numbered(held[number].pixels[:]) for number in numbers]
        for position, tile in enumerate(tiles):
            for contact in layout.contacts(position):
                neighbour = tiles[contact.second]
                assert tile and neighbour  # they are integers
                evidence.compare(tile, neighbour, contact)
        if evidence.shows_instances and evidence.renamed >= _LEAST_RENAMED_IN_ONE_IMAGE:
            raise InputError(
                f"in {renderer.key_prefix + self.key or 'the image'}, {evidence.cause}",
                "give `untile` the key `instances: true` (--instances), or `blend: center` if the values "
                "are classes",
            )
