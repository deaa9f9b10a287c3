# STUB
from cropctl.job.run import run as run
from cropctl.job.run import run_job as run_job
