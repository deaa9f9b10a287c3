"""Compares the records of two trees, and prints what differs."""

import difflib
import json
import re

MOST_DIFF_LINES = 8
MOST_FILES_SHOWN = 5  # for one command
LONGEST_LINE = 240
UNTOUCHED = {"kind": "not touched"}


class Comparison:
    """Prints each difference as it is found, and counts them all."""

    def __init__(self, revision):
        self.revision = revision
        self.commands = 0
        self.files = 0
        self.differences = 0
        self.stamp_differences = 0
        self.wrong_exit_codes = 0

    def compare_group(self, name, old_records, new_records):
        # One list is shorter only if its group crashed, and that is reported as a wrong exit code.
        for number, (old, new) in enumerate(zip(old_records, new_records, strict=False), 1):
            self.commands += 1
            lines = self._check_exit_code(old, self.revision)
            lines += self._check_exit_code(new, "the working tree")
            lines += self._compare_output(old, new)
            lines += self._compare_files(old["files"], new["files"])
            if lines:
                print(f"\n[{name} {number}] {new['title']}")
            for line in lines:
                print(f"  {line}")

    def print_summary(self):
        print(f"\n{self.commands:,} commands and {self.files:,} files were compared with {self.revision}")
        print(f"differences: {self.differences:,}")
        print(f"files that differ only in stamps or digests: {self.stamp_differences:,}")
        print(f"unexpected exit codes: {self.wrong_exit_codes:,}")

    def _check_exit_code(self, record, tree):
        if record["exit_code"] == record["expected"]:
            return []
        self.wrong_exit_codes += 1
        lines = [f"exit code {record['exit_code']} with {tree}, but {record['expected']} is expected"]
        for line in record["stderr"].splitlines()[-MOST_DIFF_LINES:]:
            lines.append(f"  {line[:LONGEST_LINE]}")
        return lines

    def _compare_output(self, old, new):
        lines = []
        for stream in ("stdout", "stderr"):
            if old[stream] != new[stream]:
                self.differences += 1
                lines.append(f"{stream} differs")
                lines += short_diff(old[stream], new[stream])
        return lines

    def _compare_files(self, old_files, new_files):
        lines = []
        differing = 0
        for path in sorted(old_files.keys() | new_files.keys()):
            self.files += 1
            old = old_files.get(path, UNTOUCHED)
            new = new_files.get(path, UNTOUCHED)
            if old == new:
                continue
            old = without_stamps(path, old)
            new = without_stamps(path, new)
            if old == new:
                self.stamp_differences += 1
                continue
            differing += 1
            if differing <= MOST_FILES_SHOWN:
                lines += self._describe_difference(path, old, new)
        if differing > MOST_FILES_SHOWN:
            lines.append(f"and {differing - MOST_FILES_SHOWN:,} more files")
        self.differences += differing
        return lines

    def _describe_difference(self, path, old, new):
        if old["kind"] != new["kind"]:
            return [f"{path} is {old['kind']} with {self.revision}, but {new['kind']} with the working tree"]
        if "text" in old and "text" in new:
            return [f"{path} differs", *short_diff(old["text"], new["text"])]
        return [f"{path} differs"]


def without_stamps(path, content):
    """Blanks the stamps and digests in a receipt or a manifest, and the checksums that cover them.

    The hashes of an output's data files and the checksums of its samples stay.
    """
    if "text" not in content:
        return content
    text = content["text"]
    if path.endswith("/manifest.json"):
        text = re.sub(r'"sha256": "\w+"', '"sha256": "STAMP"', text)  # of receipts
        text = re.sub(r'"crc32": \d+', '"crc32": 0', text)
    elif path.endswith("/manifest/pipeline.json"):
        text = re.sub(r'"[0-9a-f]{64}"', '"STAMP"', text)  # of lost receipts
    elif "/manifest/" in path:
        head, line_end, samples = text.partition("\n")
        head = re.sub(r'"(stamp|digest|job)":"\w+"', r'"\1":"STAMP"', head)
        head = re.sub(r'"crc32":\d+}$', '"crc32":0}', head)
        text = head + line_end + samples
    return content | {"text": text}


def short_diff(old_text, new_text):
    """Returns the first few lines that differ: `-` for the revision's, and `+` for the working tree's."""
    old_lines = readable_lines(old_text)
    new_lines = readable_lines(new_text)
    if old_lines == new_lines:
        return ["  only in its white space, or in how its JSON is spelled"]
    changed = []
    for line in list(difflib.unified_diff(old_lines, new_lines, n=0))[2:]:
        if not line.startswith("@@"):
            changed.append(f"  {line[0]} {line[1:LONGEST_LINE]}")
    if len(changed) > MOST_DIFF_LINES:
        return [*changed[:MOST_DIFF_LINES], f"  and {len(changed) - MOST_DIFF_LINES:,} more lines"]
    return changed


def readable_lines(text):
    """Splits text into lines. JSON and JSON Lines give a line for each value, as `shards[0].samples: 3`."""
    try:
        return list(json_lines("", json.loads(text)))
    except ValueError:
        pass
    lines = []
    try:
        for number, line in enumerate(text.splitlines(), 1):
            lines.extend(json_lines(f"line {number}", json.loads(line)))
    except ValueError:
        return text.splitlines()
    return lines


def json_lines(place, value):
    """Yields a line for each value in a JSON document. A list of plain values stays on one line."""
    if isinstance(value, dict) and value:
        for key, item in value.items():
            yield from json_lines(f"{place}.{key}".removeprefix("."), item)
    elif isinstance(value, list) and any(isinstance(item, dict) for item in value):
        for index, item in enumerate(value):
            yield from json_lines(f"{place}[{index}]", item)
    else:
        yield f"{place}: {json.dumps(value)}"
