"""The kinds of input. A new kind takes one `Provider` and one line here."""

from cropctl.sources.providers import folders, stored, tars, tiles
from cropctl.sources.providers.base import Provider

# The first that claims the input reads it.
PROVIDERS: list[type[Provider]] = [
    tiles.TilesProvider,
    stored.OutputProvider,
    tars.TarsProvider,
    folders.FolderProvider,
]
