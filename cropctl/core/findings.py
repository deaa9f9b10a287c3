"""`Findings`: the one collector of all that a job has to tell its user, besides an error that stops it."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple, cast

Record = dict[str, Any]  # as in `core.types`, which loads NumPy; `--help` must not

MOST_EXAMPLES = 3
STRICT_VERDICT = (
    "under --strict (`on_warning: fail`) a warning is an error; follow its advice, or run without"
)

Section = Literal[
    "choices", "classes", "dropped", "ignored", "left_out", "no_room", "object_classes", "objects"
]


class WarningKind(NamedTuple):
    """A fact about the user's data that could harm training, though the result is right.

    Define it at the top of a module, so that the reference finds it.
    """

    name: str  # programs match on it, so it never changes
    problem: str
    remedy: str


class _Warning(NamedTuple):
    times: int
    examples: list[str]


class Findings:
    """Counts, choices, warnings and failed inputs. The order in which they are added does not matter."""

    def __init__(self) -> None:
        self.failures: dict[str, str] = {}  # the error of each bad input, by its key
        self._counts: dict[tuple[Section, str], int] = {}
        self._warnings: dict[WarningKind, _Warning] = {}

    def count(self, section: Section, what: str, count: int = 1) -> None:
        """Adds to a count in one section of the report, as in `count("objects", "cut")`."""
        self._counts[section, what] = self._counts.get((section, what), 0) + count

    def count_all(self, section: Section, counts: Mapping[str, int]) -> None:
        for what, count in counts.items():
            self.count(section, what, count)

    def ignore(self, what: str, count: int = 1) -> None:
        """Counts what was seen and is harmless to pass over. `what` is a plural, such as `hidden files`."""
        self.count("ignored", what, count)

    def leave_out(self, what: str, count: int = 1) -> None:
        """Counts data that a rule keeps from the output. `what` is a plural, such as `crowd regions`."""
        self.count("left_out", what, count)

    def choose(self, choice: str) -> None:
        """Notes what was decided for the user, in a few words that hold for any number of files."""
        self._counts["choices", choice] = 1

    def warn(self, kind: WarningKind, example: str) -> None:
        """Adds a warning. `example` is a file's path, in a form that is the same from any directory."""
        self._add_warning(kind, _Warning(1, [example]))

    def update(self, other: "Findings") -> None:
        """Adds all that another collector has."""
        self.failures.update(other.failures)
        for (section, what), count in other._counts.items():
            self.count(section, what, count)
        for kind, warning in other._warnings.items():
            self._add_warning(kind, warning)

    @classmethod
    def sum(cls, parts: Iterable["Findings"]) -> "Findings":
        total = cls()
        for findings in parts:
            total.update(findings)
        return total

    def of(self, section: Section) -> dict[str, int]:
        """Returns one section's counts that are above 0, sorted by name."""
        counts = {}
        for (its_section, what), count in sorted(self._counts.items()):
            if its_section == section and count > 0:
                counts[what] = count
        return counts

    def warning_records(self) -> list[Record]:
        records = []
        for kind, (times, examples) in sorted(self._warnings.items()):
            advice = f"{kind.problem}; {kind.remedy}"
            records.append({"kind": kind.name, "count": times, "examples": examples, "advice": advice})
        return records

    def remarks(self) -> Record:
        """Returns the report's `ignored`, `left_out`, `choices` and `warnings`."""
        return {
            "ignored": self.of("ignored"),
            "left_out": self.of("left_out"),
            "choices": list(self.of("choices")),
            "warnings": self.warning_records(),
        }

    def to_tally(self) -> Record:
        """Returns the counts and the choices, as the `tally` of a receipt."""
        tally = {}
        for (section, what), count in sorted(self._counts.items()):
            if count > 0:
                tally[f"{section}/{what}"] = count
        return tally

    @classmethod
    def from_tally(cls, tally: Record) -> "Findings":
        findings = cls()
        for name, count in tally.items():
            section, what = name.split("/", 1)
            findings.count(cast(Section, section), what, count)
        return findings

    def _add_warning(self, kind: WarningKind, warning: _Warning) -> None:
        earlier = self._warnings.get(kind, _Warning(0, []))
        examples = sorted({*earlier.examples, *warning.examples})[:MOST_EXAMPLES]
        self._warnings[kind] = _Warning(earlier.times + warning.times, examples)


def describe_warning(record: Mapping[str, Any]) -> str:
    """Returns one line: what happens, to which files, and the remedy."""
    # Outputs store the two as one text, which is all that a rerun with nothing to do has.
    problem, _, remedy = record["advice"].partition("; ")
    examples = ", ".join(record["examples"])
    if record["count"] > len(record["examples"]):
        examples = f"{record['count']:,} in all, such as {examples}"
    return f"warning: {problem} ({examples}); {remedy}"
