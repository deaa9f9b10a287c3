"""TIFF and BigTIFF, which includes GeoTIFF, OME-TIFF, ImageJ's stacks and Aperio's slides.

`reader` puts the rest together: `pages` finds the image among a file's pages, `segments` decodes its strips
or tiles, `channels` gives the samples their meaning, and `microscopy` reads what instruments record.
`volumes` reads a stack as one volume.
`directory` is the only module that does not import tifffile, which is slow to load.
"""
