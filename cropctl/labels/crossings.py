# STUB
from cropctl.labels.polygons import count_crossings as count_crossings
from cropctl.labels.repair import TooManyCrossings as TooManyCrossings
from cropctl.labels.repair import check_crossings as check_crossings
