# STUB
from cropctl.job.checks import check_folders_hold_no_input as check_folders_hold_no_input
from cropctl.job.checks import input_files as input_files
