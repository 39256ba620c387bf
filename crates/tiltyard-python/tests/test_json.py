import pyarrow as pa
import pytest

import tiltyard

DEEP = "[" * 3000 + "]" * 3000


def test_deep_nesting_is_refused_and_a_long_array_is_not(tmp_path):
    table = tiltyard.write(tmp_path / "text", {"id": [0, 1], "j": [DEEP, str(["[("] * 50_000).replace("'", '"')]})
    assert table.count("id = 1 AND json_array_length(CASE WHEN id = 1 THEN j END, '$') = 50000") == 1
    with pytest.raises(tiltyard.InvalidInputError, match="100 levels"):
        table.count("json_exists(j, '$.a')")
    with pytest.raises(tiltyard.InvalidInputError, match="100 levels"):
        table.count(f"json_exists('1', '$?{'(' * 200}@.a == 1{')' * 200}')")
    with pytest.raises(tiltyard.InvalidInputError, match="100 levels"):
        tiltyard.write(tmp_path / "json", pa.table({"j": pa.array([DEEP], pa.json_())}))
