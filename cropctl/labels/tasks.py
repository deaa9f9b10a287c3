# STUB
from cropctl.labels.catalog import with_task as with_task
from cropctl.labels.catalog import with_usual_task as with_usual_task
from cropctl.labels.formats.yolo import row_geometry as fitted

__all__ = ["fitted", "with_task", "with_usual_task"]
