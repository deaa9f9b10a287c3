# STUB
from cropctl.labels.mask_conversion import PaintedMask as PaintedMask
from cropctl.labels.mask_conversion import instance_values as instance_values
from cropctl.labels.mask_conversion import with_instance_values as with_instance_values
