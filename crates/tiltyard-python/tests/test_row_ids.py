import lance
import pyarrow as pa
import pytest
from support import ids, in_processes, rows

import tiltyard


def row_ids(table):
    found = table.scan(["id", "_rowid"]).to_arrow()
    assert len(set(found["_rowid"].to_pylist())) == found.num_rows
    return dict(zip(*found.to_pydict().values(), strict=True))


def feed(changes):
    return [(row["_change"], row["id"], row["_version"]) for row in changes.to_arrow().to_pylist()]


def work(path, number):
    """Returns the ids that its rows had when it first saw them."""
    is_ours, seen = number % 2 == 0, {}
    for step in range(6):
        key = number * 100 + step
        for action in ("append", "update", "compact"):
            while True:
                try:
                    table = tiltyard.open(path, sync=False) if is_ours else lance.dataset(path)
                    if action == "append":
                        (table.append if is_ours else table.insert)(rows(key, n=[0]))
                        seen[key] = row_ids(tiltyard.open(path))[key]
                    elif action == "update":
                        table.update({"n": "n + 1"}, f"id >= {number * 100} AND id <= {key}")
                    elif number < 2:
                        table.compact() if is_ours else table.optimize.compact_files()
                    break
                except OSError as error:
                    assert not is_ours and ("conflict" in str(error).lower() or "concurrent" in str(error)), error
    return seen


def test_eight_processes_of_both_programs_double_and_change_no_id(tmp_path):
    table = tiltyard.write(tmp_path, rows(-1, n=[0]), stable_row_ids=True)
    seen = in_processes(work, [(tmp_path, number) for number in range(8)])
    table.refresh()
    assert row_ids(table) == {-1: 0} | {key: rowid for own in seen for key, rowid in own.items()}
    assert all(row["n"] == 6 - row["id"] % 100 for row in table.scan(where="id >= 0").to_arrow().to_pylist())
    assert "Rewrite" in {entry.operation for entry in table.history()}
    lance.dataset(tmp_path).validate()


def test_a_stale_handle_gets_its_ids_at_the_commit(tmp_path):
    table = tiltyard.write(tmp_path, rows(0, 1, n=[0, 0]), stable_row_ids=True)
    stale = [tiltyard.open(tmp_path) for _ in range(3)]
    table.append(rows(2, n=[0]))
    stale[0].upsert(rows(3, 1, n=[1, 1]), "id")
    table.compact()
    stale[1].update({"n": "5"}, "id < 3")
    stale[2].group_writer().append(rows(4, n=[0]))
    assert row_ids(tiltyard.open(tmp_path)) == {key: key for key in range(5)}


def test_an_upsert_keeps_the_ids_of_all_rows_with_its_key(tmp_path):
    table = tiltyard.write(tmp_path, rows(7, 8, 7, 7, n=[0] * 4), stable_row_ids=True)
    table.upsert(rows(9, 7, n=[1, 1]), "id")
    found = table.scan(["_rowid", "id", "n"]).to_arrow().sort_by("_rowid").to_pydict()
    assert found == {"_rowid": [0, 1, 2, 3, 4], "id": [7, 8, 7, 7, 9], "n": [1, 0, 1, 1, 1]}


def test_a_transaction_gives_ids_only_to_the_rows_that_it_leaves(lake):
    table = lake.create_table("t", rows(0, 1, n=[0, 0]), stable_row_ids=True)

    def change(transaction):
        own = transaction.table("t")
        own.append(rows(2, 3, n=[0, 0]))
        own.update({"n": "1"}, "id > 0")
        own.delete("id = 2")
        assert own.scan("_rowid").to_arrow()["_rowid"].to_pylist() == [0, 1, None]

    lake.run(change)
    table.refresh()
    assert row_ids(table) == {0: 0, 1: 1, 3: 2}
    assert feed(table.changes(1)) == [("update", 1, 2), ("insert", 3, 2)]


def test_lancedb_in_a_transaction_keeps_ids_beside_a_rival(lake):
    table = lake.create_table("t", rows(0, 1, n=[0, 0]), stable_row_ids=True)
    with lake.transaction() as transaction:
        theirs = transaction.lancedb().open_table("t")
        theirs.add(rows(3, n=[0]))
        theirs.update("id = 1", {"n": 1})
        transaction.append("other", rows(1))
        table.append(rows(2, n=[0]))
    table.refresh()
    assert row_ids(table) == {key: key for key in range(4)}
    assert sorted(feed(table.changes(2))) == [("insert", 3, 3), ("update", 1, 3)]


def test_the_feed_dates_deletes_and_what_a_restore_brings_back(tmp_path):
    table = tiltyard.write(tmp_path, rows(*range(6)), stable_row_ids=True)
    for key in range(4):
        table.delete(f"id = {key}")
    table.compact()
    assert feed(table.changes(1)) == [("delete", key, key + 2) for key in range(4)]
    assert feed(table.changes(5)) == []
    table.restore(3)
    table.append(rows(6))
    assert feed(table.changes(6)) == [("insert", 2, 7), ("insert", 3, 7), ("insert", 6, 8)]
    assert [key for _, key, _ in feed(table.changes(0))] == [2, 3, 4, 5, 6]
    table.overwrite(pa.table({"id": ["seven"]}))
    assert feed(table.changes(8))[-2:] == [("delete", None, 9), ("insert", "seven", 9)]


def test_what_has_no_feed_says_why(tmp_path):
    plain = tiltyard.write(tmp_path / "plain", rows(1))
    table = tiltyard.write(tmp_path / "t", rows(1), stable_row_ids=True)
    table.append(rows(2))
    for call, words in [
        (lambda: plain.changes(0).to_arrow(), "without stable row ids"),
        (lambda: plain.count("_row_created_at_version = 1"), "needs a table with stable row ids"),
        (lambda: tiltyard.write(tmp_path / "plain", rows(2), stable_row_ids=True), "only a new table"),
        (lambda: tiltyard.write(tmp_path / "p", rows(2), stable_row_ids=True, partition_by="id"), "partitioned"),
        (lambda: table.changes(3).to_arrow(), "does not come before"),
        (lambda: table.changes(1, "nothing").to_arrow(), "no column `nothing`"),
        (lambda: table.cleanup(0) and table.changes(1).to_arrow(), "version 1 of"),
    ]:
        with pytest.raises(tiltyard.Error, match=words):
            call()
    tiltyard.drop(tmp_path / "t")
    tiltyard.write(tmp_path / "t", rows(5), stable_row_ids=True)
    with pytest.raises(tiltyard.ConflictError, match="dropped and created again"):
        table.changes(1).to_arrow()


def test_a_delete_by_address_is_not_redone_after_its_rows_have_moved(tmp_path):
    table = tiltyard.write(tmp_path, rows(0, 1), max_rows_per_file=1)
    assert row_ids(table) == {0: 0, 1: 1 << 32}
    tiltyard.open(tmp_path).compact()
    with pytest.raises(tiltyard.ConflictError, match="look them up again"):
        table.delete(f"_rowid = {1 << 32}")
    assert ids(tiltyard.open(tmp_path)) == [0, 1]


def test_a_compaction_keeps_a_full_text_index_of_row_ids(tmp_path):
    words = rows(0, 1, 2, text=["red", "green", "red"])
    lance.write_dataset(words, tmp_path, enable_stable_row_ids=True, max_rows_per_file=1).create_scalar_index(
        "text", "INVERTED"
    )
    table = tiltyard.open(tmp_path)
    table.update({"text": "'blue'"}, "id = 0")
    assert table.compact().fragments_removed == 2
    found = lance.dataset(tmp_path).scanner(["id"], full_text_query="red", fast_search=True).to_table()
    assert found["id"].to_pylist() == [2]


def test_a_catalogs_copy_dates_rows_by_its_own_versions(lake, tmp_path):
    original = lake.create_table("t", pa.table({"id": [0], "n": [0]}), stable_row_ids=True)
    original.update({"n": "1"})
    original.append({"id": [1], "n": [0]})
    lake.copy_to(tmp_path / "copy")
    original.append({"id": [2], "n": [0]})
    lake.copy_to(tmp_path / "copy")
    copy = tiltyard.connect(tmp_path / "copy").table("t")
    copy.update({"n": "2"}, where="id = 0")
    assert sorted(feed(copy.changes(1))) == [("insert", 2, 2), ("update", 0, 3)]
    assert row_ids(copy) == row_ids(original)


def test_the_feed_has_a_column_that_pylance_rewrote_without_raising_versions(tmp_path):
    tiltyard.write(tmp_path, pa.table({"id": [0], "n": [0]}), stable_row_ids=True)
    new = pa.table({"id": [0], "n": [9]})
    fragment, fields = lance.dataset(tmp_path).get_fragment(0).update_columns(new, "id")
    lance.LanceDataset.commit(
        tmp_path, lance.LanceOperation.Update(updated_fragments=[fragment], fields_modified=fields), 1
    )
    assert feed(tiltyard.open(tmp_path).changes(1)) == [("update", 0, 2)]


def test_a_delete_by_address_conflicts_with_a_compaction_and_a_new_column(tmp_path):
    rival = tiltyard.write(tmp_path, rows(0))
    rival.append(rows(1))
    stale = tiltyard.open(tmp_path)
    rival.compact()
    rival.add_columns({"twice": "id * 2"})
    with pytest.raises(tiltyard.ConflictError, match="_rowaddr"):
        stale.delete(f"_rowaddr = {1 << 32}")


def test_a_transaction_can_rest_on_a_row_by_its_id(lake):
    table = lake.create_table("t", rows(0, 1), stable_row_ids=True)
    table.delete("id = 1")
    with lake.transaction() as transaction:
        transaction.read("t", 1, "_rowid = 0")
        transaction.append("u", rows(0))
    with pytest.raises(tiltyard.ConflictError), lake.transaction() as transaction:
        transaction.read("t", 1, "_rowid = 1")
        transaction.append("u", rows(1))
