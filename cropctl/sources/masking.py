# STUB
from cropctl.sources.object_labels import traced_class_names as traced_class_names
