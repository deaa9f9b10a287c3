"""Replies to steps that are written as in other tools, such as torchvision and Albumentations.

Each reply is the step to write. None of these spellings is accepted, so that a pipeline has only one.
"""

import re

# By another tool's name, in lower case and without separators. NUMBER stands for the user's own.
_STEPS_BY_OTHER_NAME = {
    "centercrop": "central_crop: {size: NUMBER}",
    "centrecrop": "central_crop: {size: NUMBER}",
    "centralcrop": "central_crop: {size: NUMBER}",
    "randomcrop": "random_crop: {size: NUMBER}",
    "smallestmaxsize": "resize: {shorter: NUMBER}",
    "longestmaxsize": "resize: {longer: NUMBER}",
    "thumbnail": "resize: {longer: NUMBER, upscale: false}",
    "hflip": "flip: {axis: horizontal}",
    "horizontalflip": "flip: {axis: horizontal}",
    "vflip": "flip: {axis: vertical}",
    "verticalflip": "flip: {axis: vertical}",
    "grayscale": "convert: {color: gray}",
    "normalize": "convert: {scale: 1/255, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}",
    "patchify": "tile: {size: NUMBER}",
}
# The key that a bare value most likely stands for, by step
_USUAL_KEYS = {
    "central_crop": "size",
    "crop": "size",
    "random_crop": "size",
    "tile": "size",
    "flip": "axis",
    "rotate": "degrees",
    "make_pair": "scale",
    "aspect_bucket": "area",
    "space_to_batch": "block",
}
_USUAL_NUMBER = "224"


def step_for_other_name(name: object, parameters: object = None) -> str | None:
    """Returns the step that does what another tool calls `name`, or None if that name is unknown."""
    step = _STEPS_BY_OTHER_NAME.get(re.sub(r"[-_ ]", "", str(name).lower()))
    if not step:
        return None
    if isinstance(parameters, dict):
        parameters = parameters.get("size")
    number = str(parameters)
    return step.replace("NUMBER", number if number.isdecimal() else _USUAL_NUMBER)


def remedy_for_unknown_step(name: object, parameters: object) -> str | None:
    """Returns what to write in place of `center_crop` or `resize:224`, or None if nothing is likely."""
    step, colon, value = str(name).partition(":")  # with no space after it, YAML keeps the colon in the name
    if colon and not value.startswith("{"):
        return remedy_for_bare_value(step, value)
    meant = step_for_other_name(name, parameters)
    return f"write `{meant}`" if meant else None


def remedy_for_bare_value(step: str, value: object) -> str | None:
    """Returns what to write in place of `resize: 224` and the like, or None if nothing is likely."""
    text = f"[{', '.join(map(str, value))}]" if isinstance(value, list) else str(value)
    is_fraction = bool(re.fullmatch(r"0?\.\d+", text))
    if step == "resize" and text.isdecimal():
        return (
            f"write `resize: {{shorter: {text}}}` or `resize: {{longer: {text}}}` to keep the proportions, "
            f"or `resize: {{size: {text}}}` to stretch to a square"
        )
    key = _USUAL_KEYS.get(step)
    if step == "resize":
        key = "scale" if is_fraction else "size"
    elif step == "central_crop" and is_fraction:
        key = "fraction"
    return f"write `{step}: {{{key}: {text}}}`" if key else None
