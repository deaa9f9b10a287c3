# STUB
from cropctl.core.system import cpu_limit as cpu_limit
from cropctl.core.system import memory_limit as memory_limit
