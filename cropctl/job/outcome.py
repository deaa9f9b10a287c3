# STUB
from cropctl.job.report import Outcome as Outcome
from cropctl.job.report import RunOptions as RunOptions
from cropctl.job.report import if_up_to_date as if_up_to_date
