import pickle
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import lance
import pyarrow as pa
import pytest
from support import by_id, ids, rows

import tiltyard
from tiltyard import Outcome


@pytest.fixture
def table(root):
    return tiltyard.write(root / "t.lance", rows(1, 2, 3, name=["a", "b", "c"]), sync=False)


def test_every_write_of_rows_is_what_pylance_reads(table):
    assert table.append(rows(4, name=["d"])) == Outcome(2, False, 1, 0, 0)
    assert table.upsert(rows(4, 5, name=["D", "e"]), on="id") == Outcome(3, False, 1, 1, 0)
    assert table.update({"name": "upper(name) || $mark"}, "id < $n", params={"n": 3, "mark": "'"}).updated == 2
    assert table.delete("id = $id", params={"id": 3}).deleted == 1
    expected = rows(1, 2, 4, 5, name=["A'", "B'", "D", "e"]).to_pylist()
    assert by_id(table.to_arrow()) == by_id(lance.dataset(table.location).to_table()) == expected

    table.overwrite(rows(9))
    assert table.to_arrow() == rows(9)
    table.restore(5)
    assert by_id(table.to_arrow()) == expected


def test_columns_and_settings_change(table):
    table.add_columns({"double": "id * $by", "flag": True}, params={"by": 2})
    table.add_columns(pa.field("note", pa.string()))
    table.rename_columns({"double": "twice"})
    table.drop_columns("name")
    assert by_id(table.to_arrow())[2] == {"id": 3, "twice": 6, "flag": True, "note": None}

    table.set_config({"a": "1", "b": "2"})
    table.set_config({"a": None})
    table.set_metadata({"owner": "sales"})
    table.set_schema_metadata({"unit": "cents"}, column="twice")
    assert (table.config, table.metadata["owner"]) == ({"b": "2"}, "sales")
    assert lance.dataset(table.location).schema.field("twice").metadata == {b"unit": b"cents"}


def test_the_modes_of_write(root):
    tiltyard.write(root, rows(1), "create", file_version="2.1")
    with pytest.raises(tiltyard.AlreadyExistsError):
        tiltyard.write(root, rows(2), "create")
    assert tiltyard.write(root, rows(2, 3), max_rows_per_file=1).fragment_ids() == [0, 1, 2]
    assert ids(tiltyard.write(root, rows(7), "overwrite", key="once")) == [7]
    assert lance.dataset(root).data_storage_version == "2.1"
    tiltyard.drop(root)
    with pytest.raises(tiltyard.NotFoundError) as raised:
        tiltyard.open(root)
    assert raised.value.subject == "table"


def test_keys_and_sequences_apply_once(table):
    assert not table.append(rows(4), key="k").already_applied
    assert table.append(rows(4), key="k") == Outcome(2, True, 0, 0, 0)
    table.append(rows(5), sequence=("feed", 7))
    assert table.append(rows(5), sequence=("feed", 6)).already_applied
    assert (table.applied(key="k"), table.applied(key="other"), table.last_sequence("feed")) == (2, None, 7)
    assert ids(table) == [1, 2, 3, 4, 5]


def test_errors_come_by_kind_and_survive_pickling(table):
    tiltyard.open(table.location).append(rows(4))
    with pytest.raises(tiltyard.ConflictError) as raised:
        table.append(rows(5), expect_version=1)
    assert pickle.loads(pickle.dumps(raised.value)).rival_version == 2

    for call, words in [
        (lambda: table.count("nope = 1"), "nope"),
        (lambda: table.append(rows(4), kee="k"), "kee"),
        (lambda: tiltyard.open(table.location, synk=False), "synk"),
        (lambda: table.scan(limit=-1).count(), "-1"),
        (lambda: table.append(pa.table({"id": ["x"]})), "`id`"),
    ]:
        with pytest.raises(tiltyard.InvalidInputError, match=words):
            call()
    with pytest.raises(tiltyard.InvalidInputError) as raised:
        tiltyard.open(table.location, storage_options="aws_secret_access_key=hush")
    assert "hush" not in str(raised.value)
    with pytest.raises(tiltyard.UnsupportedError):
        tiltyard.open("ftp://127.0.0.1/t")


def test_history_tags_and_cleanup(table):
    table.create_tag("first")
    table.append(rows(4), message="four", properties={"by": "test"})
    table.append(rows(5))
    entry = table.history(2)[1]
    assert (entry.version, entry.operation, entry.message, entry.properties) == (2, "Append", "four", {"by": "test"})
    assert abs(entry.timestamp - datetime.now(UTC)) < timedelta(hours=1)
    assert table.resolve(entry.transaction_id, 2) == "committed"
    assert (table.tags(), ids(table.checkout("first")), ids(table.checkout(2))) == (
        {"first": 1},
        [1, 2, 3],
        [1, 2, 3, 4],
    )

    assert table.compact().fragments_removed == 3
    assert table.cleanup(timedelta(0), dry_run=True).versions == table.cleanup(0).versions == 2
    table.delete_tag("first")
    assert (table.tags(), table.verify().problems, table.verify().rows) == ({}, [], 5)


def test_indices_are_built_whole_or_in_segments(table):
    assert table.create_index("id").segments_added == 1
    table.append(rows(4))
    assert table.indices()[0].uncovered_fragments == [1]
    table.update_indices()
    assert len(table.indices()[0].segments) == 2
    table.merge_index("id_idx")
    assert table.scan(where="id = 4").explain()["searches"][0]["segments"] == 1
    table.drop_index("id_idx")

    table.commit_segments([table.build_segment("id", [fragment], name="parts") for fragment in table.fragment_ids()])
    assert "parts" in lance.dataset(table.location).scanner(filter="id = 4").explain_plan()
    assert ids(table.scan(where="id >= 3")) == [3, 4]


def test_a_scan_stays_at_its_version(table):
    scan = table.scan("id", where="id > 1", limit=5)
    table.delete("true")
    assert (scan.count(), ids(scan), [batch.num_rows for batch in scan], scan.schema.names) == (2, [2, 3], [2], ["id"])
    assert table.to_arrow().schema == table.schema


def test_nearest(root):
    vectors = pa.array([[0, 0], [1, 1], [5, 5]], pa.list_(pa.float32(), 2))
    found = tiltyard.write(root, rows(1, 2, 3, vector=vectors)).scan("id", limit=2).nearest("vector", [4, 4])
    assert found.to_pydict() == {"id": [3, 2], "_distance": [2.0, 18.0]}


def test_fragments_are_committed_once(table):
    written = [pickle.loads(pickle.dumps(table.write_fragments(rows(id)))) for id in (4, 5)]
    assert (table.refresh(), table.append(written).inserted) == (1, 2)
    with pytest.raises(tiltyard.InvalidInputError, match="already"):
        table.append(written)


def test_threads_share_versions_through_a_group_writer(table):
    writer = table.group_writer()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda id: writer.append([{"id": id}], key=str(id)), [*range(4, 200), 7]))
    assert ids(table) == list(range(1, 200))
    assert table.version < 150


def test_a_table_that_cannot_be_opened_is_repaired(table, root):
    table.append(rows(4))
    min(root.glob("t.lance/_versions/*.manifest")).write_bytes(b"")
    with pytest.raises(tiltyard.CorruptError):
        tiltyard.open(table.location)
    assert tiltyard.verify(table.location, repair=True).latest_version == 1


def test_doctor(root):
    assert tiltyard.doctor(root).is_safe


def test_a_bucket(bucket):
    location, options = f"s3://{bucket.name}/t.lance", bucket.options()
    tiltyard.write(location, rows(1), storage_options=options).append(rows(2))
    assert lance.dataset(location, storage_options=options).count_rows() == 2
