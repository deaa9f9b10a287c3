"""Writes the labels of samples as the files of a format, with one module for each format."""
