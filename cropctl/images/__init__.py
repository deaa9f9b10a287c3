"""Image files: `reading` turns bytes into pixels, and `writing` turns pixels into bytes.

To read another format, write a subclass of `reading.Reader`, and add a line to `names.FORMATS`.
"""
