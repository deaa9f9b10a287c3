# STUB
from cropctl.storage.locations import without_credentials as without_credentials
