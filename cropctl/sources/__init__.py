"""From the paths in a pipeline to a table of sources. No pixel is read.

listings                      walk each path once
folders, tars, stored, tiles  make sources of what is there
matching, predictions         find each one's companions
annotating, grouping          give it its labels, split and class
inventory                     does all this in order
"""
