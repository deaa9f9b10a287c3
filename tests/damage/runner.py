"""Runs commands, each in a fork of this process that has a cap on time and memory.

A fork has cropctl and its kernels loaded already, which makes a command ten times as quick as a new process.
`CappedRunner` starts this file as a script, and the two exchange lines of JSON.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path
from typing import NamedTuple

CPU_SECONDS = 20
WALL_SECONDS = 120  # for a deadlock, which takes no CPU time
SPARE_BYTES = 768 << 20  # on top of what the loaded libraries have reserved


class Outcome(NamedTuple):
    status: int  # negative if a signal ended the command
    output: str

    @property
    def fault(self):
        """What is wrong with the way in which the command ended, or None. A clear error is no fault."""
        if self.status in (-signal.SIGXCPU, -signal.SIGALRM):
            return "a hang"
        if self.status not in (0, 1, 2):
            return f"a crash with status {self.status}"
        if "Traceback (most recent call last)" in self.output:
            return "a traceback"
        if "ran out of memory" in self.output:
            return "too much memory"
        if "Warning: " in self.output:
            return "a library's warning"
        if "error: [Errno" in self.output:
            return "an error that names no file"
        return None


class CappedRunner:
    """A context in which commands can be run. `warm_up` is a command that loads the kernels, with no cap."""

    def __init__(self, warm_up):
        settings = {"OPENBLAS_NUM_THREADS": "1", "PROJ_NETWORK": "OFF"}
        self._process = subprocess.Popen(
            [sys.executable, "-P", __file__, *map(str, warm_up)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | settings,
            text=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._process.communicate()

    def run(self, folder, arguments):
        request = [str(folder), [str(argument) for argument in arguments]]
        print(json.dumps(request), file=self._process.stdin, flush=True)
        return Outcome(*json.loads(self._process.stdout.readline()))


def _load_cropctl(warm_up):
    import importlib
    import pkgutil
    from contextlib import suppress

    from click.testing import CliRunner

    import cropctl.cli

    names = ["pyarrow.parquet", "pyogrio", "pyproj"]
    for module in pkgutil.walk_packages(cropctl.__path__, "cropctl."):
        if "__main__" not in module.name and "cluster" not in module.name:
            names.append(module.name)
    for name in names:
        with suppress(ImportError):  # an extra that is not installed
            importlib.import_module(name)
    result = CliRunner().invoke(cropctl.cli.cropctl, warm_up, catch_exceptions=False)
    assert result.exit_code == 0, result.output


def _become_command(folder, arguments, output):
    import resource

    import psutil

    from cropctl.cli import main

    most_bytes = psutil.Process().memory_info().data + SPARE_BYTES
    resource.setrlimit(resource.RLIMIT_DATA, (most_bytes, most_bytes))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS + 1))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.alarm(WALL_SECONDS)
    os.chdir(folder)
    os.dup2(output.fileno(), sys.stdout.fileno())
    os.dup2(output.fileno(), sys.stderr.fileno())
    sys.argv = ["cropctl", *arguments]
    main()


def _run_in_fork(folder, arguments):
    with tempfile.TemporaryFile() as output:
        child = os.fork()
        if child == 0:
            try:
                _become_command(Path(folder), arguments, output)
            except BaseException:
                traceback.print_exc(limit=-20)
            finally:
                os._exit(1)
        _, wait_status = os.waitpid(child, 0)
        output.seek(0)
        return Outcome(os.waitstatus_to_exitcode(wait_status), output.read().decode(errors="replace"))


if __name__ == "__main__":
    _load_cropctl(sys.argv[1:])
    for line in sys.stdin:
        print(json.dumps(_run_in_fork(*json.loads(line))), flush=True)
