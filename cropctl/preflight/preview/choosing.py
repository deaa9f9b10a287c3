# STUB
from cropctl.preflight.preview import PreviewOptions as PreviewOptions
from cropctl.preflight.preview import preview as preview
