"""Reads the XML of ASAP, the slide viewer: one file for each slide, in the pixels of its full size.

An annotation's class is its group. The format has no holes, so those are drawn in a group of their own.
Every job with labels imports this module to call `recognises`, so whatever loads shapely is imported late.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from cropctl.errors import InputError
from cropctl.labels.box import Box, Ring, points_of, signed_area
from cropctl.labels.formats.documents import Element, parse_xml
from cropctl.labels.formats.label_set import LabelFile, LabelInput, LabelSet
from cropctl.labels.formats.vector_features import PIXELS, VectorFeature, VectorLayer
from cropctl.labels.repair import check_crossings
from cropctl.labels.text import class_name, head_of, numbers, show

_ROOT = "ASAP_Annotations"
_NONE = "None"  # stands for no group, and for no type
_OUTLINES = ("Polygon", "Rectangle", "Spline", _NONE)  # ASAP's own masks join a spline's points straight too
_POINTS = ("Dot", "PointSet")
_RULER = "Measurement"

_EXCLUSION = "exclusion"  # in any letter case
# In CAMELYON16 the training slides have numbered groups, and the test slides `Tumor` and `Exclusion`.
_TUMOR = "Tumor"
_CAMELYON16_TUMORS = ("_0", "_1")
_CAMELYON16_HOLES = "_2"
_CAMELYON16_GROUPS = {*_CAMELYON16_TUMORS, _CAMELYON16_HOLES, _TUMOR, "Exclusion", ""}
# In CAMELYON17, healthy tissue within a tumour is drawn on top of it.
_CAMELYON17_TUMOR = "metastases"
_CAMELYON17_HEALTHY = "normal"


class _Shape(NamedTuple):
    """One <Annotation>."""

    number: int  # in its file, from 1
    name: str
    kind: str
    group: str
    points: Ring

    @property
    def has_area(self) -> bool:
        return self.kind in _OUTLINES and len(self.points) >= 6


class _Groups(NamedTuple):
    """What the groups of a set mean, where they are not simply its classes."""

    renames: Mapping[str, str]
    holes: Collection[str]

    @classmethod
    def of(cls, groups: set[str], named_by_user: Collection[str]) -> "_Groups":
        """A group that the user names as a class stays one."""
        renames = {}
        holes = {group for group in groups if group.lower() == _EXCLUSION}
        if groups <= _CAMELYON16_GROUPS:
            holes |= groups & {_CAMELYON16_HOLES}
            tumors = groups.intersection(_CAMELYON16_TUMORS)
            if tumors.isdisjoint(named_by_user):
                renames = dict.fromkeys(sorted(tumors), _TUMOR)
        return cls(renames, sorted(holes.difference(named_by_user)))

    def choices(self) -> Iterator[str]:
        for group, name in self.renames.items():
            yield f"ASAP's group `{group}` is the class `{name}`, as in CAMELYON16"
        for group in self.holes:
            yield f"ASAP's group `{group}` is cut out of the other regions"


def recognises(data: bytes) -> bool:
    head = head_of(data)
    return head.startswith(b"<") and f"<{_ROOT}".encode() in head


def read(source: LabelInput) -> LabelSet:
    from cropctl.labels.formats.vectors import read_vectors

    shapes_by_file = {}
    faults = {}
    for file in source.files:
        try:
            shapes_by_file[file.name] = _shapes_in(file)
        except InputError as error:
            faults[file.name] = error
    all_groups = {shape.group for shapes in shapes_by_file.values() for shape in shapes}
    groups = _Groups.of(all_groups, source.named_classes)

    def layers_of(file: LabelFile, _class_field: str | None) -> list[VectorLayer]:
        if file.name in faults:
            raise faults[file.name]
        try:
            return [VectorLayer(file, PIXELS, list(_features(shapes_by_file[file.name], groups)))]
        except ValueError as error:
            raise InputError.from_error(error, prefix=f"{file.where}: ") from None

    labels = read_vectors(source, source.files, layers_of)
    rulers = sum(shape.kind == _RULER for shapes in shapes_by_file.values() for shape in shapes)
    left_out = {**labels.left_out, "ASAP's measurements": rulers}
    return replace(labels, choices=list(groups.choices()), left_out=left_out)


def _shapes_in(file: LabelFile) -> list[_Shape]:
    root = parse_xml(file)
    if root.tag != _ROOT:
        raise InputError(f"{file.where}:{root.line}: ASAP's XML starts with <{_ROOT}>, not <{root.tag}>")
    shapes: list[_Shape] = []
    for annotations in root.find_all("Annotations"):
        for element in annotations.find_all("Annotation"):
            try:
                shapes.append(_shape(len(shapes) + 1, element))
            except ValueError as error:
                raise InputError(
                    f"{file.where}:{element.line}: {error}", "correct or remove this <Annotation>"
                ) from None
    return shapes


def _shape(number: int, annotation: Element) -> _Shape:
    kind = annotation.attributes.get("Type") or _NONE
    if kind not in (*_OUTLINES, *_POINTS, _RULER):
        raise ValueError(f"its `Type` is {show(kind)}, which ASAP does not have")
    group = class_name(annotation.attributes.get("PartOfGroup", ""))
    if group == _NONE:
        group = ""
    return _Shape(number, annotation.attributes.get("Name", ""), kind, group, _points(annotation))


def _points(annotation: Element) -> Ring:
    """Returns the coordinates by their `Order`. In some locales they have a decimal comma."""
    coordinates = []
    for parent in annotation.find_all("Coordinates"):
        coordinates += [element.attributes for element in parent.find_all("Coordinate")]
    orders = numbers([coordinate.get("Order", 0) for coordinate in coordinates])
    texts: list[str] = []
    for index in sorted(range(len(orders)), key=orders.__getitem__):
        texts += coordinates[index].get("X", ""), coordinates[index].get("Y", "")
    return numbers([text.replace(",", ".") for text in texts])


def _features(shapes: Sequence[_Shape], groups: _Groups) -> Iterator[VectorFeature]:
    holes = [shape.points for shape in shapes if shape.has_area and shape.group in groups.holes]
    healthy = [shape.points for shape in shapes if shape.has_area and shape.group == _CAMELYON17_HEALTHY]
    for shape in shapes:
        if shape.kind == _RULER or shape.group in groups.holes:
            continue
        fields = {"name": shape.name} if shape.name else {}
        feature = VectorFeature(shape.number, groups.renames.get(shape.group, shape.group), (), fields)
        if shape.kind in _POINTS:  # each point of a set marks a cell of its own
            for point in points_of(shape.points):
                yield feature._replace(fields=dict(fields), lines=(point,))
        elif not shape.has_area:
            yield feature._replace(empty_parts=1)
        elif shape.group == _CAMELYON17_TUMOR:
            yield from _with_outline(feature, shape.points, holes, healthy)
        else:
            yield from _with_outline(feature, shape.points, holes, ())


def _with_outline(
    feature: VectorFeature, outline: Ring, holes: Sequence[Ring], healthy: Sequence[Ring]
) -> Iterator[VectorFeature]:
    """Yields the feature without the holes and the smaller `healthy` regions, unless nothing is left."""
    from cropctl.labels.polygons import region_of, rings_with_holes

    box = Box.around([outline])
    cuts = [*holes, *(ring for ring in healthy if abs(signed_area(ring)) < abs(signed_area(outline)))]
    cuts = [ring for ring in cuts if not box.intersection(Box.around([ring])).empty]
    if not cuts:
        yield feature._replace(polygons=((outline,),))
        return
    check_crossings([outline, *cuts])
    if parts := rings_with_holes(region_of([outline]).difference(region_of(cuts))):
        yield feature._replace(polygons=tuple(map(tuple, parts)))
