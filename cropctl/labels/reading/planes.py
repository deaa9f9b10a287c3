# STUB
from cropctl.labels.formats.vector_features import Page as Page
