# STUB
from cropctl.core.system import stay_on_one_core as stay_on_one_core
