"""Makes a label set of vector files, in whichever format they are.

A file that is named like an image labels that image. The others label the images that have no file of their
own, by where those lie on the ground.
"""

import marshal
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from cropctl.core.names import stem_of
from cropctl.core.types import Record, Size
from cropctl.errors import InputError, PipelineError, suggest
from cropctl.images.geo import Geo
from cropctl.labels.arrays import as_boxes, bounds_of
from cropctl.labels.box import Box, Ring
from cropctl.labels.buffers import Radius
from cropctl.labels.catalog import Catalog, numbered_categories
from cropctl.labels.formats.drawn_shapes import NO_CLASS, ShapeSurvey
from cropctl.labels.formats.label_set import LabelEntry, LabelFile, LabelInput, LabelSet, ParsedLabels
from cropctl.labels.formats.vector_features import (
    DEGREES_OR_PIXELS,
    LONGITUDE_LATITUDE,
    PIXELS,
    UNKNOWN_CRS,
    Page,
    VectorFeature,
    VectorLayer,
    boxes_of,
)
from cropctl.labels.formats.vector_scenes import (
    FeatureIndex,
    FeaturesByLayer,
    Ground,
    Outline,
    rings_without_holes,
    with_lines_widened,
    without_repeats,
)
from cropctl.labels.model import Annotation, Object

Scenes = Mapping[str, tuple[Size, Geo, Radius | None]]  # the images that have a transform
LayerReader = Callable[[LabelFile, str | None], list[VectorLayer]]  # it takes the `class_field` too

_NO_TRANSFORM = "has no georeference, or only control points"
_LIKE_A_CLASS = re.compile(r"(class|label|category)[ _]?(name|id)?s?", re.IGNORECASE)


def read_vectors(source: LabelInput, files: Sequence[LabelFile], layers_of: LayerReader) -> LabelSet:
    builder = _LabelSetBuilder(source)
    images = _images_by_file(source, files)
    spare_layers = []
    for file in files:
        image = images.get(file.name)
        try:
            layers = [builder.survey(layer) for layer in layers_of(file, source.class_field)]
        except InputError as error:
            if image is None:  # the file might have labelled any image
                raise
            builder.fail(image, file, str(error))
            continue
        if image is None:
            spare_layers += layers
        else:
            builder.give(image, file, [(layer, layer.features) for layer in layers])

    class_field = builder.classes.likely_class_field(source)
    if class_field:
        del builder, spare_layers  # each file is packed as it is read, so all are read again
        labels = read_vectors(replace(source, class_field=class_field), files, layers_of)
        return replace(labels, choices=[f"the features' classes are in the property `{class_field}`"])
    if spare_layers:
        builder.deal_out(spare_layers)
    return builder.label_set()


def _images_by_file(source: LabelInput, files: Sequence[LabelFile]) -> dict[str, str]:
    """Matches files with images by name. QuPath calls the labels of `a.ome.tif` just `a.geojson`."""
    images: dict[str, str] = {}
    objection = None
    try:
        matches = source.try_match(file.name for file in files)
        images = {name: image for image, name in matches.names.items()}
    except PipelineError as error:  # its advice on names is wrong if they are QuPath's
        objection = error
    taken = set(images.values())
    slides = [image for image in source.images if ".ome." in image.lower() and image not in taken]
    respelled = {f"{stem_of(file.name)}.ome.tif": file.name for file in files if file.name not in images}
    if slides and respelled:
        with suppress(PipelineError):
            matches = replace(source, images=slides).try_match(respelled)
            images |= {respelled[name]: image for image, name in matches.names.items()}
    if objection and not images and len(files) > 1:  # a lone file may yet fit by its place
        raise objection
    return images


class _ClassSurvey:
    """What the layers so far say of their classes, and of the property that may hold those."""

    def __init__(self) -> None:
        self.names: set[str] = set()
        self._has_classes = False
        self._properties: set[str] = set()
        self._candidates: dict[str, set[str]] = defaultdict(set)  # the values of each likely property

    def add(self, layer: VectorLayer) -> list[VectorFeature]:
        """Notes a layer's classes. Returns its features that have an area, each with a class."""
        features = [feature for feature in layer.features if feature.polygons or feature.lines]
        if any(feature.name for feature in layer.features):
            self._has_classes = True
        if not self._has_classes:
            self._add_candidates(layer, features)
        default = layer.title or NO_CLASS
        features = [feature if feature.name else feature._replace(name=default) for feature in features]
        self.names.update(feature.name for feature in features)
        return features

    def _add_candidates(self, layer: VectorLayer, with_area: list[VectorFeature]) -> None:
        properties = set[str]()
        for feature in layer.features:
            properties.update(feature.fields)
        self._properties |= properties
        for key in filter(_LIKE_A_CLASS.fullmatch, properties):
            for feature in with_area:
                value = feature.fields.get(key)
                if isinstance(value, str | int | float):
                    self._candidates[key].add(str(value))

    def check_class_field(self, source: LabelInput) -> None:
        if source.class_field and self.names and not self._has_classes:
            others = sorted(self._properties)
            raise PipelineError(
                f"{source.where}: no feature has a value for `{source.class_field}`, the labels' "
                "`class_field`",
                suggest(source.class_field, others) if others else "leave it out",
            )

    def likely_class_field(self, source: LabelInput) -> str | None:
        """Returns the property that names several classes, where no feature has a class by the usual ones."""
        if self._has_classes or source.class_field or source.is_area:
            return None
        if self.names <= set(source.classes or ()):
            return None
        keys = sorted(key for key, values in self._candidates.items() if len(values) > 1)
        if len(keys) > 1:
            named = " and ".join(f"`{key}`" for key in keys)
            flags = " or ".join(f"--set {shlex.quote(f'input.labels.class_field={key}')}" for key in keys)
            raise PipelineError(
                f"{source.where}: the properties {named} could each name the classes",
                f"choose one with {flags}",
            )
        return keys[0] if keys else None


class _LabelSetBuilder:
    """What has been read so far. Each image's features are packed at once, to save memory."""

    def __init__(self, source: LabelInput) -> None:
        self._source = source
        self.classes = _ClassSurvey()
        self._shapes = ShapeSurvey()
        self._left_out: Counter[str] = Counter()
        self._packed: dict[str, LabelFile] = {}  # by image
        self._used_classes: dict[str, str] = {}  # a file for each class that some image has
        self._unused_files: dict[str, LabelFile] = {}
        self._unused_features: list[str] = []
        self._beyond_features: set[str] = set()  # images

    def survey(self, layer: VectorLayer) -> VectorLayer:
        """Counts a layer's shapes and classes. Returns the layer with the features that become objects."""
        features = []
        for feature in layer.features:
            name = feature.name or layer.title or NO_CLASS
            if feature.lines and not self._source.widens_lines:
                self._shapes.add_line(layer.describe(feature), name)
                feature = feature._replace(lines=())
            if feature.polygons or feature.lines:
                self._shapes.areas[name] += 1
            if feature.empty_parts:
                self._shapes.add_empty(layer.describe(feature), feature.empty_parts)
            features.append(feature)
        return layer._replace(features=self.classes.add(layer._replace(features=features)))

    def give(self, image: str, file: LabelFile, by_layer: FeaturesByLayer) -> None:
        self._packed[image] = file._replace(data=_pack(by_layer))
        for layer, features in by_layer:
            for feature in features:
                self._used_classes[feature.name] = layer.file.where

    def fail(self, image: str, file: LabelFile, fault: str) -> None:
        self._packed[image] = file._replace(data=b"", fault=fault)

    def deal_out(self, layers: list[VectorLayer]) -> None:
        """Gives the images that have no labels yet the features that lie on them."""
        no_file_has_matched = not self._packed
        images = [image for image in self._source.images if image not in self._packed]
        on_ground = [layer for layer in layers if layer.crs != PIXELS and layer.features]
        scenes = self._read_scenes(images, layers[0].file) if on_ground else {}
        has_sound_image = any(image not in self._packed for image in images)
        if scenes and self._give_by_place(on_ground, scenes):
            layers = [layer for layer in layers if layer.crs == PIXELS]
        elif no_file_has_matched and has_sound_image:
            self._give_to_only_image(layers, images, scenes)
            return
        self._unused_files = {layer.file.name: layer.file for layer in layers if layer.features}

    def _read_scenes(self, images: list[str], file: LabelFile) -> Scenes:
        """Returns the images that have a transform, and fails those whose header cannot be read."""
        if not images or not self._source.read_scenes:
            return {}
        scenes = {}
        for image, header in zip(images, self._source.read_scenes(images), strict=True):
            if header.fault:
                self.fail(image, file, header.fault)
            if header.geo and header.geo.affine:
                scenes[image] = header.size, header.geo, header.radius
        return scenes

    def _give_by_place(self, layers: list[VectorLayer], scenes: Scenes) -> bool:
        """Gives each image the features on it. Returns whether any feature lies on any image."""
        index = FeatureIndex(layers)
        is_any_found = False
        for image, scene in scenes.items():
            by_layer = index.on_image(*scene)
            if by_layer is None:
                self._beyond_features.add(image)
                continue
            if self._source.is_area and not by_layer:
                continue
            first_layer = by_layer[0][0] if by_layer else layers[0]
            unique = by_layer if self._source.is_area else without_repeats(by_layer)
            self.give(image, first_layer.file, unique)
            self._left_out["repeated features"] += _count_features(by_layer) - _count_features(unique)
            if by_layer:
                is_any_found = True
        if is_any_found:
            self._unused_features += [layer.describe(feature) for layer, feature in index.never_found()]
        return is_any_found

    def _give_to_only_image(self, layers: list[VectorLayer], images: list[str], scenes: Scenes) -> None:
        """Handles layers that fit no image by name or by place. Only one layer and one image can match."""
        first = layers[0]
        in_pixels = [PIXELS, UNKNOWN_CRS]
        if not scenes:
            in_pixels.append(DEGREES_OR_PIXELS)
        if len(layers) == len(images) == 1 and (first.crs in in_pixels or not first.features):
            self.give(images[0], first.file, [(first, first.features)])  # whatever their names are
            return
        if not any(layer.features for layer in layers):  # there is nothing to place
            return
        on_ground = [layer for layer in layers if layer.crs != PIXELS and layer.features]
        if scenes or any(layer.crs not in in_pixels for layer in on_ground):
            raise _on_no_image(on_ground[0], images[0], scenes)
        self._source.match([first.file.name], lambda _: first.file.where)  # says that the names do not fit
        self._unused_files = {layer.file.name: layer.file for layer in layers if layer.features}

    def label_set(self) -> LabelSet:
        source = self._source
        self.classes.check_class_field(source)
        names = source.class_names(sorted(self.classes.names), self._used_classes)
        catalog = Catalog(source.format, numbered_categories(names), "segment")
        parser = _VectorParser(catalog.indices)
        strays = source.strays(
            (file.name for file in self._packed.values()),
            {name: file.short for name, file in self._unused_files.items()},
        )
        return LabelSet(
            catalog,
            entries={image: LabelEntry(image, file, parser) for image, file in self._packed.items()},
            unmatched=[file.where for file in self._unused_files.values()] + self._unused_features,
            meaning={"indices": parser.indices},
            strays=strays,
            beyond_features=frozenset(self._beyond_features),
            shapes=self._shapes,
            left_out=self._left_out,
            on_page=_on_page,
        )


def _count_features(by_layer: FeaturesByLayer) -> int:
    return sum(len(features) for _, features in by_layer)


def _on_no_image(layer: VectorLayer, example_image: str, scenes: Scenes) -> PipelineError:
    if not scenes:
        return PipelineError(
            f"{layer.file.where}: its features are in map coordinates, but {example_image} {_NO_TRANSFORM}",
            "give the images as GeoTIFFs, or with world files",
        )
    image, (size, geo, _) = next(iter(scenes.items()))
    features_place = _describe_place(Box.around(boxes_of(layer.features).tolist()), layer.crs)
    image_crs = f"EPSG:{geo.epsg}" if geo.epsg else UNKNOWN_CRS
    image_place = _describe_place(Ground(geo, UNKNOWN_CRS).bounds(size)[0], image_crs)
    return PipelineError(
        f"{layer.file.where}: no feature lies on any of the images: they are around {features_place}, and "
        f"{image} is around {image_place}",
        "give both their true CRS, or name a file in pixels like its image",
    )


def _describe_place(box: Box, crs: str) -> str:
    name = {UNKNOWN_CRS: "an unnamed CRS", DEGREES_OR_PIXELS: LONGITUDE_LATITUDE}.get(crs, crs)
    x, y = box.centre
    return f"x {x:.8g}, y {y:.8g} in {name[:40]}"


def _pack(by_layer: FeaturesByLayer) -> bytes:
    """Packs each layer's CRS and features into bytes for `_VectorParser`, as COCO's records are packed."""
    layers = []
    for layer, features in by_layer:
        if features:
            layers.append((layer.crs, list(map(_packed_row, features))))
    return marshal.dumps(layers, 2)


def _packed_row(feature: VectorFeature) -> tuple[object, ...]:
    """Stamps hash this. So it lacks the feature's number, and has its last field only where that is used."""
    row = (0, *feature[1:])
    return row if feature.lines else row[:-1]


@dataclass(frozen=True)
class _VectorParser:
    """Turns the packed features of one image into objects in its pixels."""

    indices: Mapping[str, int]
    page: Page | None = None  # if the image is a page of a stack
    radius: Radius | None = None

    def __call__(self, file: LabelFile, size: Size, geo: Geo | None) -> ParsedLabels:
        objects = []
        ignored: list[str] = []
        for crs, rows in marshal.loads(file.data):
            try:
                features = self._on_this_page([VectorFeature(*row) for row in rows], ignored)
                outlines = list(_outlines_in_pixels(features, crs, size, geo, self.radius))
            except InputError as error:
                raise InputError.from_error(error, prefix=f"{file.where}: ") from None
            boxes = iter(as_boxes(bounds_of([rings for rings, _ in outlines if rings])))
            for feature, (rings, cut) in zip(features, outlines, strict=True):
                if feature.has_nucleus:
                    ignored.append("nuclei")
                if rings:
                    objects.append(self._object(feature, next(boxes), rings, cut))
                else:
                    ignored.append("features with no area on their image")
        return ParsedLabels(Annotation(tuple(objects)), ignored=ignored)

    def _on_this_page(self, features: list[VectorFeature], ignored: list[str]) -> list[VectorFeature]:
        planes = {feature.plane for feature in features if feature.plane}
        if not planes or (self.page is None and len(planes) == 1):  # the image may be that plane, exported
            return features
        page = self.page or Page()
        page_numbers = {plane: page.number_of(plane) for plane in sorted(planes)}
        for (z, t), number in page_numbers.items():
            if page.stack and number is None:
                raise InputError(
                    f"it has objects at z {z}, t {t}, which is no plane of their image",
                    "use the stack that they were drawn on",
                )
        kept = []
        for feature in features:
            if feature.plane is None or page_numbers[feature.plane] == page.number:
                kept.append(feature)
            elif not page.stack:
                ignored.append("objects on other planes")
        return kept

    def _object(self, feature: VectorFeature, box: Box, rings: tuple[Ring, ...], cut: bool) -> Object:
        # This is where cropctl writes what COCO, VOC and DOTA say of an object
        crowd = bool(_pop_flag(feature.fields, "iscrowd"))
        difficulty = _pop_flag(feature.fields, "difficulty")
        category = self.indices[feature.name]
        return Object(category, box, rings, crowd=crowd, difficulty=difficulty, cut=cut, extra=feature.fields)


def _pop_flag(fields: Record, key: str) -> int:
    value = fields.get(key)
    if type(value) is not int or value <= 0:
        return 0
    del fields[key]
    return value


def _on_page(entry: LabelEntry, page: Page) -> LabelEntry:
    """Returns a stack's labels as those of one of its pages."""
    assert isinstance(entry.parser, _VectorParser)
    return replace(entry, parser=replace(entry.parser, page=page))


def _outlines_in_pixels(
    features: list[VectorFeature], crs: str, size: Size, geo: Geo | None, radius: Radius | None
) -> Iterable[Outline]:
    """Returns the features' outlines, once it is decided whether they lie on the ground or in pixels."""
    as_drawn = (_as_drawn(feature, radius) for feature in features)
    if crs == PIXELS:
        return as_drawn
    if not (geo and geo.affine):
        if crs in (UNKNOWN_CRS, DEGREES_OR_PIXELS):
            return as_drawn
        raise InputError(
            f"its features are in map coordinates, but their image {_NO_TRANSFORM}",
            "give the image as a GeoTIFF or with a world file, or the features in pixels and with no `crs`",
        )
    ground = Ground(geo, crs, radius)
    if crs == UNKNOWN_CRS and not any(rings for rings, _ in ground.outlines(features, size)):
        return as_drawn
    return ground.outlines(features, size)


def _as_drawn(feature: VectorFeature, radius: Radius | None) -> Outline:
    return rings_without_holes(with_lines_widened(feature.polygons, feature.lines, radius)), False
