# STUB
from cropctl.labels.catalog import flip_by_names as flip_by_names
