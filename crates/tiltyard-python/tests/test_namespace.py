"""Stock LanceDB and pylance through the in-process namespace."""

import pickle
from datetime import timedelta

import lance
import lancedb
import numpy as np
import pyarrow as pa
import pytest
from lance_namespace import DescribeTableRequest, ListTablesRequest
from lance_namespace.errors import TableNotFoundError
from lancedb.index import FTS, IvfFlat
from support import ids, in_processes, rows

import tiltyard


def test_the_one_changed_line(root):
    lancedb.connect(root).create_table("old", rows(1))
    db = lancedb.connect_namespace("tiltyard.Namespace", {"root": str(root), "sync": "False"})
    db.open_table("old").add(rows(2))
    table = db.create_table("new", rows(1, 2, x=[0, 0]))
    table.update(where="id = 1", values={"x": 5})
    table.merge_insert("id").when_not_matched_insert_all().execute(rows(3, x=[0]))
    table.delete("id = 2")
    table.add_columns({"y": "x + 1"})
    table.alter_columns({"path": "x", "data_type": pa.int32()})
    table.drop_columns(["y"])
    table.restore(4)
    assert (
        ids(table) == ids(tiltyard.connect(root).table("new")) == ids(lancedb.connect(root).open_table("new")) == [1, 3]
    )

    db.rename_table("old", "older")
    assert ids(db.open_table("older")) == [1, 2]
    db.drop_table("new")
    assert db.create_table("older", rows(7), mode="overwrite").count_rows() == 1
    assert (tiltyard.connect(root).list_tables(), db.table_exists(["new"])) == (["older"], False)
    with pytest.raises(TableNotFoundError):
        db.open_table("new")
    with pytest.raises(tiltyard.InvalidInputError, match="synk"):
        tiltyard.Namespace(root=str(root), synk="false")


def test_pylance_and_nested_names(lake):
    lake.create_namespace("sales")
    named = {"namespace_client": lake.namespace(), "table_id": ["sales", "orders"]}
    lance.write_dataset(rows(1), **named).insert(rows(2))
    lake.table("sales.orders").append(rows(3))
    assert lance.dataset(**named).count_rows() == 3
    assert lake.namespace().list_tables(ListTablesRequest(id=["sales"])).tables == ["orders"]
    assert lake.namespace().describe_table(DescribeTableRequest(id=["sales", "orders"])).managed_versioning


def test_lancedb_makes_a_table_with_stable_row_ids(lake):
    options = {"new_table_enable_stable_row_ids": "true"}
    table = lake.lancedb().create_table("t", rows(1), storage_options=options)
    table.add(rows(2))
    assert table.to_lance().has_stable_row_ids and ids(table) == [1, 2]


def test_a_pickled_table_still_commits_through_tiltyard(lake, caplog):
    table = pickle.loads(pickle.dumps(lake.lancedb().create_table("t", rows(1))))
    with caplog.at_level("DEBUG", "tiltyard"):
        table.add(rows(2))
    assert "took version 2 of table t" in caplog.text


WRITES = {
    "add": lambda table: table.add(rows(9)),
    "overwrite": lambda table: table.add(rows(9), mode="overwrite"),
    "delete": lambda table: table.delete("id = 1"),
    "delete all": lambda table: table.delete("true"),
    "add_columns": lambda table: table.add_columns(pa.field("y", pa.int64())),
}


def shared_connection(root):
    return lancedb.connect_namespace("tiltyard.Namespace", {"root": str(root), "sync": "false"})


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("later_versions", [0, 2])
@pytest.mark.parametrize("is_shared", [False, True])
def test_a_handle_of_a_dropped_table_is_refused(lake, root, write, later_versions, is_shared):
    db = shared_connection(root) if is_shared else lake.lancedb()
    old = db.create_table("t", rows(1, 2))
    assert ids(old) == [1, 2]
    db.drop_table("t")
    new = db.create_table("t", rows(1, 3))
    for _ in range(later_versions):
        new.add(rows(4))
    with pytest.raises(Exception, match="(?i)commit|not found"):
        WRITES[write](old)

    db.open_table("t").add(rows(5))
    assert lake.table("t").to_arrow() == rows(1, 3, *[4] * later_versions, 5)


def test_an_upsert_of_a_dropped_tables_columns_is_refused(lake, root):
    db = shared_connection(root)
    old = db.create_table("t", schema=rows().schema)
    db.drop_table("t")
    db.create_table("t", pa.table({"id": ["a"]})).delete("id = 'b'")
    with pytest.raises(Exception, match="(?i)commit"):
        old.merge_insert("id").when_not_matched_insert_all().execute(rows(1))
    assert ids(lake.table("t")) == ["a"]


def test_a_manifest_shows_by_itself_that_it_is_of_another_table(lake):
    named = {"namespace_client": lake.namespace(), "table_id": ["t"]}
    old = lance.write_dataset(rows(1, 2), **named)
    old.update({"id": "id + 1"})
    lake.drop_table("t")
    lance.write_dataset(rows(8, 9), **named).delete("id = 8")
    # As a server, which knows of no handle.
    named["namespace_client"]._routes = type(named["namespace_client"]._routes)()
    with pytest.raises(Exception, match="(?i)commit"):
        old.insert(rows(5))
    assert ids(lake.table("t")) == [9]


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_name_can_be_used_over_and_over(lake, root, is_shared):
    db = shared_connection(root) if is_shared else lake.lancedb()
    for _ in range(2):
        table = db.create_table("t", schema=rows().schema)
        table.add(rows(1))
        table.add(rows(2))
        table.optimize()
        if not is_shared:
            table.update(values_sql={"id": "3 - id"})
        assert ids(lake.table("t")) == [1, 2]
        db.drop_table("t")


def test_an_idle_handle_outlasts_a_compaction_and_a_cleanup(lake):
    idle, busy = lake.lancedb().create_table("t", rows(1)), lake.lancedb().open_table("t")
    busy.add(rows(2))
    busy.optimize(cleanup_older_than=timedelta(0))
    idle.add(rows(3))
    assert ids(lake.table("t")) == [1, 2, 3]


def test_an_empty_table_is_not_taken_for_its_successor(lake, root, caplog):
    db = shared_connection(root)
    old = db.create_table("t", schema=rows().schema)
    db.drop_table("t")
    db.create_table("t", schema=pa.schema({"id": pa.string()}))
    with pytest.raises(Exception, match="(?i)commit"):
        old.add(rows(1))
    assert lake.table("t").schema.types == [pa.string()] and "created again" in caplog.text


def documents(first, count):
    numbers = range(first, first + count)
    vectors = np.stack([np.random.default_rng(id).random(8, np.float32) for id in numbers])
    vectors = pa.FixedSizeListArray.from_arrays(vectors.ravel(), 8)
    return rows(*numbers, vector=vectors, text=[f"word{id}" for id in numbers])


def nearest(table, id):
    return table.search(documents(id, 1)["vector"][0].as_py()).limit(1).to_list()[0]["id"]


def test_a_snapshot_pins_vector_and_full_text_search(lake):
    table = lake.lancedb().create_table("docs", documents(0, 50))
    table.create_index("vector", config=IvfFlat(num_partitions=2))
    table.create_index("text", config=FTS())
    snapshot = lake.snapshot()
    table.delete("id = 7")
    lake.create_table("later", rows(1))

    pinned = snapshot.lancedb().open_table("docs")
    pinned.checkout_latest()
    assert nearest(pinned, 7) == pinned.search("word7").to_list()[0]["id"] == 7
    assert (snapshot.dataset("docs").count_rows(), snapshot.dataset("docs").version) == (50, 3)
    with pytest.raises(Exception, match="(?i)commit"):
        pinned.add(documents(50, 1))
    with pytest.raises(TableNotFoundError):
        snapshot.lancedb().open_table("later")
    assert lake.table("docs").count() == 49

    lake.drop_table("docs")
    for _ in range(4):
        lake.write("docs", rows(1))
    with pytest.raises(Exception, match="created again"):
        snapshot.lancedb().open_table("docs")


def add_documents(lake, writer):
    table = lake.lancedb().open_table("docs")
    for round in range(4):
        table.add(documents(1000 * writer + 20 * round, 20))


def check_the_main_job(lake):
    table = lake.lancedb().create_table("docs", documents(0, 20))
    in_processes(add_documents, [(lake, writer) for writer in range(1, 5)])
    table.checkout_latest()
    table.create_index("vector", config=IvfFlat(num_partitions=2))
    table.add(documents(20, 20))
    table.optimize()

    with lake.transaction() as tx:
        assert nearest(tx.lancedb().open_table("docs"), 3007) == 3007
        tx.lancedb().open_table("docs").delete("id = 0")
        tx.lancedb().create_table("more", rows(1))
    expected = [*range(1, 40), *(1000 * writer + row for writer in range(1, 5) for row in range(80))]
    table = lake.lancedb().open_table("docs")
    assert ids(table) == ids(lake.table("docs")) == expected
    assert (nearest(table, 2042), table.index_stats("vector_idx").num_unindexed_rows) == (2042, 0)
    assert (lake.table("docs").verify().problems, ids(lake.table("more"))) == ([], [1])


def test_on_exfat(exfat):
    with pytest.raises(Exception, match="(?i)not permitted|not supported|link"):
        lancedb.connect(exfat / "plain").create_table("t", rows(1))
    lake = tiltyard.connect(exfat / "lake")
    check_the_main_job(lake)
    lake.table("docs").create_tag("done")
    assert "done" in lake.lancedb().open_table("docs").tags.list()


def test_on_a_bucket_that_ignores_conditions_with_dynamodb(bucket, careless_endpoint):
    options = bucket.options(careless_endpoint)
    assert not tiltyard.doctor(f"s3://{bucket.name}/probe", storage_options=options).is_safe
    location = f"s3+ddb://{bucket.name}/lake?ddbTableName={bucket.dynamodb_table()}"
    check_the_main_job(tiltyard.connect(location, storage_options=options | {"dynamodb_endpoint": bucket.endpoint}))


def test_on_a_bucket_that_ignores_conditions_as_a_warehouse(root, bucket, careless_endpoint):
    options = bucket.options(careless_endpoint)
    check_the_main_job(tiltyard.connect(root, warehouse=f"s3://{bucket.name}/tables", storage_options=options))
    assert not [key for key in bucket.keys() if "workspaces" in key]


def test_on_a_bucket_that_ignores_conditions_with_postgresql(bucket, careless_endpoint, postgres):
    location, options = f"s3://{bucket.name}/lake", bucket.options(careless_endpoint)
    check_the_main_job(tiltyard.connect(location, storage_options=options, store=postgres))
    with pytest.raises(tiltyard.InvalidInputError, match="PostgreSQL"):
        tiltyard.connect(location, storage_options=options).list_tables()
