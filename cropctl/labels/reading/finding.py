# STUB
from cropctl.labels.formats.label_files import FoundLabels as Found
from cropctl.labels.formats.label_files import find_labels as find_labels

__all__ = ["Found", "find_labels"]
