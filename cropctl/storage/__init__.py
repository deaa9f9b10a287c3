"""Folders to read from and write to."""
