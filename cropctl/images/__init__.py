"""Image files: `reading` turns bytes into pixels, and `writing` turns pixels into bytes.

names.py        the tables of formats. Each format has a module of its own name, such as png.py or tiff/
header.py       what a reader finds out before it decodes; its `info` is the `PictureInfo` of info.py
blocks.py       windows of an image that is stored in blocks
raw_volumes.py  what NIfTI and .npy volumes share: voxels that lie one after another

What a file says of its pixels is in geo.py and crs.py (place), bands.py (channels), stacks.py (pages),
colors.py (colour spaces) and mask_values.py (classes).

Two extras read the rest. With rasterio, gdal.py is the one way into GDAL, gdal_reader.py reads pixels,
vrt.py vets a VRT first, and sidecars.py reads the files beside an image. slides.py has OpenSlide.
parts.py lists the further files of such images, and needs neither.

To read another format, write a subclass of `reading.Reader`, and add a line to `names.FORMATS`.
"""
