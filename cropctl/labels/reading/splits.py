# STUB
from cropctl.labels.formats.splits import VOC_TASKS as VOC_TASKS
from cropctl.labels.formats.splits import ImageNames as ImageNames
from cropctl.labels.formats.splits import Split as Split
from cropctl.labels.formats.splits import image_sets_in as image_sets_in
from cropctl.labels.formats.splits import split_lists_near as split_lists_near
from cropctl.labels.formats.splits import splits_by_file_name as splits_by_file_name
from cropctl.labels.formats.splits import splits_in_image_sets as splits_in_image_sets
from cropctl.labels.formats.splits import splits_in_subsets as splits_in_subsets
from cropctl.labels.formats.splits import splits_in_yaml as splits_in_yaml
