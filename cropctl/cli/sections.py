"""Groups a command's options under titles in its `--help`."""

from collections import defaultdict
from collections.abc import Callable
from weakref import WeakKeyDictionary

import click

from cropctl.cli.options import F, together

_titles: WeakKeyDictionary[click.Parameter, str] = WeakKeyDictionary()


def section(title: str, *options: Callable[[F], F]) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        earlier = len(getattr(function, "__click_params__", ()))
        added = together(*options)(function).__click_params__[earlier:]  # type: ignore[attr-defined]
        _titles.update(dict.fromkeys(added, title))
        return function

    return decorate


class SectionedCommand(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rows = defaultdict(list)
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (row := parameter.get_help_record(ctx)):
                rows[_titles.get(parameter, "Options")].append(row)
        for title, own in rows.items():
            with formatter.section(title):
                formatter.write_dl(own)
