from concurrent.futures import ThreadPoolExecutor

import pytest
from support import files, ids, rows

import tiltyard


def test_names(lake):
    lake.create_namespace("sales")
    lake.create_table("sales.orders", rows(1))
    lake.write("plain", rows(2))
    assert (lake.list_namespaces(), lake.list_tables(), lake.list_tables("sales")) == (
        ["sales"],
        ["plain"],
        ["sales.orders"],
    )
    assert lake.snapshot().versions == {"plain": 1, "sales.orders": 1}

    lake.rename_table("sales.orders", "sales.old")
    location = lake.table("sales.old").location
    lake.deregister_table("sales.old")
    lake.drop_namespace("sales")
    lake.register_table("back", location)
    lake.drop_table("plain")
    assert (lake.list_tables(), ids(lake.table("back"))) == (["back"], [1])
    with pytest.raises(tiltyard.NotFoundError, match="plain"):
        lake.table("plain")


def test_a_transaction_with_a_key_applies_once(lake):
    lake.create_table("stock", {"item": ["tea"], "units": [5]})
    for is_repeat in (False, True):
        with lake.transaction(key="order 17", message="a sale") as tx:
            tx.append("orders", rows(17))
            tx.update("stock", {"units": "units - $n"}, where="item = $item", params={"n": 1, "item": "tea"})
        assert (tx.already_applied, tx.outcomes["stock"].version) == (is_repeat, 2)
    assert lake.table("stock").to_arrow()["units"].to_pylist() == [4]
    assert (ids(lake.table("orders")), lake.table("orders").history()[0].message) == ([17], "a sale")


def test_an_exception_or_a_bad_change_leaves_nothing(lake, root):
    lake.create_table("a", rows(1))
    before = files(root)
    with pytest.raises(KeyError), lake.transaction() as tx:
        tx.append("a", rows(2))
        raise KeyError
    with pytest.raises(tiltyard.InvalidInputError, match="has ended"):
        tx.append("a", rows(2))
    with pytest.raises(tiltyard.InvalidInputError, match="nope"), lake.transaction() as tx:
        tx.append("b", rows(2))
        tx.delete("a", "nope = 1")
    with lake.transaction() as tx:
        pass
    assert (files(root), lake.list_tables(), tx.outcomes) == (before, ["a"], {})


def test_every_kind_of_change(lake):
    tables = {name: lake.create_table(name, rows(1, 2, x=[0, 0])) for name in "abcde"}
    tables["e"].delete("true")
    with lake.transaction() as tx:
        tx.upsert(tables["a"], rows(2, 3), on=["id"])
        tx.delete("a", "id = $id", params={"id": 1})
        tx.overwrite("b", rows(9))
        tx.add_columns("c", {"y": "id + 1"})
        tx.drop_columns("c", ["x"])
        tx.rename_columns("c", {"y": "z"})
        tx.set_config("d", {"k": "v"})
        tx.set_metadata("d", {"m": "w"})
        tx.restore("e", 1)
    now = lake.snapshot()
    assert (ids(tables["a"]), ids(now["b"]), now["c"].schema.names, ids(now["e"])) == ([2, 3], [9], ["id", "z"], [1, 2])
    assert (now["d"].config, now["d"].metadata["m"]) == ({"k": "v"}, "w")


def test_work_that_rests_on_what_was_read_can_refuse_a_redo(lake):
    read = lake.create_table("t", rows(1, n=[0]))
    lake.table("t").update({"n": 5})
    with pytest.raises(tiltyard.ConflictError) as raised, lake.transaction(redo=False) as tx:
        tx.update(read, {"n": 1})
    assert raised.value.retryable
    with pytest.raises(tiltyard.ConflictError), lake.transaction() as tx:
        tx.append("t", rows(2))
        tx.expect_version("t", 1)


def test_snapshots_beside_transfers_always_balance(lake):
    for name in "ab":
        lake.create_table(name, {"cents": [100]})

    def transfer(_):
        with lake.transaction() as tx:
            tx.update("a", {"cents": "cents - 1"})
            tx.update("b", {"cents": "cents + 1"})
        return sum(table.to_arrow()["cents"][0].as_py() for table in lake.snapshot().values())

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(transfer, range(20))) == {200}
    assert lake.table("b").to_arrow()["cents"].to_pylist() == [120]


def test_a_write_does_not_move_a_snapshot(lake):
    lake.create_table("t", rows(1))
    tables = lake.snapshot("t")
    tables["t"].append(rows(2))
    assert (ids(tables["t"]), ids(lake.table("t"))) == ([1], [1, 2])
