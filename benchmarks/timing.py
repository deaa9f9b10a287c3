"""Timing, peak memory and tables, for every benchmark."""

import time
import tracemalloc
from collections.abc import Callable, Iterable, Mapping, Sequence

Work = Callable[[], object]


def best_times(
    contenders: Mapping[str, Work],
    rounds: int = 15,
    *,
    warm_up: bool = True,
    clock: Callable[[], float] = time.perf_counter,
) -> dict[str, float]:
    """Each contender's least time, in seconds.

    They take turns, so that a change in the machine's load falls on all alike. Freeing a result is not timed.
    """
    if warm_up:
        for work in contenders.values():
            work()
    best = dict.fromkeys(contenders, float("inf"))
    for _ in range(rounds):
        for name, work in contenders.items():
            start = clock()
            result = work()
            best[name] = min(best[name], clock() - start)
            del result
    return best


def peak_bytes(work: Work) -> int:
    """The most memory that Python and NumPy hold at once during `work`, its result included."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def megabytes(count: float) -> str:
    return f"{count / 1e6:,.0f} MB"


def verdict(goal: str, met: bool) -> str:
    return f"{goal}: {'met' if met else 'MISSED'}"


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints Markdown, which lines up in a terminal too."""
    lines = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    print(f"\n{title}\n")
    for line in lines:
        print("|", " | ".join(map(str.ljust, line, widths)), "|", flush=True)
