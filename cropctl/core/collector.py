# STUB
from cropctl.core.system import gc_paused as collector_paused
