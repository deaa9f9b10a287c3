# STUB
from cropctl.steps.converts import OnWhite as OnWhite
