# STUB
from cropctl.labels.mask_conversion import Untraceable as Untraceable
from cropctl.labels.mask_conversion import trace_objects as trace_objects
