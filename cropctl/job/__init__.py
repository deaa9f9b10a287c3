"""A run: which shards are still good, which to write, where to write them, and the report.

run.py       `run_job`, from start to end
prepare.py   `prepare`, which decides it all without writing, by the next four
existing.py  the shards that are still valid
losses.py    the samples that a rerun would delete for good
pending.py   the samples that are in no shard yet, dealt into new ones
checks.py    what must hold for the job as a whole
executors/   where the shards are made: on threads, processes or a cluster
worker/      how one is made
manifest.py  adds the receipts up
report.py    what the user is told
merge/       `untile --detections`, a job of its own
"""
