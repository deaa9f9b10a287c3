# STUB
from cropctl.sources.splits.clues import SplitFolders as SplitFolders
