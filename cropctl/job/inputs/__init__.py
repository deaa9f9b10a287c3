"""From the paths in a pipeline to a table of sources. No pixel is read.

Listings -> folders, tars or stored -> Inventory
"""
