# STUB
from cropctl.plan.pixel_tests import Judge as Judge
