"""Runs commands in a temporary folder, and records what each one prints and writes."""

import contextlib
import faulthandler
import hashlib
import io
import os
import re
import shlex
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

from click.testing import CliRunner

FIRST_TIME = 1_700_000_000  # stamps hold the inputs' times of change, so every file is given a fixed one
SECONDS_FOR_A_COMMAND = 300  # enough to compile kernels on a busy machine
CRASHED = -1  # the exit code of a command that ends in a traceback

# What differs between two runs of one tree, and what is put in its place.
VARYING_OUTPUT = [
    (r'"seconds": [\d.e-]+', '"seconds": 0'),
    (r"(?m), \d+\.\d s$", ", 0.0 s"),
    (r"(?m)^compiling kernels.*\n", ""),
    (r"(?m)^.*, [\d,.]+ a second(, [\d:]+ left)?\n", ""),
]
# The same for manifest/pipeline.json: stamps that cover inodes, times of reruns, and its checksum.
VARYING_NOTES = [
    (r'"inputs": "\w+"', '"inputs": "INODES"'),
    (r'("manifest/\d+\.jsonl": )"\w+"', r'\1"INODES"'),
    (r"(?m): \d{19}(,?)$", r": 0\1"),
    (r'"crc32": \d+', '"crc32": 0'),
]


def use_tree(tree):
    """Makes this process, and those that it starts, import the cropctl that is in `tree`."""
    sys.path.insert(0, str(tree))
    os.environ["PYTHONPATH"] = str(tree)
    os.environ.update(AWS_EC2_METADATA_DISABLED="true", HF_HUB_OFFLINE="1", PROJ_NETWORK="OFF")
    import cropctl

    if Path(cropctl.__file__).parents[1] != tree:
        raise RuntimeError(f"cropctl was imported from {cropctl.__file__}, and not from {tree}")


def record_group(group):
    """Calls a group in an empty folder, and returns a record of each of its commands."""
    with tempfile.TemporaryDirectory() as name:
        temporary = Path(name).resolve()
        os.environ["XDG_CACHE_HOME"] = str(temporary / "cache")  # for the thumbnails of duplicates
        (temporary / "work").mkdir()
        with contextlib.chdir(temporary / "work"):
            recorder = Recorder(temporary)
            try:
                group(recorder)
            except Exception:  # such as an edit to a file that an earlier command failed to write
                recorder.record_crash()
    return recorder.records


class Recorder:
    """What a group is given as `run`. Each way to run takes the exit code that is expected."""

    def __init__(self, temporary):
        self.records = []
        self._temporary = temporary
        self._times = {}  # by path: the time of change that the file was given

    def __call__(self, line, exit_code=0):
        """Runs a command line in this process, where cropctl works on threads."""
        self._record(f"cropctl {line}", exit_code, lambda: _invoke(shlex.split(line)))

    def in_own_process(self, line, exit_code=0):
        """Runs a command line as a shell does. That is slower, but only then may cropctl fork."""
        self._record(f"python -m cropctl {line}", exit_code, lambda: _start(shlex.split(line)))

    def python(self, function, *arguments, exit_code=0):
        """Calls a function that uses the public API and prints. A `CropctlError` counts as exit code 1."""
        title = f"{function.__name__}({', '.join(map(repr, arguments))})"
        self._record(title, exit_code, lambda: _call(function, arguments))

    def record_crash(self):
        """Records the exception that is being handled as one more command, which has failed."""
        self._append("the group's own code", 0, (CRASHED, "", traceback.format_exc()), {})

    def _record(self, title, expected, action):
        self._date_changed_files()
        faulthandler.dump_traceback_later(SECONDS_FOR_A_COMMAND, exit=True)
        try:
            outcome = action()
        except Exception:
            outcome = CRASHED, "", traceback.format_exc()
        faulthandler.cancel_dump_traceback_later()
        files = {}
        for path in self._date_changed_files():
            files[path] = self._content_of(path)
        self._append(title, expected, outcome, files)

    def _append(self, title, expected, outcome, files):
        exit_code, stdout, stderr = outcome
        self.records.append(
            {
                "title": title,
                "expected": expected,
                "exit_code": exit_code,
                "stdout": self._masked(stdout, VARYING_OUTPUT),
                "stderr": self._masked(stderr, VARYING_OUTPUT),
                "files": files,
            }
        )

    def _date_changed_files(self):
        """Returns the paths that were written or removed since the last call, and gives the former a time."""
        time = (FIRST_TIME + len(self.records)) * 10**9
        earlier = self._times
        self._times = {}
        changed = []
        for path, time_of_change in _list_files(""):
            if earlier.get(path) == time_of_change:
                self._times[path] = time_of_change
                continue
            changed.append(path)
            if path.endswith("/"):
                self._times[path] = time_of_change
            else:
                os.utime(path, ns=(time, time))
                self._times[path] = time
        changed.extend(earlier.keys() - self._times.keys())
        return sorted(changed)

    def _content_of(self, path):
        """Describes a path by its `kind`, with the `text` or the `sha256` of a file."""
        if path not in self._times:
            return {"kind": "removed"}
        if path.endswith("/"):
            return {"kind": "an empty folder"}
        data = Path(path).read_bytes()
        try:
            text = data.decode()
        except UnicodeDecodeError:
            text = None
        if text is None or "\0" in text:
            return {"kind": "written", "sha256": hashlib.sha256(data).hexdigest()}
        if path.endswith("manifest/pipeline.json"):
            text = self._masked(text, VARYING_NOTES)
        return {"kind": "written", "text": text}

    def _masked(self, text, replacements):
        text = text.replace(str(self._temporary), "TEMPORARY")
        for pattern, replacement in replacements:
            text = re.sub(pattern, replacement, text)
        return text


def _list_files(prefix):
    """Yields each file's path with its time of change. An empty folder's path ends in `/`, and has time 0."""
    entries = list(os.scandir(prefix or "."))
    if prefix and not entries:
        yield prefix, 0
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            yield from _list_files(f"{prefix}{entry.name}/")
        else:
            yield prefix + entry.name, entry.stat().st_mtime_ns


def _invoke(words):
    from cropctl.cli import cropctl

    result = CliRunner().invoke(cropctl, words, catch_exceptions=False)
    return result.exit_code, result.stdout, result.stderr


def _start(words):
    result = subprocess.run(
        [sys.executable, "-m", "cropctl", *words],
        capture_output=True,
        encoding="utf-8",
        timeout=SECONDS_FOR_A_COMMAND - 10,
    )
    return result.returncode, result.stdout, result.stderr


def _call(function, arguments):
    import cropctl

    stdout = io.StringIO()
    stderr = io.StringIO()
    exit_code = 0
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        try:
            function(cropctl, *arguments)
        except cropctl.CropctlError as error:
            public_classes = [
                kind.__name__ for kind in type(error).__mro__ if kind.__name__ in cropctl.__all__
            ]
            print(f"{public_classes[0]}: {error}", file=sys.stderr)
            exit_code = 1
    return exit_code, stdout.getvalue(), stderr.getvalue()
