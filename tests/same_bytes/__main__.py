"""Runs the groups with both trees, keeps the revision's results for the next time, and prints the verdict."""

import argparse
import compileall
import getpass
import hashlib
import importlib.metadata
import io
import json
import multiprocessing
import subprocess
import sys
import tarfile
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from filelock import FileLock

from tests.same_bytes.comparison import Comparison
from tests.same_bytes.groups import GROUPS
from tests.same_bytes.inputs import COPIED_FOLDERS, ROOT
from tests.same_bytes.recorder import record_group, use_tree

CACHE = Path(tempfile.gettempdir(), f"cropctl-same-bytes-{getpass.getuser()}")
PROCESSES = 2


def parse_arguments():
    parser = argparse.ArgumentParser(
        prog="python -m tests.same_bytes",
        description="Compares what commands make with the working tree and with a git revision.",
    )
    parser.add_argument("revision", metavar="REV")
    parser.add_argument("groups", metavar="GROUP", nargs="*", help=f"by default all: {', '.join(GROUPS)}")
    parser.add_argument(
        "--stamps-may-change", action="store_true", help="pass if only stamps and digests differ"
    )
    arguments = parser.parse_intermixed_args()
    for name in arguments.groups:
        if name not in GROUPS:
            parser.error(f"there is no group {name}; choose from {', '.join(GROUPS)}")
    return arguments


def git(*arguments):
    """Returns git's output. If git fails, it has said why, and the program ends."""
    result = subprocess.run(["git", *arguments], cwd=ROOT, stdout=subprocess.PIPE)
    if result.returncode:
        sys.exit(2)
    return result.stdout


def fingerprint():
    """Hashes what results depend on besides cropctl: this package, the copied inputs and the libraries."""
    paths = list(Path(__file__).parent.glob("*.py"))
    for name in COPIED_FOLDERS:
        paths.extend((ROOT / name).rglob("*.*"))
    digest = hashlib.sha256(sys.version.encode())
    for path in sorted(paths):
        digest.update(path.relative_to(ROOT).as_posix().encode())
        digest.update(path.read_bytes())
    libraries = {f"{library.name} {library.version}" for library in importlib.metadata.distributions()}
    digest.update(repr(sorted(libraries)).encode())
    return digest.hexdigest()[:16]


def extract(commit, tree):
    """Puts the commit's package into `tree`, once. Numba caches its kernels there, in `__pycache__`."""
    marker = tree / "extracted"
    if marker.exists():
        return
    with tarfile.open(fileobj=io.BytesIO(git("archive", commit, "cropctl"))) as archive:
        for member in archive:
            if member.isfile():
                path = tree / member.name
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(archive.extractfile(member).read())
    marker.touch()


def run_groups(tree, names):
    """Returns the results of each group, by its name, with the cropctl that is in `tree`."""
    compileall.compile_dir(tree / "cropctl", quiet=1)
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(PROCESSES, context, initializer=use_tree, initargs=(tree,)) as pool:
        results = pool.map(record_group, [GROUPS[name] for name in names])
        return dict(zip(names, results, strict=True))


def results_of_revision(revision, names):
    """Returns the revision's results, and runs only the groups that are not in the cache."""
    commit = git("rev-parse", "--verify", f"{revision}^{{commit}}").decode().strip()
    CACHE.mkdir(mode=0o700, exist_ok=True)
    folder = CACHE / commit
    folder.mkdir(exist_ok=True)
    path = folder / f"results-{fingerprint()}.json"
    with FileLock(folder / "lock"):
        results = {}
        if path.exists():
            results = json.loads(path.read_text())
        missing = [name for name in names if name not in results]
        if missing:
            print(f"running {revision}, whose results are kept in {folder}", flush=True)
            extract(commit, folder / "tree")
            results.update(run_groups(folder / "tree", missing))
            partial = folder / "partial.json"
            partial.write_text(json.dumps(results))
            partial.replace(path)
    return results


def main():
    arguments = parse_arguments()
    names = arguments.groups or list(GROUPS)
    old = results_of_revision(arguments.revision, names)
    print("running the working tree", flush=True)
    new = run_groups(ROOT, names)

    comparison = Comparison(arguments.revision)
    for name in names:
        comparison.compare_group(name, old[name], new[name])
    comparison.print_summary()
    if comparison.differences or comparison.wrong_exit_codes:
        return 1
    if comparison.stamp_differences and not arguments.stamps_may_change:
        print("if stamps were meant to change, add --stamps-may-change (with make: STAMPS=changed)")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
