# STUB
from cropctl.images.tiff.writer import TiffTags as TiffTags
