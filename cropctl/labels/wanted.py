# STUB
from cropctl.labels.model import EVERYTHING as EVERYTHING
from cropctl.labels.model import Wanted as Wanted
