# STUB
from cropctl.images.reading import ByteSource as ByteSource
from cropctl.images.reading import DecodingErrors as DecodingErrors
