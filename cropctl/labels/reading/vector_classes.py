"""Builds the class table of vector files, and notices when the classes are in another property."""

import re
from collections import defaultdict

from cropctl.core.warnings import WarningKind, Warnings
from cropctl.errors import PipelineError, suggest
from cropctl.labels.reading.features import Feature, VectorLayer
from cropctl.labels.reading.label_set import LabelInput
from cropctl.labels.reading.shapes import NO_CLASS

UNUSED_CLASS_FIELD = WarningKind(
    "unused_class_field",
    f"all features are of the one class `{NO_CLASS}`, though a property seems to name several; "
    "give it as `input.labels.class_field`, or set `input.classes` to `[object]`",
)
_LIKE_A_CLASS = re.compile(r"(class|label|category)[ _]?(name|id)?s?", re.IGNORECASE)


class ClassSurvey:
    """What the layers that it has been shown say of their classes."""

    def __init__(self) -> None:
        self.names: set[str] = set()
        self._has_classes = False
        self._properties: set[str] = set()
        self._candidates: dict[str, set[str]] = defaultdict(set)  # some values of each likely property

    def named(self, layer: VectorLayer) -> list[Feature]:
        """Returns the layer's features that have an area, each with a class."""
        features = [feature for feature in layer.features if feature.polygons]
        self._has_classes |= any(feature.name for feature in layer.features)
        if not self._has_classes:
            properties = set().union(*(feature.fields for feature in layer.features))
            self._properties |= properties
            for key in filter(_LIKE_A_CLASS.fullmatch, properties):
                self._candidates[key].update(repr(f.fields[key]) for f in features if key in f.fields)
        name = layer.title or NO_CLASS
        features = [feature if feature.name else feature._replace(name=name) for feature in features]
        self.names.update(feature.name for feature in features)
        return features

    def check(self, source: LabelInput, file: str, warnings: Warnings) -> None:
        if self._has_classes or not self.names:
            return
        if field := source.class_field:
            others = sorted(self._properties)
            way_out = suggest(field, others) if others else "leave it out"
            raise PipelineError(
                f"{source.where}: no feature has a value for `{field}`, the labels' `class_field`; {way_out}"
            )
        for key, values in self._candidates.items() if source.classes is None else ():
            warnings.add(UNUSED_CLASS_FIELD, f"{file}: `{key}`", int(len(values) > 1))
