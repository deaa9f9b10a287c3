"""Damages bytes and text. Each mutation takes a file's content and a `random.Random`, and returns bytes."""

import json
import re

NUMBERS = [
    *("0", "-0", "1", "-1", "2", "0.5", "-0.5", "1.5", "1e-320", "1e-9", "255", "65536", "99999", "100001"),
    *("1e9", "-1e9", "999999999999", "-999999999999", "1e15", "1e39", "1e308", "-1e308", "1e999", "-1e999"),
    *("NaN", "Infinity", "-Infinity", "9" * 30, "9" * 400, "9" * 4300, "9" * 5000, "-" + "9" * 5000),
    "0." + "3" * 5000,
    *(str(2**power) for power in (31, 32, 63, 64, 80)),
    str(2**53 + 1),
    str(-(2**63) - 1),
]
ODD_NUMBERS = ["nan", "inf", "1_0", "0x10", "\u00b2", "\u0663", "1,5", "+1", "--1", "1e", "0" * 5000 + "1"]
WORDS = [
    *("", " ", "..", "../a", "/", "a/b", "a\0b", "a\nb", "\u732b", "\u2028", "null", "true", "%", "{0}"),
    *('"', "'", "\\", "<", "&", "#", "*a", "&a [*a]", "!!binary a", "? [a]", '"\\ud800"', '"\\U99999999"'),
    "a" * 300,
    "a" * 200_000,
    "a" + " " * 200_000 + "a",
]
DEPTHS = [2, 30, 60, 95, 150, 250, 480, 900, 5000, 100_000]

_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_WORD = re.compile(r"[A-Za-z_][\w.]*")
_FIRST_FIELD = re.compile(r"^[^ ,\n]+", re.MULTILINE)
_LAST_FIELD = re.compile(r"[^ ,\n]+$", re.MULTILINE)
_VALUE = re.compile(r"(?<=: ).+")
_ELEMENT = re.compile(r"<(\w+)[^<>]*(/>|>[^<>]*</\1>)")
_ATTRIBUTE = re.compile(r' \w+="[^"]*"')
_HOLE = "@hole@"


def damage_bytes(data, random):
    """Overwrites, cuts, inserts or repeats some bytes."""
    damaged = bytearray(data)
    for _ in range(random.choice([1, 1, 2, 6])):
        start = random.randrange(len(damaged) + 1)
        length = random.choice([1, 1, 2, 4, 8, 64])
        way = random.choice(["random", "random", "fill", "fill", "delete", "insert", "repeat", "cut"])
        if way == "random":
            damaged[start : start + length] = random.randbytes(length)
        elif way == "fill":
            damaged[start : start + length] = random.choice([b"\0", b"\xff", b"\x7f", b"\x80"]) * length
        elif way == "delete":
            del damaged[start : start + length]
        elif way == "insert":
            damaged[start:start] = random.randbytes(length)
        elif way == "repeat":
            damaged[start:start] = damaged[start : start + length] * random.choice([1, 3, 1000])
        else:
            del damaged[start:]
    return bytes(damaged)


def overwrite_bytes(data, random):
    """Damages a file and keeps its length, so that the offsets in a binary format still hold."""
    damaged = bytearray(data)
    used = [position for position, byte in enumerate(data) if byte] or [0]
    for _ in range(random.choice([1, 2, 4])):
        start = random.choice(used)
        patch = random.choice([random.randbytes(1), random.randbytes(4), b"\xff\xff\xff\x7f", b"\xff" * 8])
        damaged[start : start + len(patch)] = patch
    return bytes(damaged[: len(data)])


def _replace_one(pattern, data, random, replacement_of):
    text = data.decode()
    matches = list(pattern.finditer(text))
    if not matches:
        return damage_bytes(data, random)
    match = random.choice(matches)
    return (text[: match.start()] + replacement_of(match[0]) + text[match.end() :]).encode()


def replace_number(data, random):
    return _replace_one(_NUMBER, data, random, lambda _: random.choice(NUMBERS + ODD_NUMBERS))


def replace_first_field(data, random):
    """The first field of a row is its class or its image."""
    return _replace_one(_FIRST_FIELD, data, random, lambda _: random.choice(NUMBERS + ODD_NUMBERS))


def replace_last_field(data, random):
    """The last field of a row is its confidence, its track id or its difficulty."""
    return _replace_one(_LAST_FIELD, data, random, lambda _: random.choice(NUMBERS + ODD_NUMBERS))


def replace_word(data, random):
    return _replace_one(_WORD, data, random, lambda _: random.choice(WORDS + NUMBERS))


def change_row(data, random):
    """Adds or removes fields at the end of a line, or repeats the line."""
    lines = data.decode().splitlines()
    number = random.randrange(len(lines))
    separator = "," if "," in lines[number] else " "
    fields = lines[number].split(separator)
    way = random.choice(["shorten", "lengthen", "repeat"])
    if way == "shorten":
        lines[number] = separator.join(fields[: random.randrange(len(fields))])
    elif way == "lengthen":
        added = random.choices(NUMBERS + fields * 10, k=random.choice([1, 2, 3]))
        lines[number] = separator.join(fields + added)
    else:
        lines[number:number] = [lines[number]] * random.choice([1, 50])
    return "\n".join(lines).encode()


def _nested(inner, random):
    opening, closing = random.choice([("[", "]"), ('{"a": ', "}"), ('{"a": [', "]}")])
    depth = random.choice(DEPTHS)
    return opening * depth + inner + closing * depth


def change_yaml_value(data, random):
    def replacement_of(value):
        return random.choice([_nested(value, random), "\n  " + "- " * random.choice(DEPTHS), "[]", "{}", "~"])

    return _replace_one(_VALUE, data, random, replacement_of)


def change_xml_element(data, random):
    def replacement_of(element):
        depth = random.choice(DEPTHS)
        return random.choice(["", element * 3, "<a>" * depth + element + "</a>" * depth])

    return _replace_one(_ELEMENT, data, random, replacement_of)


def remove_xml_attribute(data, random):
    return _replace_one(_ATTRIBUTE, data, random, lambda _: "")


def _places_in(container):
    """Yields each list or object with each of its indices or keys, at any depth."""
    keys = list(container) if isinstance(container, dict) else range(len(container))
    for key in keys:
        # Otherwise nearly every place would be a coordinate.
        if isinstance(container, dict) or key < 3:
            yield container, key
        if isinstance(container[key], dict | list):
            yield from _places_in(container[key])


def _json_value(old_text, random):
    kind = random.choice(["number", "number", "text", "text", "type", "type", "nesting", "half a character"])
    if kind == "half a character":
        return '"a\\ud800"'
    if kind == "number":
        return random.choice(NUMBERS)
    if kind == "text":
        return json.dumps(random.choice([*WORDS, *NUMBERS, *ODD_NUMBERS, "\ud800", "a\udc80"]))
    if kind == "type":
        return random.choice(
            ["null", "true", "[]", "{}", "[[]]", "[null]", f"[{old_text}]", '{"\\ud800": 1}']
        )
    return _nested(old_text, random)


def change_json_key(data, random):
    document = json.loads(data)
    container, key = random.choice([place for place in _places_in(document) if isinstance(place[0], dict)])
    container[random.choice([*WORDS, "\ud800"])] = container[key]
    return json.dumps(document).encode()


def change_json_value(data, random):
    """Replaces or removes one value, or adds one under a key that some reader or writer looks for."""
    document = json.loads(data)
    container, key = random.choice(list(_places_in(document)))
    old_text = json.dumps(container[key])
    way = random.choice(["replace", "replace", "replace", "remove", "add"])
    if way == "remove":
        del container[key]
    elif way == "add" and isinstance(container, dict):
        keys = ["note", "score", "difficulty", "gsd", "ignore", "area", "id", "flip_idx", "neg_category_ids"]
        container[random.choice(keys)] = _HOLE
    else:
        container[key] = _HOLE
    # The value goes in as text, since `json` can write neither a very deep one nor a very long number.
    return json.dumps(document).replace(f'"{_HOLE}"', _json_value(old_text, random)).encode()


def change_json_line(data, random):
    lines = data.splitlines()
    number = random.randrange(len(lines))
    mutation = random.choice([change_json_value, change_json_value, change_json_value, change_json_key])
    lines[number] = mutation(lines[number], random)
    return b"\n".join(lines)
