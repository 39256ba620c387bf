import json
import pickle
from datetime import UTC, datetime, timedelta

import lance
import lance_namespace as names
import numpy as np
import pyarrow as pa
import pytest
from lance.namespace import DirectoryNamespace
from support import by_id, ids, rows

import tiltyard

PLACES = ["US", "us", "", None, "null", "a$b/../c'\n", "é" * 300]


def scanned(table, where, **params):
    return table.scan(where=where, params=params).explain()["partitions_scanned"]


def places(root):
    return tiltyard.write(root, rows(*range(7), place=PLACES), partition_by="place", sync=False)


def assert_each_place_is_one_partition(root):
    table = tiltyard.open(root)
    for id, place in enumerate(PLACES):
        where = "place IS NULL" if place is None else "place = $place"
        assert ids(table.scan(where=where, params={"place": place})) == [id]
        assert scanned(table, where, place=place) == 1


def tables_of(namespace, id):
    inner = namespace.list_namespaces(names.ListNamespacesRequest(id=id)).namespaces
    own = [[*id, name] for name in namespace.list_tables(names.ListTablesRequest(id=id)).tables]
    return own + [table for name in inner for table in tables_of(namespace, [*id, name])]


def test_pylance_lists_the_partitions_and_opens_them_by_name_and_by_path(tmp_path):
    table, namespace = places(tmp_path), DirectoryNamespace(root=str(tmp_path))
    found = [lance.dataset(namespace_client=namespace, table_id=id).to_table() for id in tables_of(namespace, ["v1"])]
    assert [part.num_rows for part in found] == [1] * 7
    assert by_id(pa.concat_tables(found)) == by_id(table.to_arrow())
    for partition in table.partitions():
        dataset = lance.dataset(partition.location)
        dataset.validate()
        assert dataset.to_table()["place"].to_pylist() == [partition.values["place"]]

    manifest = lance.dataset(tmp_path / "__manifest")
    field = {"field_id": "place", "source_ids": [1], "transform": {"type": "identity"}, "result_type": {"type": "utf8"}}
    assert json.loads(manifest.metadata["partition_spec_v1"]) == {"id": 1, "fields": [field]}
    assert json.loads(manifest.metadata["schema"])["fields"][1]["metadata"] == {"lance:field_id": "1"}
    us = manifest.to_table(filter="partition_field_place = 'US'")["object_id"].to_pylist()
    assert sorted(us) == ["v1$k4h4zf6e22xh3gev", "v1$k4h4zf6e22xh3gev$dataset"]


def test_no_partition_is_lost_or_wrongly_pruned_when_pylance_rewrites_the_manifest(tmp_path):
    def has_column():
        return "partition_field_place" in lance.dataset(tmp_path / "__manifest").schema.names

    table = places(tmp_path)
    DirectoryNamespace(root=str(tmp_path)).create_namespace(names.CreateNamespaceRequest(id=["other"]))
    assert not has_column()
    assert_each_place_is_one_partition(tmp_path)
    table.append(rows(7, place=["new"]))
    assert has_column() and len(table.partitions()) == 8
    assert_each_place_is_one_partition(tmp_path)


def test_what_pylance_writes_to_the_wrong_place_is_told(tmp_path):
    table = places(tmp_path)
    [us] = [partition.location for partition in table.partitions() if partition.values == {"place": "US"}]
    lance.write_dataset(rows(8, 9, place=["US", "stray"]), us, mode="append")
    assert ids(table.scan(where="place = 'US'")) == [0, 8]
    assert "another place" in table.verify().problems[0].message
    table.update({"id": "id"})
    assert table.verify().problems == [] and table.count("place = 'stray'") == 1

    lance.dataset(us).add_columns({"more": "1"})
    with pytest.raises(tiltyard.CorruptError, match="columns"):
        table.to_arrow()
    lance.write_dataset(rows(1), tmp_path, mode="append")
    with pytest.raises(tiltyard.InvalidInputError, match="a plain one there too"):
        tiltyard.open(tmp_path)


def test_another_program_s_partitioned_namespace_is_read_with_its_pins(tmp_path):
    namespace = DirectoryNamespace(root=str(tmp_path))
    for id in (["v1"], ["v1", "a"], ["v1", "b"]):
        namespace.create_namespace(names.CreateNamespaceRequest(id=id))
    for id, name in enumerate("ab"):
        for mode in ("create", "append"):
            lance.write_dataset(rows(id), namespace_client=namespace, table_id=["v1", name, "dataset"], mode=mode)
    manifest = lance.dataset(tmp_path / "__manifest")
    value = "cast(strpos(object_id, '$b') > 0 as bigint)"
    manifest.add_columns({"partition_field_id": value, "read_version": f"cast(nullif({value}, 0) as bigint unsigned)"})
    field = {"field_id": "id", "source_ids": [0], "transform": {"type": "identity"}, "result_type": {"type": "int64"}}
    manifest.update_metadata({"partition_spec_v1": json.dumps({"id": 1, "fields": [field]})})

    table = tiltyard.open(tmp_path)
    assert ids(table) == [0, 0, 1] and scanned(table, "id = 1") == 1
    with pytest.raises(tiltyard.UnsupportedError, match="only reads"):
        table.append(rows(0))


@pytest.mark.parametrize("zone", ["UTC", "Asia/Tokyo", "America/St_Johns", "-11:00"])
def test_a_day_is_a_date_in_the_column_s_zone(root, zone):
    hours = [datetime(2024, 10, 31, tzinfo=UTC) + timedelta(hours=5 * step) for step in range(20)]
    times = pa.array([*hours, hours[0].replace(year=2023)], pa.timestamp("us", zone))
    table = tiltyard.write(root, rows(*range(21), ts=times), partition_by="day(ts)", sync=False)
    dates = {time.date() for time in times.to_pylist()}
    assert {tuple(int(it.values[f"ts_{part}"]) for part in ("year", "month", "day")) for it in table.partitions()} == {
        (date.year, date.month, date.day) for date in dates
    }
    assert scanned(table, "ts >= '2024-11-01' AND ts < '2024-11-03'") == 2


def test_workers_write_fragments_and_a_group_writer_routes_its_rows(lake):
    table = lake.create_table("t", pa.schema({"id": pa.int64()}), partition_by="truncate(10, id)")
    worker = pickle.loads(pickle.dumps(table))
    sets = [worker.write_fragments(rows(1, 11)), worker.write_fragments(rows(2, 22))]
    table.append(sets[0])
    table.partition_by("bucket(2, id)")
    table.append(sets[1])
    with pytest.raises(tiltyard.Error):
        table.append(sets[0])
    table.group_writer().append(rows(3))
    lake.append_grouped("t", rows(4))
    snapshot = lake.snapshot()
    assert list(snapshot) == ["t"] and ids(snapshot["t"]) == [1, 2, 3, 4, 11, 22]
    assert snapshot["t"].verify().problems == []
    with pytest.raises(tiltyard.UnsupportedError, match="partitioned"):
        snapshot.dataset("t")


def test_nearest_searches_each_partition_through_its_own_index(root):
    vectors = np.random.default_rng(0).random((1000, 8), np.float32)
    column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), 8)
    table = tiltyard.write(root, rows(*range(1000), v=column), partition_by="truncate(450, id)", sync=False)
    table.create_index("v", kind="ivf-flat", metric="cosine", partitions=2)
    [index] = table.indices()
    assert (len(index.segments), len(index.uncovered_fragments)) == (2, 1)
    table.delete("id = 3")
    distances = 1 - vectors @ vectors[3] / np.linalg.norm(vectors, axis=1) / np.linalg.norm(vectors[3])
    for least in (0, 500):
        expected = [id for id in np.argsort(distances) if id >= least and id != 3][:10]
        scan = table.scan(where=f"id >= {least}")
        assert scan.nearest("v", vectors[3], approximate=True)["id"].to_pylist() == expected
        assert scan.nearest("v", vectors[3], "cosine")["id"].to_pylist() == expected


def test_on_exfat(exfat):
    places(exfat / "t").upsert(rows(0, place=["US"]), "id")
    assert_each_place_is_one_partition(exfat / "t")
