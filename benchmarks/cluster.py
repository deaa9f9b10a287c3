"""A Dask cluster of two workers on this machine, beside two local workers, on a job of about a minute."""

import sys
import tempfile
from pathlib import Path

from distributed import LocalCluster

from benchmarks.commands import corpus, cost_of, median_costs, repeated
from benchmarks.jobs import JOBS, cropctl_command
from benchmarks.timing import duration, print_table, verdict

PHOTOS = 36_000


def main(rounds: int = 3) -> None:
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "processes": True}
    with (
        tempfile.TemporaryDirectory() as scratch,
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
    ):
        folder = Path(scratch)
        few = repeated(corpus() / "coco/images", 10, folder / "few")
        cost_of(cropctl_command(JOBS["photos"], few, folder / "warm"))
        source = repeated(corpus() / "coco/images", PHOTOS, folder / "photos")
        ways = {"local": "--workers=2", "cluster": f"--scheduler={cluster.scheduler_address}"}
        costs = median_costs(
            {
                name: ([*cropctl_command(JOBS["photos"], source, folder / name), option], folder / name)
                for name, option in ways.items()
            },
            rounds,
        )
        manifests = {(folder / name / "manifest.json").read_bytes() for name in ways}
    if len(manifests) > 1:  # a manifest holds the hashes of the receipts, and they those of the shards
        raise AssertionError("the cluster wrote other bytes")
    print_table(
        f"{PHOTOS:,} photos", ["executor", "time"], [[n, duration(c.seconds)] for n, c in costs.items()]
    )
    share = costs["local"].seconds / costs["cluster"].seconds
    print(verdict(f"\nthe cluster has {share:.0%} of the local speed, to reach 85%", share >= 0.85))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
