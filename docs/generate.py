"""Writes the reference pages and configs/schema.json from the code. `make docs` runs it."""

import ast
import dataclasses
import inspect
import json
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from pkgutil import walk_packages
from typing import Any

import click
from pydantic import TypeAdapter

import cropctl
from cropctl.cli import cropctl as commands
from cropctl.cli.command_line import Command
from cropctl.config.keys import Config
from cropctl.config.schema import Schema, alternatives, description_of, schema_of, schema_text
from cropctl.core.findings import WarningKind
from cropctl.core.models import NUMBER, PERCENT, WIDTH_BY_HEIGHT, Model, SizeValue, text_like
from cropctl.core.values import LENGTH_PATTERN
from cropctl.steps import STEPS

ROOT = Path(__file__).parents[1]
NOTICE = "<!-- Written by docs/generate.py. Change the code, and run `make docs`. -->"
KEY_TITLES = ("Key", "Takes", "Default", "Meaning")


def generated() -> dict[str, str]:
    """Each file's text, by its path."""
    pages = {"steps": steps_page, "pipeline": pipeline_page, "commands": commands_page, "python": python_page}
    pages |= {"warnings": warnings_page}
    files = {
        f"docs/reference/{name}.md": "\n\n".join([NOTICE, *page()]) + "\n" for name, page in pages.items()
    }
    return files | {"configs/schema.json": schema_text()}


def table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in cells) + " |"

    return "\n".join(map(line, [titles, ["---"] * len(titles), *rows]))


def block(text: str) -> str:
    return f"```text\n{text}\n```"


def steps_page() -> Iterator[str]:
    yield "# Steps"
    yield (
        "The items of `steps` in a [pipeline file](pipeline.md), which are applied in order. A *size* is "
        "`512`, `[height, width]` or `WIDTHxHEIGHT`. A *number* may be a ratio, such as `1/255`. "
        "A *length* has its unit: `0.5m`, `30cm` or `0.25um`."
    )
    yield " · ".join(f"[`{name}`](#{name})" for name in STEPS)
    for name, step in STEPS.items():
        yield f"## {name}"
        yield inspect.getdoc(step) or ""
        yield block(f"- {name}" if step.example == "{}" else f"- {name}: {step.example}")
        if inspect.get_annotations(step):  # else it only inherits its keys, as its description says
            yield table(KEY_TITLES, key_rows(step))


def pipeline_page() -> Iterator[str]:
    yield "# Pipeline file"
    yield (
        "A pipeline is a YAML file, or a dict with the same keys. Paths in a file are relative to it, and "
        "paths on the command line to the working directory. `--set KEY=VALUE` changes any key, as in "
        "`--set output.format=npy`. The [steps](steps.md) have a page of their own."
    )
    yield table(KEY_TITLES, key_rows(Config))
    yield from sections_under(Config, "")


def sections_under(model: type[Model], prefix: str) -> Iterator[str]:
    for key in model.model_fields:
        if inner := model.model_under(key):
            yield f"## {prefix}{key}"
            yield f"{inspect.getdoc(inner)} A bare path stands for `{inner.short_for}`."
            yield table(KEY_TITLES, key_rows(inner))
            yield from sections_under(inner, f"{prefix}{key}.")


def key_rows(model: type[Model]) -> Iterator[list[str]]:
    for key, schema in schema_of(model)["properties"].items():
        field = model.fields_by_key()[key]
        default = "required" if field.is_required() else default_text(field.default)
        yield [f"`{key}`", takes(schema), default, description_of(model, key) or ""]


def default_text(value: Any) -> str:
    if isinstance(value, tuple) and len(value) == 1:
        (value,) = value
    return "" if value in (None, ()) else f"`{value if isinstance(value, str) else json.dumps(value)}`"


def takes(schema: Schema) -> str:
    choices = [choice for choice in alternatives(schema) if choice.get("type") != "null"]
    if choices == TypeAdapter(SizeValue).json_schema()["anyOf"]:
        return "size"
    return ", ".join(dict.fromkeys(map(kind_of, choices)))


def kind_of(schema: Schema) -> str:
    if names := schema.get("enum", [schema["const"]] if "const" in schema else []):
        return ", ".join(f"`{name}`" for name in names)
    if "pattern" in schema:
        patterns = {"percentage": PERCENT, "`WIDTHxHEIGHT`": WIDTH_BY_HEIGHT, "number": NUMBER["anyOf"][1]}
        patterns["length"] = text_like(LENGTH_PATTERN)
        return next(
            (name for name, known in patterns.items() if known["pattern"] == schema["pattern"]), "text"
        )
    if "maximum" in schema:
        return f"{schema['minimum']} to {schema['maximum']}"
    if "properties" in schema:
        return "keys" if schema["type"] == "object" else "path, keys"
    kind = schema["type"] if isinstance(schema["type"], str) else schema["type"][0]
    return str(
        {"string": "text", "array": "list", "object": "keys", "boolean": "`true`, `false`"}.get(kind, kind)
    )


def commands_page() -> Iterator[str]:
    top = click.Context(commands, info_name="cropctl")
    yield "# Commands"
    yield from help_text(commands)
    yield table(
        ("Command", "Purpose"),
        (
            [f"[`{name}`](#cropctl-{name})", c.get_short_help_str(200)]
            for name, c in commands.commands.items()
        ),
    )
    for name, command in commands.commands.items():
        context = click.Context(command, top, name)
        yield f"## cropctl {name}"
        yield block(" ".join(["cropctl", name, *command.collect_usage_pieces(context)]))
        yield from help_text(command)
        assert isinstance(command, Command)
        for title, options in command.options_by_title(context).items():
            if rows := [option_row(option, context) for option in options if "--help" not in option.opts]:
                yield table((title, "Meaning", "Default"), rows)


def help_text(command: click.Command) -> Iterator[str]:
    for paragraph in inspect.cleandoc(command.help or "").split("\n\n"):
        title, _, lines = paragraph.removeprefix("\b\n").partition("\n")
        yield f"{title}\n\n{block(textwrap.dedent(lines))}" if paragraph.startswith("\b") else paragraph


def option_row(option: click.Option, context: click.Context) -> list[str]:
    usage, _ = option.get_help_record(context) or ("", "")
    meaning, _, default = (option.help or "").partition("[default: ")
    return [f"`{usage}`", meaning, "required" if option.required else default.removesuffix("]")]


def warnings_page() -> Iterator[str]:
    modules = (import_module(found.name) for found in walk_packages(cropctl.__path__, "cropctl."))
    kinds = {value for module in modules for value in vars(module).values() if isinstance(value, WarningKind)}
    yield "# Kinds of warning"
    yield "Every `kind` that a report's `warnings` can have. [Warnings](../warnings.md) says how to use them."
    rows = ([f"`{kind.name}`", kind.problem, kind.remedy] for kind in sorted(kinds))
    yield table(("Kind", "What happens", "The way out"), rows)


def python_page() -> Iterator[str]:
    public = {name: getattr(cropctl, name) for name in cropctl.__all__}
    errors = {
        name: kind for name, kind in public.items() if inspect.isclass(kind) and issubclass(kind, Exception)
    }
    yield "# Python API"
    yield "These names, all in the package `cropctl`, are the whole public API. `np` is NumPy."
    yield (
        'A size is `512`, `[height, width]` or `"WIDTHxHEIGHT"`. The image functions take HW, HWC or NHWC '
        'arrays, and CHW or NCHW with `layout="NCHW"`. They never change their input, and return new '
        "C-contiguous arrays."
    )
    for name in sorted(public.keys() - errors.keys(), key=lambda name: (name[0].isupper(), name)):
        yield f"## {name}"
        yield from described(name, public[name])
    yield "## Errors"
    rows = (
        [f"`{name}`", ", ".join(f"`{base.__name__}`" for base in kind.__bases__), error_text(kind)]
        for name, kind in errors.items()
    )
    yield table(("Error", "Is a", "Meaning"), rows)


def described(name: str, thing: Any) -> Iterator[str]:
    if not dataclasses.is_dataclass(thing):  # those are results, which callers do not make
        yield block(name + signature_of(thing))
    for paragraph in (inspect.getdoc(thing) or "").split("\n\n"):
        yield block(paragraph) if paragraph.startswith(">>>") else paragraph
    if not inspect.isclass(thing):
        return
    members = {key: member for key, member in vars(thing).items() if key[0] != "_" or key == "__call__"}
    attributes = attribute_docs(thing) | {
        key: inspect.getdoc(member) or "" for key, member in members.items() if isinstance(member, property)
    }
    if attributes:
        yield table(("Attribute", "Meaning"), ([f"`{key}`", text] for key, text in attributes.items()))
    for key, member in members.items():
        if inspect.isfunction(member):
            yield f"### {name}.{key}"
            yield from described(key, member)


def signature_of(function: Any) -> str:
    """Without annotations, whose aliases would be written out."""
    parameters = (p for p in inspect.signature(function).parameters.values() if p.name != "self")
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters])).replace("'", '"')


def attribute_docs(kind: type) -> dict[str, str]:
    """Python keeps no docstring of an attribute, so they are read from the source."""
    docs = {}
    for node in ast.walk(ast.parse(inspect.getsource(kind))):
        for pair in pairwise(
            node.body if isinstance(node, ast.ClassDef | ast.FunctionDef | ast.With) else ()
        ):
            match pair:
                case (ast.AnnAssign(target) | ast.Assign([target]), ast.Expr(ast.Constant(str(text)))):
                    docs[ast.unparse(target).removeprefix("self.")] = text
    return docs


def error_text(kind: type) -> str:
    attributes = (f"`{key}`: {text}" for key, text in attribute_docs(kind).items())
    return " ".join([inspect.getdoc(kind) or "", *attributes])


if __name__ == "__main__":
    for path, text in generated().items():
        (ROOT / path).parent.mkdir(exist_ok=True)
        (ROOT / path).write_text(text, encoding="utf-8")
