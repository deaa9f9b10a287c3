# STUB
from cropctl.core.vocabulary import is_missing_value as is_missing_value
