# STUB
from cropctl.labels.merge.detections import TooManyPairs as TooManyPairs
