"""Warnings: what cropctl left out or has cause to doubt, where that could harm training.

To add one, define a `WarningKind` beside the code that notices it, and add it to the `Warnings` at hand.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Self

MOST_EXAMPLES = 3
STRICT_VERDICT = (
    "under --strict (`on_warning: fail`) a warning is an error; follow its advice, or run without"
)


class WarningKind(NamedTuple):
    """One thing that can be warned of. Define it at the top of a module, so that the reference finds it."""

    name: str  # programs match on it, so it never changes: new_classes
    advice: str  # what happens to the data, then a semicolon, then the way out


class Warnings:
    """How often each kind was seen, with a few files. The order in which they are added does not matter."""

    def __init__(self) -> None:
        self._seen: dict[str, tuple[int, list[str], str]] = {}  # by name: count, examples and advice

    def add(self, kind: WarningKind, example: str, count: int = 1) -> None:
        """`example` is a file's path, in a form that does not depend on the working directory."""
        if count:
            self._merge(kind.name, count, [example], kind.advice)

    def update(self, other: "Warnings") -> None:
        for name, seen in other._seen.items():
            self._merge(name, *seen)

    def __bool__(self) -> bool:
        return bool(self._seen)

    def to_records(self) -> list[dict[str, Any]]:
        return [
            {"kind": name, "count": count, "examples": examples, "advice": advice}
            for name, (count, examples, advice) in sorted(self._seen.items())
        ]

    @classmethod
    def from_records(cls, records: Iterable[Mapping[str, Any]]) -> Self:
        warnings = cls()
        for record in records:
            warnings._merge(record["kind"], record["count"], record["examples"], record["advice"])
        return warnings

    def _merge(self, name: str, count: int, examples: list[str], advice: str) -> None:
        old_count, old_examples, old_advice = self._seen.get(name, (0, [], advice))
        if examples[:1] >= old_examples[:1]:  # advice may speak of its file, so it follows the first example
            advice = old_advice
        self._seen[name] = old_count + count, sorted({*old_examples, *examples})[:MOST_EXAMPLES], advice


def describe_warning(record: Mapping[str, Any]) -> str:
    """One line: what happens, to which files, and the way out."""
    problem, _, way_out = record["advice"].partition("; ")
    examples = ", ".join(record["examples"])
    if record["count"] > len(record["examples"]):
        examples = f"{record['count']:,} in all, such as {examples}"
    return f"warning: {problem} ({examples}); {way_out}"
