"""Images whose channels lie in several files, which `{band}` in `input.name` tells apart."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from cropctl.core.names import stem_of
from cropctl.core.table import Table
from cropctl.errors import InputError, PipelineError, suggest
from cropctl.sources.band_names import BandName, BandPattern, in_natural_order
from cropctl.sources.layouts.words import is_named_as_mask
from cropctl.sources.name_patterns import BAND
from cropctl.sources.providers.folders import FolderProvider
from cropctl.sources.source import BandFile, FileRef, ImageFiles, Source

_MOST_BANDS_SHOWN = 12


class BandsProvider(FolderProvider):
    """The files that share a stem are a source. It is named as one file with that stem would be."""

    def claims(self) -> bool:
        return BAND in self.search.config.input.name

    def sources(self) -> Iterator[Source]:
        config = self.search.config
        pattern = BandPattern(config.input.name, config.input.bands)
        files = Table[tuple[BandName, FileRef]]()
        found_bands = set()
        for row in self._image_files():
            parsed = pattern.parse(row[0])
            assert parsed
            files[f"{parsed.stem}\0{row[0]}"] = parsed, FileRef("images", *row)
            found_bands.add(parsed.band)
        bands = config.input.bands or in_natural_order(found_bands)
        self._check_all_occur(bands, found_bands)
        if not config.input.bands:
            self._check_none_is_a_mask(bands)
        self.search.findings.choose(f"each image is joined from the bands {_listed(bands)} (--bands)")
        for stem, group in groupby(files.values(), lambda item: item[0].stem):
            yield self._source(stem, [BandFile(name.band, file) for name, file in group], bands)

    def _check_all_occur(self, bands: Sequence[str], found_bands: set[str]) -> None:
        """Refuses a band that no image has, which is likely misspelt."""
        for band in bands:
            if band in found_bands:
                continue
            any_band = BandPattern(self.search.config.input.name, None)
            names = (any_band.parse(row[0]) for row in self.search.files.pictures("images"))
            choices = in_natural_order({name.band for name in names if name})
            raise PipelineError(
                f"`input.bands` (--bands) has `{band}`, but no file in {self.listing.where} is that band",
                suggest(band, choices) if choices else "correct it, or `input.name` (--name)",
            )

    def _check_none_is_a_mask(self, bands: Sequence[str]) -> None:
        """As a channel, a mask would give the model its answers."""
        others = [band for band in bands if not is_named_as_mask(band)]
        for band in bands:
            if band not in others:
                name = self.search.config.input.name.replace(BAND, band)
                raise PipelineError(
                    f"the files named {name} in {self.listing.where} may be masks, and not a band",
                    f"read them with --masks and --mask-name '{name}', or list the bands, as with "
                    f"--bands {','.join(others)}",
                )

    def _source(self, stem: str, files: list[BandFile], bands: Sequence[str]) -> Source:
        files.sort(key=lambda each: bands.index(each.name))
        first = files[0].file
        name = stem + first.name.removeprefix(stem_of(first.name))
        source = Source(stem, name, name, ImageFiles({"image": first}, bands={"image": tuple(files)}))
        try:
            self._check_each_once(stem, files, bands)
        except InputError as error:
            return source.with_problem(error)
        return source

    def _check_each_once(self, stem: str, files: Sequence[BandFile], bands: Sequence[str]) -> None:
        """A channel must mean the same in every image."""
        image = self.root.show(stem)
        by_band: dict[str, FileRef] = {}
        for band in files:
            earlier = by_band.setdefault(band.name, band.file)
            if earlier != band.file:
                raise InputError(
                    f"{image} has two files for the band {band.name}, {earlier.name} and {band.file.name}",
                    "leave one out, with a stricter --name or with --ignore",
                )
        missing = [band for band in bands if band not in by_band]
        if missing:
            raise InputError(
                f"{image} has the bands {_listed(list(by_band))}, and lacks {_listed(missing)}",
                "add the files, or name the bands that every image has with --bands",
            )

    def name_of(self, source: Source) -> str:
        return self.root.show(source.key)


def _listed(bands: Sequence[str]) -> str:
    shown = ",".join(bands[:_MOST_BANDS_SHOWN])
    if len(bands) > _MOST_BANDS_SHOWN:
        return f"{shown} and {len(bands) - _MOST_BANDS_SHOWN:,} more"
    return shown
