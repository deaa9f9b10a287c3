"""Image files: `reading` turns bytes into pixels, and `writing` turns pixels into bytes.

To read another format, write a class that follows `header.Reader`, and add a line to `names.FORMATS`.
"""
