# STUB
from cropctl.images.tiff.directory import may_declare_axes as may_declare_axes
