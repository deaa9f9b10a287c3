# STUB
from cropctl.labels.cutter import Cutter as Cutter
