# STUB
from cropctl.sources.fingerprints import SIDE as SIDE
from cropctl.sources.fingerprints import THUMBNAIL_BYTES as THUMBNAIL_BYTES
