# STUB
from cropctl.plan.nodata import pixels_with_data as pixels_with_data
from cropctl.plan.stages import IgnoredOnNodata as IgnoredOnNodata
