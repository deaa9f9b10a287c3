"""Builds the class table of vector files, and finds the property that has the classes."""

import re
import shlex
from collections import defaultdict

from cropctl.errors import PipelineError, suggest
from cropctl.labels.reading.features import Feature, VectorLayer
from cropctl.labels.reading.label_set import LabelInput
from cropctl.labels.reading.shapes import NO_CLASS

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
                values = (feature.fields.get(key) for feature in features)
                self._candidates[key].update(str(v) for v in values if isinstance(v, str | int | float))
        name = layer.title or NO_CLASS
        features = [feature if feature.name else feature._replace(name=name) for feature in features]
        self.names.update(feature.name for feature in features)
        return features

    def check_class_field(self, source: LabelInput) -> None:
        if source.class_field and self.names and not self._has_classes:
            others = sorted(self._properties)
            way_out = suggest(source.class_field, others) if others else "leave it out"
            raise PipelineError(
                f"{source.where}: no feature has a value for `{source.class_field}`, the labels' "
                "`class_field`",
                f"{way_out}",
            )

    def likely_class_field(self, source: LabelInput) -> str | None:
        """Returns the property that names several classes, where no feature has a class by the usual ones."""
        if self._has_classes or source.class_field or self.names <= set(source.classes or ()):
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
