# STUB
from cropctl.dataset.formats.writer import EncodedPicture as EncodedPicture
from cropctl.dataset.formats.writer import EncodedSample as EncodedSample
from cropctl.dataset.formats.writer import Payload as Payload
