# STUB
from cropctl.plan.join_stages import Restacked as Restacked
from cropctl.plan.joins import restacked as restacked
