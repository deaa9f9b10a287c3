"""Recognises how a download is laid out, and spells that out as ordinary keys of `input`.

A recogniser takes the `Download`, and returns a `Reading` for each way in which it can be read.
`recognition.py` lists them, and decides among the readings. Nothing after it knows of layouts.

    download      the files by folder and kind, and the keys that are settled so far
    file_groups   how it keeps their names
    appearance    what a picture's pixels say: a photo, or a mask
    words         what the names of folders and files say
    band_marks    the stop for names such as `a_B04`
    companions    masks and pairs
    dates         two dates of the same places, as an image and its pair
    by_appearance masks and pairs whose names do not say so
    labels        objects, in any format
    table_survey  whether a file is a table of the images, for `labels` and `tables`
    tables        tables, with their columns, and sidecars
    captions      captions, beside the images or in their tars
    classes       class folders
    leftovers     stops for whatever belongs to the images, and is not read
    unread_files  those of them that are no pictures
"""
