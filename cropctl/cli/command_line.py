"""How the rows of `flags.py` become a click command, and how the typed flags become a pipeline."""

import json
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import click

from cropctl.cli.flags import ADDED_STEPS, COMMAND_STEP, HABITS, SWITCH, Flag, Section
from cropctl.cli.summaries import say
from cropctl.errors import Choice, NeedsChoice

if TYPE_CHECKING:
    from cropctl.config.raw import RawConfig
    from cropctl.core.models import Place


_TYPED_ARGUMENTS = "cropctl.arguments"  # in the context's `meta`


class CommandLine:
    """The values of a command's flags, by name, as in `line["--quiet"]`."""

    def __init__(self, values: dict[Flag, Any]) -> None:
        self._values = {flag.name: value for flag, value in values.items()}
        # In the order in which they were typed, so that the later of two flags for one key wins.
        self._key_flags = [flag for flag, value in values.items() if flag.key and _is_typed(value)]

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def apply_to(self, pipeline: "RawConfig", command_step: str | None = None) -> None:
        """Writes the typed flags into a pipeline. `command_step` is the step that the command stands for."""
        step_places = self._add_steps(pipeline, command_step)
        for flag in self._key_flags:
            if not flag.overrides_set:
                self._set_key(pipeline, flag, step_places)
        for assignment in self._values.get("--set", ()):
            pipeline.assign(assignment)
        for flag in self._key_flags:
            if flag.overrides_set:
                self._set_key(pipeline, flag, step_places)

    def _add_steps(self, pipeline: "RawConfig", command_step: str | None) -> dict[str, "Place"]:
        """Appends the steps that the flags call for. Returns their places, keyed like `ADDED_STEPS`."""
        for text in self._values.get("--step", ()):
            pipeline.add_step_as_typed(text)
        prefixes_in_use = {flag.key.partition(".")[0] for flag in self._key_flags}
        places = {}
        for prefix, step in ADDED_STEPS.items():
            if prefix == COMMAND_STEP and command_step:
                places[prefix] = pipeline.add_step(command_step)
            elif prefix in prefixes_in_use:
                places[prefix] = pipeline.add_step(step)
        return places

    def _set_key(self, pipeline: "RawConfig", flag: Flag, step_places: dict[str, "Place"]) -> None:
        from cropctl.config.yaml_text import parse_yaml

        if flag.needs and not _is_typed(self[flag.needs]):
            raise click.UsageError(f"{flag.name} needs {flag.needs}")

        value = self[flag.name]
        if flag.may_be_yaml and value.startswith("{"):
            value = parse_yaml(value, flag.name).tree
        elif flag.convert:
            value = flag.convert(value)

        prefix, *inner_keys = flag.key.split(".")
        start = step_places.get(prefix, (prefix,))
        pipeline.put((*start, *inner_keys), value, flag.name)


def _is_typed(value: Any) -> bool:
    """False for what click gives for an absent option, switch or repeated option."""
    return value is not None and value is not False and value != ()


CommandFunction = Callable[[CommandLine], None]


def command(
    *sections: Section, common: Sequence[str] = (), allow_extra_args: bool = False
) -> Callable[[CommandFunction], click.Command]:
    """Makes a function a command with the flags of these sections. The function's docstring is the help.

    The `common` flags are those that most runs need. The help shows them first, in this order.
    """
    return lambda function: Command(function, sections, common, allow_extra_args)


class Command(click.Command):
    """A command whose `--help` has titled sections, and which takes no option twice."""

    def __init__(
        self,
        function: CommandFunction,
        sections: Sequence[Section],
        common: Sequence[str],
        allow_extra_args: bool,
    ) -> None:
        super().__init__(function.__name__, help=function.__doc__)
        self.allow_extra_args = allow_extra_args
        self._function = function
        self._common = common
        self._flags: dict[str | None, Flag] = {}  # by click's name for the parameter
        self._titles: dict[str | None, str] = {}  # likewise
        for section in sections:
            for flag in section.flags:
                parameter = _click_parameter(flag)
                self.params.append(parameter)
                self._flags[parameter.name] = flag
                self._titles[parameter.name] = section.title

    def invoke(self, ctx: click.Context) -> None:
        values = {self._flags[name]: value for name, value in ctx.params.items()}
        try:
            ctx.invoke(self._function, CommandLine(values))
        except NeedsChoice as stop:
            say(f"error: {stop.cause}; run one of these")
            for choice in stop.choices:
                say(f"  # {choice.purpose}")
                say(f"  cropctl {self.name} {shlex.join(self._arguments_for(ctx, choice))}")
            ctx.exit(2)

    def _arguments_for(self, ctx: click.Context, choice: Choice) -> list[str]:
        """Returns the arguments as they were typed, with the flags that make this choice."""
        arguments = list(ctx.meta[_TYPED_ARGUMENTS])
        flags_by_key = {flag.key: flag for flag in reversed(self._flags.values()) if flag.takes != SWITCH}
        for key, value in choice.keys.items():
            flag = flags_by_key.get(f"input.{key}")
            if key == "ignore":
                arguments += [text for word in value for text in ("--ignore", word)]
            elif key == "images" and ctx.params.get("images"):
                arguments[arguments.index(ctx.params["images"])] = value
            elif flag and flag.name not in arguments:
                arguments += [flag.name, _as_typed(value)]
            else:
                is_plain = isinstance(value, str) and not value.startswith(("[", "{", '"', "'"))
                arguments += ["--set", f"input.{key}={value if is_plain else json.dumps(value)}"]
        return arguments

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Refuses a second value for an option that takes one, where click would drop the first."""
        ctx.meta[_TYPED_ARGUMENTS] = list(args)
        try:
            _, _, occurrences = self.make_parser(ctx).parse_args(list(args))
        except click.NoSuchOption as error:
            if reply := self._reply_to_habit(error.option_name, args):
                raise click.UsageError(
                    f"{self.name} has no option {error.option_name}; {reply}", ctx
                ) from None
            raise
        for parameter, count in Counter(occurrences).items():
            takes_one = isinstance(parameter, click.Option) and not (parameter.multiple or parameter.is_flag)
            if count > 1 and takes_one and not ctx.resilient_parsing:
                raise click.UsageError(
                    f"{parameter.opts[0]} is given {count} times, but takes one value; keep one", ctx
                )
        return super().parse_args(ctx, args)

    def _reply_to_habit(self, option: str, args: list[str]) -> str | None:
        """Returns what to type in place of another tool's option, with the value that the user gave it."""
        for commands, options, reply in HABITS:
            if self.name in commands and option in options:
                value = re.search(rf"{re.escape(option)}[= ](\d+)( |$)", " ".join(args))
                return reply.replace("NUMBER", value[1] if value else "224")
        return None

    def options_by_title(self, ctx: click.Context) -> dict[str, list[click.Option]]:
        """Returns the options as the help shows them: the common ones, and then the rest by theme."""
        options = [parameter for parameter in self.get_params(ctx) if isinstance(parameter, click.Option)]
        by_name = {option.opts[0]: option for option in options}
        by_title = defaultdict(list)
        for name in self._common:
            by_title["Common options"].append(by_name.pop(name))
        title = "Options"
        for option in by_name.values():
            title = self._titles.get(option.name, title)  # click's own `--help` comes last, in no section
            by_title[title].append(option)
        return by_title

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, options in self.options_by_title(ctx).items():
            with formatter.section(title):
                records = [option.get_help_record(ctx) for option in options]
                formatter.write_dl([record for record in records if record])


def _as_typed(value: str | bool | list[str]) -> str:
    if isinstance(value, bool):
        return ".txt"  # only `captions` can be true
    return value if isinstance(value, str) else ",".join(value)


def _click_parameter(flag: Flag) -> click.Parameter:
    settings: dict[str, Any] = {"metavar": flag.takes} if isinstance(flag.takes, str) else flag.takes
    if not flag.name.startswith("--"):
        return click.Argument([flag.name.lower()], **settings)
    names = [flag.name, flag.short] if flag.short else [flag.name]
    return click.Option(names, help=flag.help, **settings)
