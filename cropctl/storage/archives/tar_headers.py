# STUB
from cropctl.storage.archives.tars import tar_members as tar_members
