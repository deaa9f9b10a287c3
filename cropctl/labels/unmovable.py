# STUB
from cropctl.labels.catalog import has_unknown_sides as has_unknown_sides
from cropctl.labels.placer import without_unmovable as without_unmovable
