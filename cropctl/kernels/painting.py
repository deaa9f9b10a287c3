# STUB
from cropctl.kernels.polygons import paint as paint
