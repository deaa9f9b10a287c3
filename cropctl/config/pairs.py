"""The keys of `input.pairs`."""

from typing import Annotated, Any

from cropctl.core.models import Model, PathText, parsed_by
from cropctl.errors import ParameterError


def _name_pattern(value: Any) -> str:
    if not isinstance(value, str) or value.count("{stem}") != 1 or "/" in value:
        raise ParameterError('must be a file name with `{stem}` for the image\'s, in quotes: "{stem}_mask"')
    return value


class PairsConfig(Model):
    """A second image for each one, at a whole-number scale."""

    short_for = "path"
    path_keys = ("path",)
    example = '{path: hr/, name: "{stem}_x4"}'

    path: PathText
    """The folder. Files are matched by relative path, whatever their extension."""
    name: Annotated[str, parsed_by(_name_pattern, {"type": "string"})] = "{stem}"
    """A file's name, where `{stem}` is the image's without its extension. It may end in an extension."""
