# STUB
from cropctl.labels.formats.label_set import UNLABELLED_IMAGE as UNLABELLED
from cropctl.labels.formats.label_set import LabelFile as LabelFile
from cropctl.labels.formats.label_set import LabelSet as LabelSet
from cropctl.labels.formats.label_set import SceneHeader as SceneHeader

__all__ = ["UNLABELLED", "LabelFile", "LabelSet", "SceneHeader"]
