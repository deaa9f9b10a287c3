# STUB
from cropctl.plan.nodata import ValidPixels as ValidPixels
