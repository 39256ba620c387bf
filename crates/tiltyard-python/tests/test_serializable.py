"""`run`, and the reads of a snapshot."""

import pickle
import random

import lance
import pytest
from support import by_id, files, ids, rows

import tiltyard


@pytest.fixture
def lake(lake):
    lake.create_table("accounts", rows(1, 2, balance=[100, 100]))
    lake.create_table("payments", rows())
    return lake


def once(action):
    """A function that does `action` the first time, and counts its calls."""

    def call():
        call.count += 1
        return action() if call.count == 1 else None

    call.count = 0
    return call


def withdraw(table, id):
    table.update({"balance": "balance - 60"}, f"id = {id}")


@pytest.mark.parametrize(("rivals_account", "runs"), [(1, 2), (2, 1)])
def test_the_overdraft_is_impossible(lake, rivals_account, runs):
    rival = once(lambda: withdraw(lake.table("accounts"), rivals_account))

    def pay(tx):
        [account] = tx.table("accounts").scan(where="id = $id", params={"id": 1}).to_arrow().to_pylist()
        rival()
        if account["balance"] < 60:
            return "too poor"
        withdraw(tx.table("accounts"), 1)
        assert tx.append("payments", rows(1)).inserted == tx.table("payments").count() == 1
        return "paid"

    assert (lake.run(pay), rival.count) == ("too poor" if runs == 2 else "paid", runs)
    assert by_id(lake.table("accounts").to_arrow())[0]["balance"] == 40


def test_a_snapshot_checks_what_was_read_through_it(lake):
    for read in (lambda it: it["accounts"].to_arrow(), lambda it: it.lancedb().open_table("accounts").count_rows()):
        tables = lake.snapshot()
        read(tables)
        withdraw(lake.table("accounts"), 1)
        with pytest.raises(tiltyard.ConflictError), lake.transaction() as tx:
            tx.append(tables["payments"], rows(1))
    assert ids(lake.table("payments")) == []


def test_one_table_by_path(tmp_path):
    table = tiltyard.write(tmp_path / "t", rows(1))
    rival = once(lambda: lance.write_dataset(rows(2), tmp_path / "t", mode="append"))

    def add_the_next(table):
        highest = max(ids(table))
        rival()
        table.append(rows(highest + 1))

    table.run(add_the_next)
    assert ids(table) == [1, 2, 3]


@pytest.mark.parametrize("program", ["lancedb", "pylance"])
def test_what_a_stock_handle_opens_counts_as_read_whole(lake, root, program):
    rival = once(lambda: withdraw(lake.table("accounts"), 2))

    def note_the_rich(tx):
        if program == "lancedb":
            rich = tx.lancedb().open_table("accounts").count_rows("balance > 50")
        else:
            rich = lance.dataset(namespace_client=tx.namespace(), table_id=["accounts"]).count_rows("balance > 50")
        tx.lancedb().open_table("payments").add(rows(rich))
        rival()

    lake.run(note_the_rich)
    assert (ids(lake.table("payments")), rival.count) == ([1], 2)
    assert not [path for path in files(root) if "workspaces" in path.parts]
    assert len(list((root / "payments.lance/data").iterdir())) == 1


@pytest.mark.parametrize("error", [KeyError, KeyboardInterrupt])
def test_an_exception_leaves_no_change_and_no_file(lake, root, error):
    def fail(tx):
        withdraw(tx.table("accounts"), 1)
        tx.lancedb().open_table("payments").add(rows(1))
        raise error

    before = files(root)
    with pytest.raises(error):
        lake.run(fail)
    assert files(root) == before


def test_a_key_and_a_coroutine(lake):
    assert [lake.run(lambda tx: tx.append("payments", rows(1)).inserted, key="k") for _ in range(2)] == [1, None]

    async def later(tx): ...

    with pytest.raises(TypeError, match="coroutine"):
        lake.run(lambda tx: type("Awaitable", (), {"__await__": later})())


def test_a_function_that_never_gets_through_ends_at_the_deadline(lake, root):
    def doomed(tx):
        tx.append("payments", rows(tx.table("accounts").count()))
        lake.table("accounts").append(rows(3, balance=[0]))

    with pytest.raises((tiltyard.ContendedError, tiltyard.ConflictError)):
        tiltyard.connect(root, max_attempts=2).run(doomed)
    assert ids(lake.table("payments")) == []


@pytest.mark.parametrize("seed", range(3))
def test_it_is_run_again_exactly_if_pylance_would_read_something_else(lake, root, seed):
    chance, path = random.Random(seed), root / "t.lance"

    def some_rows():
        return rows(*chance.sample(range(30), 6), x=chance.choices([0, 1, None], k=5) + [2], y=[0] * 6)

    def some_filter():
        return chance.choice([f"id % 7 = {chance.randrange(7)}", f"id = {chance.randrange(30)}", "x IS NULL", "x > 1"])

    lake.create_table("t", some_rows())
    writes = [
        lambda table: table.insert(some_rows()),
        lambda table: table.delete(some_filter()),
        lambda table: table.update({chance.choice("xy"): str(chance.randrange(3))}, some_filter()),
        lambda table: table.optimize.compact_files(),
        lambda table: table.checkout_version(chance.randint(1, table.version)).restore(),
    ]

    def check_one():
        where, columns = some_filter(), chance.choice([["id"], ["x"], ["id", "x", "y"]])
        rival = once(lambda: [write(lance.dataset(path)) for write in chance.choices(writes, k=2)])

        def by_pylance():
            return sorted(map(str, lance.dataset(path).to_table(columns, filter=where).to_pylist()))

        def function(tx):
            tx.table("t").scan(columns, where=where).to_arrow()
            tx.append("payments", rows(0))
            rival()

        before = by_pylance()
        lake.run(function)
        assert rival.count == 1 + (by_pylance() != before), (where, columns)
        return rival.count

    assert {check_one() for _ in range(25)} == {1, 2}


def test_a_pickled_table_of_a_snapshot_still_checks_its_reads(tmp_path):
    lake = tiltyard.connect(tmp_path / "own")
    lake.create_table("account", [{"balance": 100}])
    account = pickle.loads(pickle.dumps(lake.snapshot()["account"]))
    assert account.count(where="balance >= 100") == 1
    lake.table("account").update({"balance": 0})
    with pytest.raises(tiltyard.ConflictError):
        account.update({"balance": "balance - 100"})
