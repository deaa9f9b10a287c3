# STUB
from cropctl.labels.formats.drawn_shapes import ShapeSurvey as ShapeSurvey
