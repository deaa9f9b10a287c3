import gc

import pytest

from cropctl.errors import PipelineError
from tests.support.label_sets import opened


@pytest.mark.parametrize("was_enabled", [True, False])
def test_the_garbage_collector_is_left_as_it_was_even_after_an_error(tmp_path, was_enabled):
    (gc.enable if was_enabled else gc.disable)()
    try:
        with pytest.raises(PipelineError, match="not valid JSON"):
            opened(tmp_path, {"map.geojson": "{"})
        assert gc.isenabled() == was_enabled
    finally:
        gc.enable()
