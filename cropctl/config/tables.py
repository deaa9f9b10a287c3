# STUB
from cropctl.config.key_types import ClassPattern as ClassPattern
from cropctl.config.key_types import SplitGroups as SplitGroups
from cropctl.config.keys import TableConfig as TableConfig
