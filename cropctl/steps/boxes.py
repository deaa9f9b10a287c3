# STUB
from cropctl.steps.crops import check_widening as check_widening
