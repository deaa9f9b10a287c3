# STUB
from cropctl.kernels.polygons import connect as connect
from cropctl.kernels.polygons import outlines as outlines
