# STUB
from cropctl.steps.filters import sharpness as sharpness
