"""Splits: drawn by shares, or named by the input itself.

shares      draws the split of each group that `split_by` keeps together
ties        joins the groups that share `copies`, `names` or ground (`scenes`, `footprints`, `overlaps`)
leaks       leaves out what a declared split shares with another; `sides` says which has precedence
stratified  deals those groups so that each class gets its shares
declared    asks each of the finders for the dataset's own splits
given       gives each source its declared split, and settles the images that are in no split or in two
finders     one function for each way in which a dataset can name its splits
folders     recognises a split's folder, which keys and classes leave out
lists       finds the files that list splits, for reruns to watch
"""
