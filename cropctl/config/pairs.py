"""The keys of `input.pairs`."""

from typing import Annotated, Any

from cropctl.core.models import Model, PathText, parsed_by
from cropctl.errors import ParameterError


def _name_pattern(value: Any) -> str:
    if not isinstance(value, str) or value.count("{stem}") != 1 or "/" in value:
        raise ParameterError(
            'must be a file name with `{stem}` for the part that varies, in quotes: "{stem}_mask"'
        )
    return value


NameText = Annotated[str, parsed_by(_name_pattern, {"type": "string"})]


class PairsConfig(Model):
    """A second image for each one, at a whole-number scale."""

    short_for = "path"
    path_keys = ("path",)
    example = '{path: hr/, name: "{stem}_x4"}'

    path: PathText
    """A folder or a glob. Files are matched by relative path, or by what the wildcards matched."""
    name: NameText = "{stem}"
    """A file's name, where `{stem}` is the image's stem. It may end in an extension."""
