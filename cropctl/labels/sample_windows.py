# STUB
from cropctl.labels.cutter import SampleWindows as SampleWindows
