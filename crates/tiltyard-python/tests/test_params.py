import math
import random
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest
from support import ids, rows

import tiltyard

VALUES = {
    "bool": (pa.bool_(), [True, False]),
    "int": (pa.int64(), [-(2**63), -1, 0, 2**63 - 1]),
    "uint": (pa.uint64(), [0, 2**64 - 1]),
    "double": (pa.float64(), [0.1, -2.5, 1e-7, 1e16, 1e300, 5e-324, math.inf, -math.inf]),
    "decimal": (pa.decimal128(10, 2), [Decimal("19.99"), Decimal("-0.01")]),
    "text": (pa.string(), ["", "it's", "' OR true --", "$value", "\\", "/*", "\0", "ü\n"]),
    "bytes": (pa.binary(), [b"", b"\x00\xff'"]),
    "date": (pa.date32(), [date(1, 1, 1), date(2025, 1, 31)]),
    "time": (pa.time64("us"), [time(0, 0), time(23, 59, 59, 999999)]),
    "naive": (pa.timestamp("us"), [datetime(1969, 12, 31, 23, 59, 59, 1), datetime(2025, 1, 31)]),
    "zoned": (
        pa.timestamp("us", "Asia/Tokyo"),
        [datetime(2025, 1, 1, tzinfo=UTC), datetime(2025, 1, 1, tzinfo=ZoneInfo("Europe/Berlin"))],
    ),
    "duration": (pa.duration("us"), [timedelta(days=-3, microseconds=1), timedelta(days=40)]),
    "list": (pa.list_(pa.string()), [["a", "'"], ["b"]]),
}


@pytest.mark.parametrize("kind", VALUES)
def test_a_value_finds_itself_alone_and_is_stored_as_it_is(kind):
    data_type, values = VALUES[kind]
    table = tiltyard.write("memory://", rows(*range(len(values)), v=pa.array(values, data_type)))
    for id, value in enumerate(values):
        assert ids(table.scan(where="v = $value", params={"value": value})) == [id]
    assert table.count("v IN $all", params={"all": values}) == len(values)
    for value in values:
        table.update({"v": "$value"}, params={"value": value})
        assert set(map(repr, table.to_arrow()["v"])) == {repr(pa.scalar(value, data_type))}


def test_random_text_is_never_sql():
    chance = random.Random(1)
    pieces = ["'", '"', "`", "$a", "--", "/*", "*/", ")", "(", " OR ", "true", "\\", "\n", "x"]
    texts = sorted({"".join(chance.choices(pieces, k=5)) for _ in range(200)})
    table = tiltyard.write("memory://", rows(*range(len(texts)), v=texts))
    for id, text in enumerate(texts):
        assert ids(table.scan(where="v=$a AND '$a'!=$a -- $b", params={"a": text})) == [id]


def test_lists_signs_nulls_and_numpy():
    table = tiltyard.write("memory://", rows(1, 2, 3, f=pa.array([0.1, 0.2, None], pa.float32())))
    for where, value, expected in [
        ("id IN ($v)", {1, 3}, [1, 3]),
        ("id NOT IN $v", (1,), [2, 3]),
        ("id IN $v", [], []),
        ("id NOT IN ($v)", [], [1, 2, 3]),
        ("id IN ($v, 3)", 1, [1, 3]),
        ("id = ANY($v)", np.array([2]), [2]),
        ("id = 1-$v", -1, [2]),
        ("id = $v", np.int32(3), [3]),
        ("f = $v", 0.1, [1]),
        ("f = $v", np.float32(0.2), [2]),
        ("f IS NOT DISTINCT FROM $v", None, [3]),
    ]:
        assert ids(table.scan(where=where, params={"v": value})) == expected, where


def test_a_parameter_needs_a_value():
    table = tiltyard.write("memory://", rows(1))
    for params in (None, {"other": 1}):
        with pytest.raises(tiltyard.InvalidInputError, match=r"\$id has no value"):
            table.delete("id = $id", params=params)
    with pytest.raises(tiltyard.InvalidInputError, match=r"\$id"):
        table.delete("id = $id", params={"id": object()})
