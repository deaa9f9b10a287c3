# STUB
from cropctl.preflight.preview import Look as Look
from cropctl.preflight.preview import draw as draw
