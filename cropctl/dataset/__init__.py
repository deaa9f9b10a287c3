"""The stored output.

receipts.py      the stored format: a receipt for each shard, and the manifest
output.py        `OutputFolder`: the order of writes, under the rule in ownership.py
formats/         a `ShardWriter` for each format; columns.py and file_names.py serve them
stored.py        `StoredOutput` reads a finished output; slots.py reads a picture's bytes
index.py         finds any one sample, for `Dataset`
earlier.py       what an earlier run left in the folder; tile_changes.py notes which tiles a rerun changed
verify.py        checks the files against their receipts
"""
