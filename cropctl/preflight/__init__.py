"""`plan`, `inspect`, `preview` and `draw`: ways to check a job before it runs. None touches the output.

dry_run.py     `plan`: a view of a prepared job; estimate.py says what each source will give
inspection.py  `inspect`; image_stats.py and label_stats.py sum up what it reads
preview/       `preview` and `draw`
"""
