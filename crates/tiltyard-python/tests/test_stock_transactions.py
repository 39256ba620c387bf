"""Stock LanceDB and pylance calls inside a transaction."""

import os
import random
import subprocess
import time
from collections import Counter
from datetime import timedelta

import lance
import lancedb
import pyarrow as pa
import pytest
from lancedb.index import BTree
from support import by_id, command, files, ids, rows

import tiltyard
from tiltyard import Outcome


@pytest.fixture
def lake(lake):
    for name in "ab":
        lake.lancedb().create_table(name, rows(1, 2, 3, x=[10, 20, 30]))
    return lake


def upsert(table, data, on="id"):
    table.merge_insert(on).when_matched_update_all().when_not_matched_insert_all().execute(data)


def test_several_calls_become_one_version_of_each_table(lake, root):
    with lake.transaction(key="k") as tx:
        a = tx.lancedb().open_table("a")
        a.add(rows(4, 5, x=[40, 50]))
        a.delete("id in (1, 4)")
        a.update(where="id = 5", values={"x": 51})
        lance.write_dataset(rows(4, x=[40]), namespace_client=tx.namespace(), table_id=["b"], mode="append")
        assert ids(a) == ids(tx.lancedb().open_table("a")) == [2, 3, 5]
        assert ids(lake.table("a")) == ids(lancedb.connect(root).open_table("a")) == [1, 2, 3]
    assert tx.outcomes == {"a": Outcome(2, False, 2, 1, 2), "b": Outcome(2, False, 1, 0, 0)}
    assert by_id(lake.lancedb().open_table("a").to_arrow()) == rows(2, 3, 5, x=[20, 30, 51]).to_pylist()
    assert lake.table("a").verify().problems == []

    before = files(root)
    with lake.transaction(key="k") as tx:
        for name in "ab":
            tx.lancedb().open_table(name).add(rows(9, x=[0]))
    assert tx.already_applied and files(root) == before


def test_an_exception_leaves_no_change_and_no_file(lake, root):
    before = set(root.rglob("*"))
    with pytest.raises(KeyError), lake.transaction() as tx:
        tx.lancedb().open_table("a").add(rows(4, x=[0]))
        tx.lancedb().open_table("b").delete("id = 1")
        tx.lancedb().create_table("c", rows(1))
        raise KeyError
    assert {
        path for path in root.rglob("*") if path not in before and path.name not in ("_tiltyard", "workspaces")
    } == set()
    assert lake.snapshot().versions == {"a": 1, "b": 1}


def test_tables_are_created_and_overwritten(lake):
    with lake.transaction() as tx:
        tx.lancedb().create_table("c", rows(1, 2)).delete("id = 1")
        tx.lancedb().create_table("a", pa.table({"word": ["new"]}), mode="overwrite")
        tx.append("c", rows(3))
        lance.write_dataset(rows(1), namespace_client=tx.namespace(), table_id=["e"])
        with pytest.raises(Exception, match="already exists"):
            tx.lancedb().create_table("b", rows(1))
    assert ids(lake.lancedb().open_table("c")) == [2, 3] and ids(lake.table("e")) == [1]
    assert lake.lancedb().open_table("a").to_arrow().to_pydict() == {"word": ["new"]}

    with pytest.raises(tiltyard.AlreadyExistsError), lake.transaction() as tx:
        tx.lancedb().create_table("d", rows(1))
        lake.create_table("d", rows(2))
    assert ids(lake.table("d")) == [2]


def test_work_is_rebased_over_writers_that_come_between_its_calls(lake):
    rival = lake.lancedb().open_table("a")
    with lake.transaction() as tx:
        a = tx.lancedb().open_table("a")
        a.add(rows(4, 5, x=[0, 0]))
        rival.add(rows(6, x=[0]))
        rival.add(rows(7, x=[0]))
        a.delete("id in (1, 4)")
        rival.delete("id = 2")
        a.update(where="id = 3", values={"x": 0})
        # This one is done again, and the other work is not.
        tx.update(lake.table("b"), {"x": "x + 1"})
        lake.table("b").update({"x": "x + 100"})
    assert ids(lake.lancedb().open_table("a")) == [3, 5, 6, 7]
    assert lake.table("b").to_arrow()["x"].to_pylist() == [111, 121, 131]


def test_a_real_conflict_raises_and_leaves_nothing(lake, root):
    with pytest.raises(tiltyard.ConflictError) as raised, lake.transaction() as tx:
        tx.lancedb().open_table("a").update(where="id = 1", values={"x": 0})
        tx.lancedb().open_table("b").add(rows(4, x=[0]))
        lake.table("a").delete("id = 1")
        before = {path for path in files(root) if "workspaces" not in path.parts}
    assert raised.value.retryable and files(root) == before


@pytest.mark.parametrize("on", ["id", ["id", "x"]])
def test_racing_upserts_do_not_double_a_key(lake, on):
    with pytest.raises(tiltyard.ConflictError, match="keys"), lake.transaction() as tx:
        a = tx.lancedb().open_table("a")
        upsert(a, rows(7, x=[70]), on)
        a.update(where="id = 7", values={"id": 7})
        with lake.transaction() as rival:
            upsert(rival.lancedb().open_table("a"), rows(7, x=[70]), on)
    assert ids(lake.table("a")) == [1, 2, 3, 7]

    with lake.transaction() as tx:
        upsert(tx.lancedb().open_table("a"), rows(8, x=[80]), on)
        lake.table("a").append(rows(9, x=[90]))
    assert ids(lake.table("a")) == [1, 2, 3, 7, 8, 9]


def test_with_a_primary_key_only_that_counts(lake):
    key = pa.field("id", pa.int64(), False, {"lance-schema:unenforced-primary-key": "true"})
    schema = pa.schema([key, pa.field("x", pa.int64())])
    table = lake.create_table("p", schema)
    with lake.transaction() as tx:
        upsert(tx.lancedb().open_table("p"), rows(1, x=[0]).cast(schema))
        table.append(rows(2, x=[0]))
    with pytest.raises(tiltyard.ConflictError), lake.transaction() as tx:
        upsert(tx.lancedb().open_table("p"), rows(3, x=[1]).cast(schema))
        table.append(rows(3, x=[2]))
    assert ids(table) == [1, 2, 3]


def test_own_changes_follow_stock_calls_and_never_precede_them(lake):
    with lake.transaction() as tx:
        tx.append("a", rows(4))
        tx.lancedb().open_table("a").add(rows(5, 6, x=[0, 0]))
        tx.delete("a", "id in (1, 5)")
    assert ids(lake.table("a")) == [2, 3, 4, 6]
    with pytest.raises(tiltyard.InvalidInputError, match="must come first"), lake.transaction() as tx:
        tx.delete("a", "true")
        tx.lancedb().open_table("a").add(rows(7, x=[0]))


def test_a_handle_at_another_version_is_a_conflict(lake):
    read = lake.table("a")
    lake.table("a").update({"x": "x + 100"})
    with pytest.raises(tiltyard.ConflictError), lake.transaction(redo=False) as tx:
        tx.lancedb().open_table("a").add(rows(4, x=[0]))
        tx.update(read, {"x": 11}, "id = 1")


REFUSED = {
    "CreateIndex": lambda table: table.create_index("id", config=BTree()),
    "Merge": lambda table: table.add_columns({"y": "x"}),
    "tag": lambda table: table.tags.create("first", 1),
}


@pytest.mark.parametrize("call", REFUSED)
def test_other_calls_fail_the_transaction_by_name(lake, root, call):
    before = files(root)
    with pytest.raises(tiltyard.UnsupportedError, match=f"table a: .* {call}"), lake.transaction() as tx:
        REFUSED[call](tx.lancedb().open_table("a"))
    assert files(root) == before


def test_a_cleanup_inside_the_block_cannot_harm_the_table(lake, root):
    before = files(root)
    with pytest.raises(tiltyard.ConflictError, match="cleanup"), lake.transaction() as tx:
        a = tx.lancedb().open_table("a")
        a.delete("true")
        a.add(rows(4, x=[0]))
        a.optimize(cleanup_older_than=timedelta(0), delete_unverified=True)
    assert files(root) == before


@pytest.mark.parametrize("commits", [False, True])
def test_a_handle_is_refused_after_its_block(lake, root, commits):
    tx = lake.transaction()
    a = tx.lancedb().open_table("a")
    a.add(rows(4, x=[0]))
    tx.commit() if commits else tx.abort()
    lake.table("a").append(rows(5))
    with pytest.raises(Exception, match="(?i)commit|has ended"):
        a.add(rows(6, x=[0]))
    with pytest.raises(tiltyard.InvalidInputError, match="has ended"):
        tx.lancedb()
    assert ids(lake.lancedb().open_table("a")) == [1, 2, 3, *[4] * commits, 5]
    assert not [path for path in files(root) if "workspaces" in path.parts]


def test_a_table_that_was_created_again_meanwhile_is_left_alone(lake):
    with pytest.raises(tiltyard.ConflictError), lake.transaction() as tx:
        tx.lancedb().open_table("b").add(rows(4, x=[0]))
        a = tx.lancedb().open_table("a")
        a.add(rows(4, x=[0]))
        lake.drop_table("a")
        lake.create_table("a", rows(9))
    assert (ids(lake.table("a")), ids(lake.table("b"))) == ([9], [1, 2, 3])


def test_cleanup_removes_what_a_killed_block_left_a_week_ago(lake, root):
    before = files(root)
    lake.transaction().lancedb().open_table("a").add(rows(4, x=[0]))
    assert lake.table("a").cleanup().files == 0
    for path in files(root) - before:
        os.utime(root / path, (0, time.time() - 8 * 24 * 3600))
    assert lake.table("a").cleanup().files > 0 and files(root) == before


def random_call(chance):
    some = chance.sample(range(30), 3)
    data = rows(*some, x=[chance.randrange(99) for _ in some], y=[chance.randrange(99) for _ in some])
    fresh = data.set_column(0, "id", pa.array(chance.sample(range(100, 10**9), 3)))
    where = f"id % {chance.randrange(2, 6)} = {chance.randrange(2)}"
    return chance.choice(
        [
            lambda table: table.add(fresh),
            lambda table: table.delete(where),
            lambda table: table.update(where=where, values_sql={"x": "x + 1"}),
            lambda table: upsert(table, data),
            lambda table: upsert(table, data.select(["id", "y"])),
            lambda table: table.merge_insert("id").when_not_matched_by_source_delete(where).execute(data),
        ]
    )


@pytest.mark.parametrize("seed", range(6))
def test_random_calls_give_what_lancedb_gives_without_a_transaction(lake, tmp_path, seed):
    chance, first = random.Random(seed), rows(*range(20), x=[0] * 20, y=[0] * 20)
    plain = lancedb.connect(tmp_path / "plain").create_table("t", first)
    ours = lake.lancedb().create_table("t", first)
    for round in range(4):
        # With an index, an upsert of some columns rewrites them in place.
        if round % 2 == seed % 2:
            ours.checkout_latest()
            for table, column in [(table, column) for table in (plain, ours) for column in ("id", "y")]:
                table.create_index(column, config=BTree())
        with lake.transaction() as tx:
            table = tx.lancedb().open_table("t")
            for call in [random_call(chance) for _ in range(4)]:
                call(plain)
                call(table)
        ours.checkout_latest()
        assert by_id(ours.to_arrow()) == by_id(lake.table("t").to_arrow()) == by_id(plain.to_arrow())
        assert ours.count_rows("y > 50") == lake.table("t").count("y > 50") == plain.count_rows("y > 50")
    assert lake.table("t").verify().problems == []
    ours.optimize(cleanup_older_than=timedelta(0))
    assert by_id(ours.to_arrow()) == by_id(plain.to_arrow())


WRITER = """
    import sys, pyarrow as pa, tiltyard
    lake, first = tiltyard.connect(sys.argv[1], sync=False), int(sys.argv[2])
    for id in range(first, first + 25):
        with lake.transaction() as tx:
            print("began", id, flush=True)
            tx.lancedb().open_table("documents").add(pa.table({"id": [id]}))
            tx.lancedb().open_table("chunks").add(pa.table({"id": [id, id]}))
            print("staged", id, flush=True)
        print("acknowledged", id, flush=True)
"""


def test_eight_processes_of_which_three_are_killed(lake, root, tmp_path):
    for name in ("documents", "chunks"):
        lake.create_table(name, rows())
    logs = [tmp_path / f"{number}.log" for number in range(8)]
    writers = []
    for number, log in enumerate(logs):
        with log.open("w") as output:
            writers.append(subprocess.Popen(command(WRITER, root, 100 * number), stdout=output))
    last_words = {0: "staged 3\n", 1: "began 108\n", 2: "staged 215\n"}

    def check_a_snapshot():
        tables = lake.snapshot(["documents", "chunks"])
        documents = ids(tables["documents"])
        assert ids(tables["chunks"]) == sorted(documents * 2) and len(set(documents)) == len(documents)
        return documents

    try:
        while any(writer.poll() is None for writer in writers):
            check_a_snapshot()
            for number, words in last_words.items():
                if words in logs[number].read_text():
                    writers[number].kill()
    finally:
        for writer in writers:
            writer.kill()
    assert [writer.wait() == 0 for writer in writers] == [False] * 3 + [True] * 5

    lines = Counter(tuple(line.split()) for log in logs for line in log.read_text().splitlines())
    assert set(lines.values()) == {1}
    acknowledged, staged = ({int(id) for word, id in lines if word == wanted} for wanted in ("acknowledged", "staged"))
    assert len(acknowledged) > 125 and acknowledged <= set(check_a_snapshot()) <= staged
    assert ids(lake.snapshot().lancedb().open_table("documents")) == check_a_snapshot()
