"""From a pipeline file, a dict or flags to a checked `Config`."""
