"""`Search`: what is at hand while sources are found, and `Omissions`, which applies `input.ignore`."""

import shlex
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple, get_args

from cropctl.config.keys import Config, Ignorable
from cropctl.core.findings import Findings
from cropctl.core.names import ending_of, extension_of, stem_of
from cropctl.core.progress import Advance
from cropctl.core.vocabulary import CAPTION_COLUMNS
from cropctl.errors import PipelineError, suggest
from cropctl.sources.companions import Companions, find_companions
from cropctl.sources.file_index import FileIndex
from cropctl.sources.inputs import Inputs
from cropctl.sources.source import CLASS_MEMBER, Source
from cropctl.storage.listing import IgnoredFiles, Listing

_FIXED_WORDS = get_args(Ignorable)


class Omissions:
    """Leaves out what the user has named, and gathers the stops for what would be lost unasked.

    Without `may_stop`, as in `inspect`, which writes nothing, a stop becomes a line of the summary.
    """

    def __init__(self, config: Config, findings: Findings, may_stop: bool) -> None:
        self._input = config.input
        self._findings = findings
        self._may_stop = may_stop
        self._names = set(config.input.ignore).difference(_FIXED_WORDS)
        self._stops: dict[str, PipelineError] = {}  # by the word that `--ignore` takes
        self._members: set[str] = set()
        self.columns: set[str] = set()  # all that were seen, ignored or not
        if config.input.ignores("captions") and config.input.captions:
            raise PipelineError(
                "--ignore captions contradicts `input.captions` (--captions)", "leave one out"
            )
        if config.input.ignores("table") and config.input.table and config.input.table.path:
            raise PipelineError("--ignore table contradicts `input.table` (--table)", "leave one out")

    def keeps_column(self, name: str) -> bool:
        """True unless the column is ignored."""
        self.columns.add(name)
        if self._input.ignores("captions"):
            named = self._input.table.caption if self._input.table else None
            if name.lower() in ([named.lower()] if named else CAPTION_COLUMNS):
                return False
        return name not in self._names

    def keeps_member(self, member: str) -> bool:
        """True unless the member is ignored. It is what follows a key in a tar, such as `right.png`."""
        self._members.add(member)
        if not self._input.ignore:
            return True
        if self._input.ignores("captions") and member in ("txt", "caption"):
            return False
        if self._input.ignores("classes") and member == CLASS_MEMBER:
            return False
        return self._names.isdisjoint(_words_for(member))

    def applied(self, source: Source) -> Source:
        """Returns the source without the ignored members, columns and caption that it came with."""
        row = source.row
        if not (source.extras or row.columns or row.caption):
            return source
        extras = {member: ref for member, ref in source.extras.items() if self.keeps_member(member)}
        columns = {name: value for name, value in row.columns.items() if self.keeps_column(name)}
        if not self._input.ignore:
            return source
        if self._input.ignores("table"):
            columns = {}
        if self._input.ignores("captions"):
            row = row._replace(caption=None, captions=())
        return source._replace(extras=extras, row=row._replace(columns=columns))

    def stop_for(self, word: str, cause: str, remedy: str) -> None:
        """Notes a stop that `--ignore WORD` lifts. `remedy` is what the user may do instead."""
        stop = PipelineError(cause, remedy)
        earlier = self._stops.get(word)
        if not earlier or str(stop) < str(earlier):  # so the same one is told in any order of listing
            self._stops[word] = stop

    def raise_stops(self) -> None:
        """Raises one error for all the stops, so that one change to the command is enough."""
        words = sorted(self._stops)
        stops = [self._stops[word] for word in words]
        flags = [f"--ignore {shlex.quote(word)}" for word in words]
        if not self._may_stop:
            for flag in flags:
                self._findings.choose(f"a run would stop without {flag}")
        elif len(stops) == 1:
            raise PipelineError(stops[0].cause, f"{stops[0].remedy}, or add {flags[0]}")
        elif stops:
            lines = [str(stop) for stop in stops]
            lines.append(f"To go on without all of these, add {' '.join(flags)}")
            raise PipelineError("\n".join(lines))

    def check_names(self, images: Listing) -> None:
        """Refuses a word that names nothing, since a misspelt one would leave out nothing."""
        known = self.columns.union(*map(_words_for, self._members))
        if self._names <= known:
            return
        endings: set[str] = set()
        for entry in images:
            for part in entry.name.split("/"):
                endings.update((ending_of(part), extension_of(part)))
        endings.discard("")
        for name in sorted(self._names - known):
            if name.lower() not in endings and not IgnoredFiles([name]).matches_any(images):
                choices = [*_FIXED_WORDS, *sorted(known | endings)]
                raise PipelineError(
                    f"`input.ignore` (--ignore) has `{name}`, which is no column, member, file or kind of "
                    f"file in {images.where}",
                    suggest(name, choices),
                )


def _words_for(member: str) -> Iterable[str]:
    """Returns the words that ignore a member: for `right.png` that, `right` and `.png`."""
    return member, stem_of(member), extension_of(f".{member}")


class Search(NamedTuple):
    """What providers, attachments and rules share while a job's sources are found."""

    config: Config
    inputs: Inputs
    files: FileIndex  # claim in it every file that is read, and is no picture
    companions: Companions
    omissions: Omissions  # ask it which columns and members to keep, and tell it what would be lost
    findings: Findings
    advance: Advance  # call it with 0 during long work, to keep the progress bar alive

    @classmethod
    def start(cls, config: Config, inputs: Inputs, advance: Advance, may_stop: bool) -> "Search":
        findings = Findings.sum([inputs.layout.findings])
        omissions = Omissions(config, findings, may_stop)
        files = FileIndex(inputs)
        companions = find_companions(config, inputs, files)
        return cls(config, inputs, files, companions, omissions, findings, advance)

    def count_unclaimed(self) -> Counter[str]:
        """Counts the listed files that nothing reads, by kind."""
        roots = self.companions.roots_outside_images()
        if not self.inputs.images.is_cropctl_output:  # its receipts say which files count
            roots.insert(0, "images")
        return self.files.count_unclaimed(roots) + self.companions.count_unclaimed()
