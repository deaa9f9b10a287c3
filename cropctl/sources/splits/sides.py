# STUB
from cropctl.sources.splits.declared import precedence as precedence
