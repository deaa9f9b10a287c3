"""Tables for the terminal."""

from collections.abc import Iterator, Sequence


def table(rows: Sequence[Sequence[str]], numbers: Sequence[int]) -> Iterator[str]:
    """Yields the rows with their columns aligned. The columns in `numbers` are set to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (c.rjust(widths[n]) if n in numbers else c.ljust(widths[n]) for n, c in enumerate(row))
        yield "   ".join(cells).rstrip()
