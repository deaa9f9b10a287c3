"""`plan`, `preview` and `inspect`: ways to check a job before it runs. None of them touches the output."""
