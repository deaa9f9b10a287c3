"""Chooses the ids of the images in one `annotations.json`."""

from collections.abc import Iterable, Iterator
from itertools import count

ImageId = int | str


def image_ids(source_ids: Iterable[ImageId | None]) -> Iterator[ImageId]:
    """Yields an id for each sample, given that of its source in a COCO dataset.

    The sources' ids are kept, so that results can be scored against the source's file. If two samples share
    one, as tiles do, all are numbered from 1.
    """
    in_order = []
    known = set()
    for source_id in source_ids:
        if source_id in known:
            return count(1)
        if source_id is not None:
            known.add(source_id)
        in_order.append(source_id)
    unused = count(max((number for number in known if isinstance(number, int)), default=0) + 1)
    return (next(unused) if source_id is None else source_id for source_id in in_order)
