"""Executors map a task over items: on threads, on processes, or on a Dask cluster."""
