"""A catalog's log, tags, restores and copies."""

import pickle
import random
import shutil

import lance
import lancedb
import pyarrow as pa
import pytest
from lancedb.index import FTS, IvfFlat
from support import ids, rows

import tiltyard


def load(lake, id, **terms):
    with lake.transaction(**terms) as tx:
        tx.append("a", rows(id))
        tx.lancedb().open_table("b").add(rows(id))


def test_the_past_by_tag_and_by_time(root):
    lake = tiltyard.connect(root, sync=False, author="ana")
    assert not lake.exists()
    lake.lancedb().create_table("b", rows())
    load(lake, 1, message="first")
    [first] = lake.log(1)
    assert (lake.exists(), first.author, first.message, first.tables) == (True, "ana", "first", {"a": 1, "b": 2})
    assert lake.create_tag("good").tables == lake.tags()["good"].tables == first.tables
    load(lake, 2)

    for past in ({"tag": "good"}, {"at": first.time}):
        then = pickle.loads(pickle.dumps(lake.snapshot(**past)))
        assert then.versions == first.tables and ids(then.lancedb().open_table("b")) == [1]
    assert ids(lake.table("a", first.time)) == [1]
    assert {name: it.version for name, it in lake.restore(tag="good").items()} == {"a": 3, "b": 4}
    assert ids(lancedb.connect(root).open_table("b")) == [1]
    lake.delete_tag("good")
    with pytest.raises(tiltyard.NotFoundError):
        lake.snapshot(tag="good")
    for wrong in ({}, {"tag": "good", "at": first.time}, {"names": [], "at": first.time}):
        with pytest.raises(tiltyard.InvalidInputError):
            lake.restore(**wrong)


def test_what_stock_lancedb_writes_around_the_catalog_is_placed_by_its_own_time(lake, root):
    lake.create_table("a", rows(1))
    lancedb.connect(root).create_table("plain", rows(1))
    lake.create_namespace("before")
    for name in ("a", "plain"):
        lancedb.connect(root).open_table(name).add(rows(2))
    lake.create_namespace("after")
    states = [lake.snapshot(at=entry.time).versions for entry in lake.log()]
    assert states == [{"a": 2, "plain": 2}, {"a": 1, "plain": 1}, {"a": 1}]


def test_lancedb_searches_a_copy_through_its_indices(lake, root, tmp_path):
    chance = random.Random(0)

    def documents(numbers):
        vectors = pa.array([[chance.random() for _ in range(4)] for _ in numbers], pa.list_(pa.float32(), 4))
        return rows(*numbers, vector=vectors, text=[f"word{number}" for number in numbers])

    def searches(table):
        queries = (table.search([0.5] * 4), table.search("word7"), table.search("word301"))
        return [query.limit(5).to_arrow()["id"].to_pylist() for query in queries]

    original = lake.lancedb().create_table("t", documents(range(300)))
    original.create_index("vector", config=IvfFlat(num_partitions=2))
    original.create_index("text", config=FTS())
    lake.copy_to(tmp_path / "copy")
    original.add(documents(range(300, 310)))
    original.delete("id % 2 = 0")
    assert lake.copy_to(tmp_path / "copy").files == 3
    expected = searches(original)
    shutil.rmtree(root)

    copy = tiltyard.connect(tmp_path / "copy").lancedb().open_table("t")
    assert len(copy.list_indices()) == 2 and searches(copy) == expected
    copy.optimize()
    assert searches(copy) == expected


def test_a_restore_by_pylance_opens_after_later_commits(tmp_path):
    table = tiltyard.write(tmp_path, rows(1))
    table.append(rows(2))
    lance.dataset(tmp_path, 1).restore()
    tiltyard.open(tmp_path).append(rows(3))
    assert ids(tiltyard.open(tmp_path, 3)) == [1]
