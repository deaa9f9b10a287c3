"""From the paths in a pipeline to a table of sources. No pixel is read.

`finding.find_sources` does it all, in this order:

    inputs        lists each path once
    providers/    make sources of what is there
    grouping      gives each its split and class; splits/ finds those that the dataset names
    labelling     gives each its labels and boxes
    companions    gives each its mask and pair
    stamps        hashes what each depends on, for reruns
"""
