# STUB
from cropctl.storage.streams import TemporaryBytes as TemporaryBytes
