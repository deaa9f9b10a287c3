"""The classes of the commands: no option is given twice, and `--help` has titled sections."""

from collections import Counter, defaultdict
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


class StrictCommand(click.Command):
    """Refuses a second value for an option that takes one, where click would drop the first."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        _, _, occurrences = self.make_parser(ctx).parse_args(list(args))
        for parameter, count in Counter(occurrences).items():
            takes_one = isinstance(parameter, click.Option) and not (parameter.multiple or parameter.is_flag)
            if count > 1 and takes_one and not ctx.resilient_parsing:
                raise click.UsageError(
                    f"{parameter.opts[0]} is given {count} times, but takes one value; keep one", ctx
                )
        return super().parse_args(ctx, args)


class SectionedCommand(StrictCommand):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rows = defaultdict(list)
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (row := parameter.get_help_record(ctx)):
                rows[_titles.get(parameter, "Options")].append(row)
        for title, own in rows.items():
            with formatter.section(title):
                formatter.write_dl(own)
