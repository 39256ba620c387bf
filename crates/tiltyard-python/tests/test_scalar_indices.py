"""An index never changes which rows a filter finds, whoever has built, extended or compacted it."""

import random
from datetime import date
from decimal import Decimal

import lance
import pyarrow as pa
import pytest

import tiltyard

NAN, INFINITY = float("nan"), float("inf")
FLOATS = [-NAN, -INFINITY, -1.5, -0.0, 0.0, 2.5, INFINITY, NAN], ["-1.5", "0.0", "-0.0", "1.0", "2.5"]
COLUMNS = {
    "whole": (pa.int32(), range(-3, 9), ["-4", "-3", "0", "5", "8"]),
    "double": (pa.float64(), *FLOATS),
    "single": (pa.float32(), *FLOATS),
    "text": (pa.string(), ["", "a", "ab", "b", "é"], ["''", "'a'", "'aa'", "'é'"]),
    "flag": (pa.bool_(), [False, True], ["false", "true"]),
    "day": (pa.date32(), [date(2020, 1, day) for day in (1, 2, 9)], ["date '2020-01-02'", "date '2020-01-05'"]),
    "price": (pa.decimal128(5, 2), [Decimal("-1.50"), Decimal("0.25")], ["CAST('0.25' AS DECIMAL(5,2))"]),
}


def rows(dice, start, count):
    """In runs of a few values, so that zones differ."""
    columns = {name: [] for name in COLUMNS}
    for name, (_, values, _) in COLUMNS.items():
        for _ in range(count // 20):
            columns[name] += dice.choices(dice.sample([None, *values], dice.randint(1, 2)), k=20)
    arrays = {name: pa.array(values, COLUMNS[name][0]) for name, values in columns.items()}
    return pa.table({"id": range(start, start + count), **arrays})


def condition(dice):
    name = dice.choice(list(COLUMNS))
    one, other = dice.choices(COLUMNS[name][2], k=2)
    tests = [f"{sign} {one}" for sign in ("=", "<", "<=", ">", ">=", "!=")]
    return f"{name} {dice.choice([*tests, 'IS NULL', 'IS NOT NULL', f'IN ({one}, {other})'])}"


def compare(path, dice):
    table, dataset, searches = tiltyard.open(path), lance.dataset(path), 0
    for _ in range(40):
        where = dice.choice([" AND ", " OR "]).join(condition(dice) for _ in range(dice.choice([1, 1, 2])))
        indexed, scanned = (table.scan(columns=["id"], where=where, use_indices=it) for it in (True, False))
        assert indexed.to_arrow() == scanned.to_arrow(), where
        searches += len(indexed.explain()["searches"])
        indexed, scanned = (dataset.to_table(["id"], filter=where, use_scalar_index=it) for it in (True, False))
        assert indexed.sort_by("id") == scanned.sort_by("id"), f"pylance: {where}"
    assert searches > 15


@pytest.mark.parametrize("builder", ["ours", "theirs"])
@pytest.mark.parametrize("kind", ["btree", "bitmap", "zonemap"])
def test_index_and_scan_agree(tmp_path, kind, builder):
    dice, path = random.Random(kind + builder), tmp_path / "t.lance"
    table = tiltyard.write(path, rows(dice, 0, 400), sync=False, max_rows_per_file=20)
    table.delete("id % 11 = 0")
    for name in COLUMNS:
        if builder == "ours":
            table.create_index(name, kind=kind)
        else:
            lance.dataset(path).create_scalar_index(name, kind.upper())
    compare(path, dice)

    table = tiltyard.open(path, sync=False)
    table.append(rows(dice, 400, 200), max_rows_per_file=20)
    assert table.update_indices().segments_added == len(COLUMNS)
    table.append(rows(dice, 600, 100), max_rows_per_file=20)
    table.delete("id % 7 = 0 OR id BETWEEN 40 AND 59")
    compare(path, dice)

    assert table.compact(target_rows=140).fragments_added > 0
    uncovered = table.indices()[0].uncovered_fragments
    assert min(table.scan(fragments=uncovered).to_arrow()["id"].to_pylist()) == 600
    compare(path, dice)

    lance.dataset(path).optimize.optimize_indices(num_indices_to_merge=2)
    lance.dataset(path).optimize.compact_files()
    lance.dataset(path).optimize.optimize_indices()
    compare(path, dice)
    assert tiltyard.open(path).verify().problems == []
