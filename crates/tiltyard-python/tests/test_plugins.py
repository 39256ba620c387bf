import contextlib
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlite_store import SqliteStore
from support import ids, rows

import tiltyard
from tiltyard.conformance import check_lock, check_store


class ThreadLock(tiltyard.CommitLock):
    def __init__(self):
        # It can be released only by the thread that holds it.
        self.held = threading.RLock()

    def lock(self, table, version):
        return self.held


def test_the_example_store_conforms(tmp_path):
    report = check_store(*(SqliteStore(tmp_path / "commits.db") for _ in range(2)))
    report.assert_passed()
    assert str(report).count("ok ") > 10


def test_the_kit_finds_a_store_that_lets_two_writers_win(tmp_path):
    class Careless(SqliteStore):
        def create_all(self, claims):
            super().create_all(claims)
            return True

    report = check_store(Careless(tmp_path / "commits.db"), time_limit=10)
    with pytest.raises(AssertionError, match="FAILED"):
        report.assert_passed()


def test_the_kit_tells_a_lock_from_none():
    class NoLock(tiltyard.CommitLock):
        def lock(self, table, version):
            return contextlib.nullcontext()

    check_lock(ThreadLock()).assert_passed()
    assert check_lock(NoLock(), time_limit=10).failures


@pytest.mark.parametrize("plugin", ["store", "lock"])
def test_a_plugin_makes_a_careless_bucket_safe(tmp_path, bucket, careless_endpoint, plugin):
    location, options = f"s3://{bucket.name}/lake", {"storage_options": bucket.options(careless_endpoint)}
    with pytest.raises(tiltyard.UnsupportedError, match="ignores"):
        tiltyard.write(f"{location}-plain", rows(0), **options)
    options[plugin] = SqliteStore(tmp_path / "commits.db") if plugin == "store" else ThreadLock()

    def write(id):
        with tiltyard.connect(location, **options).transaction() as tx:
            tx.append("a", rows(id))
            tx.lancedb().open_table("b").add(rows(id))

    lake = tiltyard.connect(location, **options)
    table = lake.lancedb().create_table("b", rows())
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(write, range(6)))
    assert ids(lake.table("a")) == ids(lake.table("b")) == list(range(6))
    # Rebuilt from text, it would go around the plugin.
    with pytest.raises(Exception, match="(?i)pickle|serializ|reopen|impl"):
        pickle.loads(pickle.dumps(table)).add(rows(9))


def test_a_lost_answer_is_settled_and_a_refusal_is_raised(root, tmp_path):
    class Flaky(SqliteStore):
        faults = [TimeoutError(), RuntimeError()]

        def create(self, claim):
            if claim.record.version == 3:
                raise tiltyard.DeniedError("read-only today")
            won = super().create(claim)
            if self.faults:
                raise self.faults.pop()
            return won

    table = tiltyard.write(root, rows(1), store=Flaky(tmp_path / "commits.db"))
    table.append(rows(2))
    with pytest.raises(tiltyard.DeniedError) as raised:
        table.append(rows(3))
    assert str(raised.value.__cause__) == "read-only today"
    assert (table.refresh(), ids(table)) == (2, [1, 2])
