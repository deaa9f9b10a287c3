# STUB
from cropctl.storage.listing import Glob as Glob
