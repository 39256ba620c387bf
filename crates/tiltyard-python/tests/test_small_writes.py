"""Grouped appends by name, and the maintenance that they make due."""

import os
from concurrent.futures import ThreadPoolExecutor

import lance
import pyarrow as pa

import tiltyard


def test_threads_append_by_name_and_dicts_get_the_tables_types(lake):
    lake.append_grouped("events", pa.table({"id": pa.array([0], pa.int16())}))
    with ThreadPoolExecutor(8) as pool:
        outcomes = list(pool.map(lambda id: lake.append_grouped("events", [{"id": id}], key=str(id)), range(1, 40)))
    assert [outcome.inserted for outcome in outcomes] == [1] * 39
    assert lake.append_grouped("events", [{"id": 7}], key="7").already_applied
    assert lake.append_grouped("new", [{"id": 7}]).version == 1
    assert sorted(lance.dataset(lake.table("events").location).to_table()["id"].to_pylist()) == list(range(40))


def test_pylance_reads_what_maintenance_leaves(lake):
    table = lake.write("events", pa.table({"id": range(32)}), max_rows_per_file=1)
    table.create_index("id")
    table.append([{"id": 32}])
    table.set_metadata({"maintain.older_than": "0s"})
    lake.keep_log(86400)
    done = lake.maintain()["events"]
    assert (done.fragments_removed, done.fragments_added, done.segments_added) == (32, 1, 1)
    assert done.cleanup.versions > 0
    assert isinstance(table.maintain(), tiltyard.Maintained)
    theirs = lance.dataset(table.location)
    theirs.validate()
    assert sorted(theirs.to_table(filter="id >= 31")["id"].to_pylist()) == [31, 32]
    assert len(theirs.versions()) == 1


def test_importing_leaves_the_environment_as_it_was():
    assert "LANCE_IO_CORE_RESERVATION" not in os.environ
