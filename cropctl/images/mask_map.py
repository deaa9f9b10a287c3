# STUB
from cropctl.images.mask_values import MaskLayout as MaskLayout
from cropctl.images.mask_values import MaskLookup as MaskLookup
from cropctl.images.mask_values import MaskMap as MaskMap
from cropctl.images.mask_values import dtype_for_ids as dtype_for_ids
from cropctl.images.mask_values import lookup_for as lookup_for
