# STUB
from cropctl.plan.calls import Wanted as Wanted
from cropctl.plan.calls import batch_size_of as batch_size_of
from cropctl.plan.calls import called_together as called_together
from cropctl.plan.calls import in_batches as in_batches
from cropctl.plan.calls import in_groups as in_groups
