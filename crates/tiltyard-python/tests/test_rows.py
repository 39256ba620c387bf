import os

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
    for bad in ([{"id": 1.5}], [{"id": 2**40}], [{"id": "1"}], [{"vector": [1.0]}], {"id": 1}, [{"other": 1}]):
        with pytest.raises(tiltyard.InvalidInputError):
            table.append(bad)
    with pytest.raises(tiltyard.InvalidInputError, match="same keys"):
        table.upsert([{"id": 1, "text": "x"}, {"id": 2}], on="id")
    with pytest.raises(TypeError):
        table.append("rows.csv")
    assert table.append([]).inserted == 0
    assert table.to_arrow()["text"].to_pylist() == [None, "late key"]


def test_a_failing_source_commits_nothing(lake, root):
    table = lake.create_table("t", rows(1))
    before = files(root)

    def parts():
        yield rows(2)
        raise KeyError("the source broke")

    with pytest.raises(tiltyard.InvalidInputError, match="the source broke"):
        table.append(parts())
    assert files(root) == before


def test_a_transaction_takes_rows_as_they_are_at_the_call(lake):
    values, database = np.zeros(1, np.int64), duckdb.connect()
    with lake.transaction() as tx:
        for id in (1, 2):
            values[0] = id
            tx.append("a", {"id": values})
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
