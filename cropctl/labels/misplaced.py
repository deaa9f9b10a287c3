# STUB
from cropctl.labels.repair import FRACTIONAL as FRACTIONAL
from cropctl.labels.repair import MOSTLY_OUTSIDE as MOSTLY_OUTSIDE
from cropctl.labels.repair import fault_of_most as fault_of_most
