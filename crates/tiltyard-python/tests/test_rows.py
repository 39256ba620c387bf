import os
import random
import sqlite3
from datetime import UTC, date, datetime

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support import by_id, files, ids, rows, run_script

import tiltyard

SCHEMA = pa.schema({"id": pa.int32(), "text": pa.string(), "vector": pa.list_(pa.float32(), 2)})
ROWS = [{"id": 1, "text": "a", "vector": [0.5, 1.0]}, {"id": 2, "text": None, "vector": [2.0, 3.0]}]
ARROW = pa.Table.from_pylist(ROWS, SCHEMA)
SOURCES = {
    "table": lambda: ARROW,
    "slice": lambda: pa.concat_tables([ARROW, ARROW]).combine_chunks().slice(2),
    "batch": lambda: ARROW.to_batches()[0],
    "reader": lambda: ARROW.to_reader(1),
    "batches": lambda: ARROW.to_batches(1),
    "dicts": lambda: ROWS,
    "columns": lambda: ARROW.to_pydict(),
    "generator": lambda: ([row] for row in ROWS),
    "pandas": lambda: pd.DataFrame(ROWS, index=[7, 3]),
    "pandas with an index": lambda: pd.DataFrame(ROWS).set_index("id"),
    "polars": lambda: pl.from_arrow(ARROW),
    "duckdb": lambda: duckdb.connect().from_arrow(ARROW),
    "scan": lambda: tiltyard.write("memory://", ARROW).scan(),
    "tiltyard": lambda: tiltyard.write("memory://", ARROW),
}


@pytest.mark.parametrize("source", SOURCES)
def test_any_source_creates_a_table_and_fits_one(lake, source):
    assert by_id(lake.create_table("new", SOURCES[source]()).to_arrow()) == ROWS
    table = lake.create_table("typed", SCHEMA)
    table.append(SOURCES[source]())
    with lake.transaction() as tx:
        tx.append("typed", SOURCES[source]())
    assert lake.table("typed").to_arrow() == pa.concat_tables([ARROW, ARROW])


def test_python_values_are_never_changed_or_dropped(lake):
    table = lake.create_table("t", SCHEMA)
    table.append([{"id": 1}, {"id": 2, "text": "late key"}])
    for bad in (
        [{"id": 1.5}],
        [{"vector": [1e300, 0]}],
        pd.DataFrame({"id": [5]}).to_dict(),
        iter([{"id": [1]}]),
        [{"id": 2**40}],
        [{"id": "1"}],
        [{"vector": [1.0]}],
        {"id": 1},
        [{"other": 1}],
    ):
        with pytest.raises(tiltyard.InvalidInputError):
            table.append(bad)
    for wrap in (list, lambda part: iter([part])):
        with pytest.raises(tiltyard.InvalidInputError, match="same keys"):
            table.upsert(wrap([{"id": 1, "text": "x"}, {"id": 2}]), on="id")
    for no_rows in ("rows.csv", iter([None, ROWS])):
        with pytest.raises(TypeError):
            table.append(no_rows)
    assert table.append([]).inserted == table.append(iter([])).inserted == 0
    assert table.to_arrow()["text"].to_pylist() == [None, "late key"]


def test_values_that_pyarrow_would_bend(lake):
    moment = pd.Timestamp(1999)
    for values in ([date(2025, 1, 1), datetime(2025, 1, 1, 12)], [datetime(2025, 1, 1), datetime.now(UTC)], [None]):
        with pytest.raises(tiltyard.InvalidInputError, match="'v'"):
            lake.create_table("t", {"v": values})
    table = lake.create_table("t", [{"at": moment, "wide": 2**63}])
    assert table.to_arrow().to_pylist() == [{"at": moment, "wide": 2**63}]
    assert [table.count("`at` = $at", params={"at": at}) for at in (moment, pd.Timestamp(1000), pd.NaT)] == [1, 0, 0]

    frame = pd.DataFrame({"vector": [[1.0, np.nan], np.nan]}, index=["a", "b"])
    stored = lake.create_table("frame", frame).to_arrow()
    assert (stored["index"].to_pylist(), stored["vector"].null_count) == (["a", "b"], 1)
    assert np.isnan(stored["vector"][0][1].as_py())


def test_values_take_the_width_of_their_columns(lake):
    point = pa.struct([("x", pa.int8()), ("y", pa.float32())])
    table = lake.create_table("t", SCHEMA.append(pa.field("price", pa.decimal128(6, 2))).append(pa.field("at", point)))
    table.append(iter([[], [{"price": 5, "at": {"y": 0.5, "x": 1}}], [{"at": None, "price": 6}]]))
    table.append(pl.DataFrame({"id": [1], "text": [None], "vector": [[0.5, 1.0]]}))
    table.append({"vector": np.ones((1, 2))})
    stored = table.to_arrow().to_pydict()
    assert (stored["price"][:2], stored["at"][0], stored["vector"][2:]) == (
        [5, 6],
        {"x": 1, "y": 0.5},
        [[0.5, 1], [1, 1]],
    )

    with lake.transaction() as tx:
        tx.append("new", SCHEMA)
        tx.append("new", ROWS)
        tx.overwrite("t", {"id": [0.5]})
        tx.append("t", [{"id": 1}])
        tx.append("t", [])
    assert (lake.table("new").to_arrow(), ids(lake.table("t"))) == (ARROW, [0.5, 1.0])


@pytest.mark.parametrize("seed", range(20))
def test_slices_of_nested_types_arrive_as_they_are(seed):
    chance = random.Random(seed)

    def array(depth):
        """Of 8 rows, cut out of a longer one at every level."""
        start, kind = chance.randrange(3), chance.choice("SSLF") if depth else chance.choice("isb")
        if kind in "isb":
            values = [
                {"i": int, "s": str, "b": bool}[kind](chance.randrange(2) * chance.randrange(99)) for _ in range(11)
            ]
            return pa.array(values)[start : start + 8]
        child = pa.concat_arrays([array(depth - 1)] * 2)[3:14]
        whole = {
            "S": lambda: pa.StructArray.from_arrays([child], ["f"]),
            "L": lambda: pa.ListArray.from_arrays(range(12), child),
            "F": lambda: pa.FixedSizeListArray.from_arrays(child, 1) if child.type == pa.int64() else child,
        }
        return whole[kind]()[start : start + 8]

    given = pa.table({"v": array(3)})
    for source in (given, given.to_reader(3)):
        assert tiltyard.write("memory://", source).to_arrow().to_pylist() == given.to_pylist()


def test_a_generator_runs_on_the_callers_thread_and_may_reuse_its_array(lake):
    values, cursor = np.zeros(1, np.int64), sqlite3.connect(":memory:").execute("values (1), (2), (3), (4)")

    def parts():
        for (values[0],) in cursor:
            yield pa.record_batch({"id": values})

    assert ids(lake.create_table("t", parts())) == [1, 2, 3, 4]


def test_a_failing_source_commits_nothing(lake, root):
    table = lake.create_table("t", rows(1))
    before = files(root)

    def parts():
        yield rows(2)
        raise KeyError("the source broke")

    with pytest.raises(KeyError, match="the source broke"):
        table.append(parts())
    assert files(root) == before


def test_a_transaction_takes_rows_as_they_are_at_the_call(lake):
    values, database = np.zeros(1, np.int64), duckdb.connect()
    with lake.transaction() as tx:
        for id in (1, 2):
            values[0] = id
            tx.append("a", pa.table({"id": values}))
            tx.append("b", database.sql(f"select {id} as id"))
        database.close()
    assert ids(lake.table("a")) == ids(lake.table("b")) == [1, 2]


def test_duckdb_polars_and_pandas_query_a_snapshot(lake):
    with lake.transaction() as tx:
        tx.append("orders", rows(1, 2, item=["tea", "jam"]))
        tx.append("prices", {"item": ["tea", "jam"], "cents": [3, 4]})
    tables = lake.snapshot()
    lake.table("orders").delete("true")

    orders, prices = tables["orders"], tables["prices"].scan(where="cents > 0")
    for _ in range(2):
        assert duckdb.sql("select sum(cents) from orders join prices using (item)").fetchall() == [(7,)]
        assert pl.DataFrame(orders).join(pl.DataFrame(prices), on="item")["cents"].sum() == 7
    assert pd.DataFrame.from_arrow(orders)["id"].tolist() == pa.table(orders)["id"].to_pylist() == [1, 2]


def test_a_scan_that_fails_is_not_taken_for_complete(lake, root):
    table = lake.create_table("t", rows(1))
    for path in root.glob("t.lance/data/*"):
        path.unlink()
    with pytest.raises(tiltyard.NotFoundError):
        table.to_arrow()
    for read in (pa.table, pl.DataFrame, lambda table: duckdb.from_arrow(table).fetchall()):
        with pytest.raises(Exception, match="not found"):
            read(table)


STREAM = """
    import resource, sys
    import numpy as np, pyarrow as pa, tiltyard
    root, megabytes = sys.argv[1], int(sys.argv[2])
    noise = np.random.default_rng(0).random(1 << 20, np.float32)
    batch = lambda: pa.record_batch({"v": pa.FixedSizeListArray.from_arrays(noise.copy(), 1024)})
    table = tiltyard.write(root, (batch() for _ in range(megabytes // 4)), sync=False)
    assert sum(batch.nbytes for batch in table.scan()) >= megabytes << 20
    assert sum(batch.nbytes for batch in pa.RecordBatchReader.from_stream(table)) >= megabytes << 20
    tiltyard.drop(root)
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> (20 if sys.platform == "darwin" else 10))
"""


@pytest.mark.skipif(os.name == "nt", reason="it measures memory with getrusage")
@pytest.mark.parametrize("megabytes", [1200, pytest.param(10240, id="opt_in")])
@pytest.mark.timeout(1800)
def test_streaming_in_and_out_stays_under_a_gigabyte(root, megabytes):
    peak = int(run_script(STREAM, root, megabytes, timeout=1800))
    print(f"peak: {peak} MiB")
    assert peak < 950
