"""Makes a label set of vector files, in whichever format they are.

A file that is named like an image labels that image. The others label the images that have no file of their
own, by where those lie on the ground.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from cropctl.core.names import stem_of
from cropctl.core.types import Size
from cropctl.errors import InputError, PipelineError
from cropctl.images.geo import Geo
from cropctl.labels.box import Box
from cropctl.labels.catalog import Catalog, Category
from cropctl.labels.ground import LONGITUDE_LATITUDE
from cropctl.labels.reading.features import DEGREES_OR_PIXELS, PIXELS, UNKNOWN, VectorLayer
from cropctl.labels.reading.label_set import (
    LabelEntry,
    LabelFile,
    LabelInput,
    LabelSet,
)
from cropctl.labels.reading.shapes import ShapeSurvey
from cropctl.labels.reading.vector_classes import ClassSurvey
from cropctl.labels.reading.vector_objects import NO_TRANSFORM, VectorParser, ground_of, on_page, pack
from cropctl.labels.reading.vector_scenes import FeatureIndex, Share, without_repeats

Placed = Mapping[str, tuple[Size, Geo]]  # the images that have a transform
LayerReader = Callable[[LabelFile, str | None], list[VectorLayer]]  # it takes the `class_field` too


def read_vectors(source: LabelInput, files: Sequence[LabelFile], layers_of: LayerReader) -> LabelSet:
    reading = _Reading(source)
    images = _images_by_file(source, files)
    spare = []
    for file in files:
        image = images.get(file.name)
        try:
            layers = list(map(reading.surveyed, layers_of(file, source.class_field)))
        except InputError as error:
            if image is None:  # it might have labelled any image
                raise
            reading.given[image] = file._replace(data=b"", fault=str(error))
            continue
        if image is None:
            spare += layers
        else:
            reading.give(image, file, [(layer, layer.features) for layer in layers])
    if class_field := reading.classes.likely_class_field(source):
        del reading, spare  # each file is packed as it is read, so all are read again
        labels = read_vectors(replace(source, class_field=class_field), files, layers_of)
        return replace(labels, choices=[f"the features' classes are in the property `{class_field}`"])
    if spare:
        reading.deal_out(spare)
    return reading.label_set()


def _images_by_file(source: LabelInput, files: Sequence[LabelFile]) -> dict[str, str]:
    """Matches files with images by name. QuPath calls the labels of `a.ome.tif` just `a.geojson`."""
    images: dict[str, str] = {}
    objection = None
    try:
        images = {name: image for image, name in source.try_match(file.name for file in files).names.items()}
    except PipelineError as error:  # its advice on names is wrong if they are QuPath's
        objection = error
    taken = set(images.values())
    slides = [image for image in source.images if ".ome." in image.lower() and image not in taken]
    spelled = {f"{stem_of(file.name)}.ome.tif": file.name for file in files if file.name not in images}
    if slides and spelled:
        with suppress(PipelineError):
            matches = replace(source, images=slides).try_match(spelled)
            images |= {spelled[name]: image for image, name in matches.names.items()}
    if objection and not images:
        raise objection
    return images


class _Reading:
    """What has been read so far. Each image's features are packed at once, to save memory."""

    def __init__(self, source: LabelInput) -> None:
        self._source = source
        self.classes = ClassSurvey()
        self._shapes = ShapeSurvey()
        self._left_out: Counter[str] = Counter()
        self.given: dict[str, LabelFile] = {}  # by image
        self._used: dict[str, str] = {}  # a file for each class that some image has
        self._unused_files: dict[str, LabelFile] = {}
        self._unused_features: list[str] = []

    def surveyed(self, layer: VectorLayer) -> VectorLayer:
        for feature in layer.features:
            if feature.polygons:
                self._shapes.with_area += 1
            if feature.without_area:
                self._shapes.add_without_area(layer.show(feature, layer.file.where), feature.without_area)
        return layer._replace(features=self.classes.named(layer))

    def give(self, image: str, file: LabelFile, share: Share) -> None:
        self.given[image] = file._replace(data=pack((layer.crs, features) for layer, features in share))
        self._used |= {feature.name: layer.file.where for layer, features in share for feature in features}

    def deal_out(self, layers: list[VectorLayer]) -> None:
        """Gives the images that have no labels yet the features that lie on them."""
        source, first, are_all = self._source, layers[0], not self.given
        images = [image for image in source.images if image not in self.given]
        on_ground = [layer for layer in layers if layer.crs != PIXELS and layer.features]
        scenes = {}
        if on_ground and images and source.read_scenes:
            scenes = dict(zip(images, source.read_scenes(images), strict=True))
        self.given |= {
            image: first.file._replace(data=b"", fault=s.fault) for image, s in scenes.items() if s.fault
        }
        placed = {image: (s.size, s.geo) for image, s in scenes.items() if s.geo and s.geo.affine}
        if placed and self._give_by_place(on_ground, placed):
            layers = [layer for layer in layers if layer.crs == PIXELS]
        elif are_all and not all(image in self.given and self.given[image].fault for image in images):
            in_pixels = (PIXELS, UNKNOWN) if placed else (PIXELS, UNKNOWN, DEGREES_OR_PIXELS)
            if len(layers) == len(images) == 1 and (first.crs in in_pixels or not first.features):
                self.give(images[0], first.file, [(first, first.features)])  # whatever their names are
                return
            if not any(layer.features for layer in layers):  # there is nothing to place
                return
            if placed or any(layer.crs not in in_pixels for layer in on_ground):
                raise PipelineError(_why_on_no_image(on_ground[0], images[0], placed))
            source.match([first.file.name], lambda _: first.file.where)  # says that the names do not fit
        self._unused_files = {layer.file.name: layer.file for layer in layers if layer.features}

    def _give_by_place(self, layers: list[VectorLayer], placed: Placed) -> bool:
        """Returns whether any feature lies on any of these images."""
        index, is_any_found = FeatureIndex(layers), False
        for image, (size, geo) in placed.items():
            if (share := index.share_of(size, geo)) is not None:
                unique = without_repeats(share)
                self.give(image, (share[0][0] if share else layers[0]).file, unique)
                self._left_out["repeated features"] += _count_features(share) - _count_features(unique)
                is_any_found = is_any_found or bool(share)
        for layer, feature in index.never_found() if is_any_found else ():
            self._unused_features.append(layer.show(feature, layer.file.where))
        return is_any_found

    def label_set(self) -> LabelSet:
        source = self._source
        self.classes.check_class_field(source)
        names = source.class_table(sorted(self.classes.names), self._used)
        catalog = Catalog(
            source.format, tuple(Category(name, i) for i, name in enumerate(names, 1)), "segment"
        )
        indices = {name: i for i, name in enumerate(names)}
        parser = VectorParser(indices)
        entries = {image: LabelEntry(image, file, parser) for image, file in self.given.items()}
        strays = source.strays(
            (file.name for file in self.given.values()),
            {name: file.short for name, file in self._unused_files.items()},
        )
        return LabelSet(
            catalog,
            entries,
            [file.where for file in self._unused_files.values()] + self._unused_features,
            meaning={"indices": indices},
            strays=strays,
            shapes=self._shapes,
            left_out=self._left_out,
            on_page=on_page,
        )


def _count_features(share: Share) -> int:
    return sum(len(features) for _, features in share)


def _why_on_no_image(layer: VectorLayer, example: str, placed: Placed) -> str:
    if not placed:
        return (
            f"{layer.file.where}: its features lie on the ground, but {example} {NO_TRANSFORM}; "
            "give the images as GeoTIFFs, or with world files"
        )
    image, (size, geo) = next(iter(placed.items()))
    theirs = _place(Box.around([feature.box for feature in layer.features]), layer.crs)
    own = _place(ground_of(geo, UNKNOWN).bounds(size)[0], f"EPSG:{geo.epsg}" if geo.epsg else UNKNOWN)
    return (
        f"{layer.file.where}: no feature lies on any of the images: they are around {theirs}, and {image} "
        f"is around {own}; give both their true CRS, or name a file in pixels like its image"
    )


def _place(box: Box, crs: str) -> str:
    name = {UNKNOWN: "an unnamed CRS", DEGREES_OR_PIXELS: LONGITUDE_LATITUDE}.get(crs, crs)
    return f"x {(box.x0 + box.x1) / 2:.8g}, y {(box.y0 + box.y1) / 2:.8g} in {name[:40]}"
