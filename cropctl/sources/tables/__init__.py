"""`input.table`: a row for each image, with its class, caption and split.

files      reads CSV, JSON Lines and Parquet into records
columns    says which column is which, and makes a `Row` of a record; Parquet of images uses it too
listed     matches the rows with the images
"""
