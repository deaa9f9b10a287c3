"""The table of the kinds of input. A new kind takes one `Provider` and one line here."""

# The first that claims the input reads it.
PROVIDERS = [
    "cropctl.sources.providers.heat_maps:HeatMapProvider",
    "cropctl.sources.providers.tiles:TilesProvider",
    "cropctl.sources.providers.stored:OutputProvider",
    "cropctl.sources.providers.tars:TarsProvider",
    "cropctl.sources.providers.parquet:ParquetProvider",
    "cropctl.sources.providers.bands:BandsProvider",
    "cropctl.sources.providers.folders:FolderProvider",
]
