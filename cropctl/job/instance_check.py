"""Stops an `untile` that would take predicted instances for classes, before anything is written."""

import random
from collections.abc import Iterator
from functools import lru_cache, partial
from itertools import islice

from cropctl.core.progress import advance_silently
from cropctl.errors import InputError, PipelineError
from cropctl.job.executors import Executors
from cropctl.job.worker.open_source import OpenSource
from cropctl.job.worker.worker import Worker
from cropctl.plan.id_evidence import ENOUGH_CONTACTS, IdEvidence
from cropctl.plan.join_stages import Piece
from cropctl.plan.joins import by_last_frame, pieces_of
from cropctl.plan.overlaps import Numbered, TileLayout, numbered
from cropctl.plan.render import Renderer
from cropctl.plan.samples import SamplePlan
from cropctl.sources.finding import FoundSources
from cropctl.sources.source import Source

# The images that are looked at share `ENOUGH_CONTACTS` and `_MOST_PIXELS`.
_MOST_IMAGES = 32
_MOST_PIXELS = 1 << 27  # so that the search of a nearly empty slide ends


def stop_if_ids_are_instances(found: FoundSources, executors: Executors) -> None:
    """Compares a few predictions from all over the set with their neighbours."""
    step = max(found.total // _MOST_IMAGES, 1)
    keys = list(islice(found.sources, 0, step * _MOST_IMAGES, step))
    sources = (found.sources[key] for key in keys)
    evidence = IdEvidence()
    with executors._replace(cluster=None).for_work() as executor:
        for _, of_source in executor.map(partial(_evidence_in, len(keys)), sources, advance_silently):
            evidence += of_source
    if evidence.shows_instances:
        raise PipelineError(
            f"in {found.inputs.listings['predictions'].where}, {evidence.cause}",
            "add --instances to give each object one id, or --blend center if the values are classes",
        )


def _evidence_in(images: int, worker: Worker, source: Source) -> IdEvidence:
    """Looks at one of so many `images`."""
    evidence = IdEvidence()
    try:
        opened = worker.open(source)
        with opened.renderer() as renderer:
            for pieces in _pieces_by_frame(opened):
                evidence += _compare_tiles(worker, renderer, pieces, images)
                if evidence.contacts * images >= ENOUGH_CONTACTS:
                    break
    except InputError:
        pass  # it fails by itself, when its turn comes
    return evidence


def _pieces_by_frame(opened: OpenSource) -> Iterator[list[Piece]]:
    tiles = []
    for number, plan_input in enumerate(opened.inputs):
        cuts = plan_input.provenance.cuts if plan_input.provenance else ()
        if cuts and not (plan_input.absent or cuts[-1].frame.is_interleaved):
            tiles.append(SamplePlan.load(plan_input, number))
    for group in by_last_frame(tiles):
        pictures = [(tile.layers[0].recipe, tile.provenance) for tile in group]
        yield pieces_of(pictures, opened.infos["image"].scale, "nearest")


def _compare_tiles(worker: Worker, renderer: Renderer, pieces: list[Piece], images: int) -> IdEvidence:
    pixels_read = 0

    @lru_cache(8)
    def read(number: int) -> Numbered | None:
        nonlocal pixels_read
        worker.pool.check()
        pixels = renderer.render(pieces[number].recipe)
        pixels_read += pixels.size
        return numbered(pixels)

    layout = TileLayout(pieces)
    evidence = IdEvidence()
    for number in random.Random(0).sample(range(len(pieces)), len(pieces)):
        for contact in layout.contacts(number):
            first = read(contact.first)
            second = read(contact.second)
            if not (first and second):  # they hold fractions, and so no ids
                return IdEvidence()
            evidence.compare(first, second, contact)
        if evidence.contacts * images >= ENOUGH_CONTACTS or pixels_read * images >= _MOST_PIXELS:
            break
    return evidence
