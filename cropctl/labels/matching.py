# STUB
from cropctl.labels.formats.matching import Matches as Matches
from cropctl.labels.formats.matching import match_images as match_images
