"""From the paths in a pipeline to a table of sources. No pixel is read, unless duplicates are sought.

`finding.find_sources` does it all, in this order:

    inputs        lists each path once
    providers/    make sources of what is there
    describing    gives each its row of tables/, and marks the duplicates/; captions finds their files
    grouping      gives each its split and class, from splits/ and classes
    labelling     gives each its labels and boxes
    companions    gives each its mask and pair
    stamps        hashes what each depends on, for reruns
"""
