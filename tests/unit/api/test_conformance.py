import json
import re

import numpy as np
import pytest

import cropctl

# What each operator may say of the calls that its peers refuse.
REASONS = {
    "central_crop": "^fraction .* above 0|must have 2, 3 or 4 axes",
    "crop": "^offset ",
    "box_crop": "^box_indices ",
    "pad": "^paddings: |^mode: |empty axis",
    "space_to_batch": "^block: |^paddings: |do not divide by block",
    "batch_to_space": "^block|^crops: |does not divide by the block",
}


def agrees(case):
    given, expected = case["input"], case["expected"]
    array = np.array(given["values"], given["dtype"]).reshape(given["shape"])
    try:
        result = np.asarray(getattr(cropctl, case["op"])(array, **case["params"]))
    except cropctl.ParameterError as error:
        return expected == "error" and bool(re.search(REASONS[case["op"]], str(error)))
    if expected == "error":
        return False
    wanted = np.array(expected["values"], case["params"].get("dtype", array.dtype)).reshape(expected["shape"])
    return result.dtype == wanted.dtype and np.array_equal(result, wanted)


@pytest.mark.parametrize("name", ["tensorflow", "peers"])
def test_every_recorded_call_gives_the_recorded_result(corpus, name):
    cases = [json.loads(line) for line in (corpus / "conformance" / f"{name}.jsonl").read_text().splitlines()]
    assert len(cases) > 50
    wrong = [(n, c["op"], c["params"]) for n, c in enumerate(cases, 1) if not agrees(c)]
    assert wrong == []
