import json

import numpy as np
import pytest

import cropctl


def agrees(case):
    given, expected = case["input"], case["expected"]
    array = np.array(given["values"], given["dtype"]).reshape(given["shape"])
    try:
        result = np.asarray(getattr(cropctl, case["op"])(array, **case["params"]))
    except ValueError:
        return expected == "error"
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
