"""Splits: declared by the dataset, or drawn by shares.

    clues       the ways in which a dataset can name its splits, in the order in which they are tried
    declared    decides on those splits, and tells each source's
    shares      draws the split of each group that `split_by` keeps together, or deals them by class
    ties        joins the groups that must share a drawn split, and leaves out what declared splits share

Images are tied by their bytes (`copies`), their names (`wholes`) or their ground (`footprints`, `overlaps`).
"""
