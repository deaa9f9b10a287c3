# STUB
from cropctl.steps.moves import turn as turn
