# STUB
from cropctl.api.sample import Sample as Sample
from cropctl.api.sample import meta_of as meta_of
