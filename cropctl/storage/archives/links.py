# STUB
from cropctl.storage.archives import LinkTree as LinkTree
