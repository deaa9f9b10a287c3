# STUB
from cropctl.plan.joins import automatic_blend as automatic_blend
from cropctl.plan.joins import looks_like_ids as looks_like_ids
