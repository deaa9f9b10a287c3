# STUB
from cropctl.storage.archives import Member as Member
