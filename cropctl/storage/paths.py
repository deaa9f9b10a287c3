# STUB
from cropctl.storage.locations import absolute_path as absolute
from cropctl.storage.locations import relative_path as relative
from cropctl.storage.locations import shared_folder as shared_folder
