"""The groups of commands, by name.

A group is a function that is called in an empty folder. It writes its inputs, and gives each command line to
`run`, with the exit code that is expected if that is not 0. No group depends on another.
"""

from tests.same_bytes import examples, jobs, stops

# The slow ones come first, so that the processes finish together.
_FUNCTIONS = [
    examples.formats,
    examples.configs,
    examples.examples,
    jobs.workers,
    jobs.steps,
    jobs.images,
    jobs.archives,
    jobs.tables,
    jobs.splits,
    jobs.masks,
    jobs.labels,
    jobs.detections,
    jobs.models,
    jobs.maps,
    jobs.microscopy,
    jobs.reruns,
    jobs.looking,
    stops.mistakes,
    stops.bad_inputs,
    stops.bad_labels,
    stops.warnings,
]
GROUPS = {function.__name__: function for function in _FUNCTIONS}
