# STUB
from cropctl.labels.box import BoxIndex as BoxIndex
