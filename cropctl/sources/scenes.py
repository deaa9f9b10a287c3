"""Finds where on the ground each image lies, for a vector file that covers many images."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from cropctl.core.table import Table
from cropctl.errors import InputError
from cropctl.geometry.placement import Placement
from cropctl.sources.georeferences import georeferenced
from cropctl.sources.picture_files import PictureFile
from cropctl.sources.search import Search
from cropctl.sources.source import Source, StoredTiles

if TYPE_CHECKING:
    from cropctl.labels.formats.label_set import SceneHeader


def read_scenes(search: Search, sources: Table[Source], names: Sequence[str]) -> list["SceneHeader"]:
    """Reads the headers of the sources with these names. An EXIF orientation moves no ground."""
    from cropctl.labels.formats.label_set import SceneHeader

    root, by_name = search.inputs.roots["images"], {source.name: source for source in sources.values()}

    def read(source: Source) -> SceneHeader:
        if isinstance(source.content, StoredTiles):
            return SceneHeader((0, 0), None)
        ref = source.files["image"]
        if source.record and ref.info:  # a receipt keeps the georeference of the original image
            geo = ref.info.geo
            if search.config.input.ignores("georeference"):
                geo = None
            placement = Placement.from_record(source.record["placement"])
            return SceneHeader(ref.info.shape[:2], geo and geo.placed(placement))
        try:
            header = georeferenced(PictureFile(root, ref).header, root, source, search.config.input)
        except InputError as error:
            return SceneHeader((0, 0), None, str(error))
        return SceneHeader(header.info.shape[:2], header.info.geo, is_transposed=header.info.orientation > 4)

    scenes = []
    with ThreadPoolExecutor(1 + root.folder.waits) as pool:
        for scene in pool.map(read, (by_name[name] for name in names)):
            scenes.append(scene)
            search.advance(0)
    return scenes
