"""From the paths in a pipeline to a `Job` and its table of `Source`s.

`finding.find_sources` does it all, in this order:

    inputs            lists each path once, and sets aside the `parts` of VRTs and slides
    layouts/          recognises a download, and spells out the keys that the user has not given
    providers/        make a source of each image that is there
    attachments       give each its caption, its `sidecars`, and its mask and pair from `companions`
    image_table       gives each its row of `input.table`, whose columns `table_columns` tells
    leftovers         stops for whatever would be lost on the way
    areas             reads `input.area`, and leaves out the images that it misses
    object_labels     reads the labels and boxes, which `label_checks` judges
    splits/           finds the splits that the dataset declares
    classes           finds the classes of whole images
    duplicate_groups  marks copies, by their `fingerprints`, which `near_copies` compares
    splits/           ties the images that must share a split
    assignment        gives each source its split and its class
    stamps            hashes what each depends on, for reruns
    pages             makes a source of each page of a stack
    sample_details, masks/ and georeferences settle what holds for the whole job

They share `source` and `job` (the results), `search` (what is at hand meanwhile), `file_index` (which files
are claimed), `name_patterns` and `band_names` (what a file's name shares with others), `picture_files` (which
opens a picture) and `grids` (which compares where two lie).
Pixels are read only to find copies, and to recognise and survey masks.
"""
