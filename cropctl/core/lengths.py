# STUB
from cropctl.core.values import LENGTH_PATTERN as LENGTH_PATTERN
from cropctl.core.values import metres as metres
from cropctl.core.values import metres_in as metres_in
from cropctl.core.values import shown_length as shown_length
