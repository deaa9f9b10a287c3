# STUB
from cropctl.dataset.formats.webdataset import list_tar as list_tar
