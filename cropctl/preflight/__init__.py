"""`plan`, `inspect`, `preview` and `draw`: ways to check a job before it runs. None touches the output.

dry_run.py     `plan`: a view of a prepared job; estimate.py says what each source will give
inspection.py  `inspect`; image_stats.py and label_stats.py sum up what it reads, and
               lenient_opener.py opens what a run would refuse
preview/       `preview` and `draw`
"""
