# STUB
from cropctl.sources.duplicate_groups import find_duplicates as find_duplicates
