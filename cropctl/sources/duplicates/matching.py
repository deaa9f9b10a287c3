# STUB
from cropctl.sources.fingerprints import group_thumbnails as group_thumbnails
