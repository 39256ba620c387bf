"""Merges and reloads, beside delta-rs and under races."""

import json
import random
import subprocess
import time

import deltalake
import lance
import pyarrow as pa
import pytest
from support import by_id, command, files, ids, rows

import tiltyard

SCHEMA = pa.schema({"id": pa.int64(), "day": pa.int64(), "seq": pa.int64(), "n": pa.int64(), "text": pa.string()})
LOG = SCHEMA.append(pa.field("op", pa.string()))


def random_rows(chance, keys, **fixed):
    def row(key):
        values = {"day": chance.randrange(4), "seq": chance.randrange(20), "n": chance.choice([None, *range(9)])}
        return {"id": key, "text": chance.choice([None, "a", "b" * 40]), "op": chance.choice("uuud")} | values | fixed

    return [row(key) for key in keys]


def random_rules(chance):
    choices = {
        "latest_by": ["seq"],
        "delete_when": ["source.op = 'd'", "source.n < target.n"],
        "update_when": ["false", "source.n <> target.n", "target.text IS NULL OR source.day > 1"],
        "insert_when": ["false", "source.n > 3"],
        "set": [{"n": "target.n + source.n", "text": "source.op"}],
        "delete_missing": ["day = 1", "n > 5"],
    }
    return {name: chance.choice(values) for name, values in choices.items() if chance.random() < 0.4}


def merge_in_delta(table, source, rules):
    """delta-rs takes one row for each key, and spells the rest as clauses."""
    latest = {row["id"]: row for row in sorted(source, key=lambda row: row["seq"])}
    merge = table.merge(pa.Table.from_pylist(list(latest.values()), LOG), "source.id = target.id", "source", "target")
    newer = "source.seq >= target.seq" if "latest_by" in rules else "true"
    delete, every = rules.get("delete_when", "false"), {name: f"source.{name}" for name in SCHEMA.names}
    values = rules.get("set", every) | ({"seq": "source.seq"} if "latest_by" in rules else {})
    merge = merge.when_matched_delete(f"{newer} AND ({delete})")
    merge = merge.when_matched_update(values, f"{newer} AND ({rules.get('update_when', 'true')})")
    is_marker = "false" if "target" in delete else delete
    merge = merge.when_not_matched_insert(every, f"NOT ({is_marker}) AND ({rules.get('insert_when', 'true')})")
    if "delete_missing" in rules:
        merge = merge.when_not_matched_by_source_delete(f"target.{rules['delete_missing']}")
    done = merge.execute()
    return tuple(done[f"num_target_rows_{verb}"] for verb in ("inserted", "updated", "deleted"))


@pytest.mark.parametrize("seed", range(4))
def test_random_merges_and_reloads_agree_with_delta_rs(tmp_path, seed):
    chance, path = random.Random(seed), tmp_path / "ours.lance"
    first = pa.Table.from_pylist(random_rows(chance, range(0, 60, 2)), SCHEMA)
    ours = tiltyard.write(path, first, sync=False)
    deltalake.write_deltalake(tmp_path / "theirs", first)
    theirs = deltalake.DeltaTable(tmp_path / "theirs")
    for step in range(30):
        # From an old version, it is worked out again on the latest.
        table, rules = ours.checkout(max(1, ours.version - chance.choice([0, 0, 1, 3]))), random_rules(chance)
        if step % 10 == 4:
            ours.create_index("id") if step == 4 else ours.compact()
        elif step % 5 == 2:
            day, keys = chance.randrange(4), range(100 * step, 100 * step + chance.randrange(6))
            reload = pa.Table.from_pylist(random_rows(chance, keys, day=day), SCHEMA)
            table.replace_where("day = $day", reload, params={"day": day})
            theirs.delete(f"day = {day}")
            deltalake.write_deltalake(theirs, reload, mode="append")
        else:
            pick = chance.choices if "latest_by" in rules else chance.sample
            source = random_rows(chance, pick(range(60), k=chance.randrange(1, 40)))
            table = ours if "update_when" in rules or "latest_by" in rules else table
            done = table.merge(pa.Table.from_pylist(source, LOG if "op" in str(rules) else SCHEMA), "id", **rules)
            assert (done.inserted, done.updated, done.deleted) == merge_in_delta(theirs, source, rules), (step, rules)
        ours.refresh()
        expected = by_id(pa.table(theirs.scan()).cast(SCHEMA))
        assert by_id(ours.to_arrow()) == expected, (step, rules)
    assert by_id(lance.dataset(path).to_table()) == expected
    lance.dataset(path).validate()


def test_a_late_event_loses_to_a_rival_that_came_first(tmp_path):
    table = tiltyard.write(tmp_path / "t", rows(1, 2, seq=[1, 1]))
    table.checkout(1).merge(rows(1, 3, seq=[9, 9]), "id", latest_by="seq")
    done = table.merge(rows(1, 2, 3, 4, seq=[5] * 4), "id", latest_by="seq")
    assert (done.inserted, done.updated) == (1, 1)
    assert [row["seq"] for row in by_id(table.to_arrow())] == [9, 5, 9, 5]


def test_markers_need_no_values_and_their_column_is_not_added(tmp_path):
    schema = pa.schema([pa.field("id", pa.int64()), pa.field("name", pa.string(), nullable=False)])
    table = tiltyard.write(tmp_path / "t", pa.table([[1, 2], ["a", "b"]], schema))
    log = rows(1, 3, 4, name=[None, "c", None], op=["d", "u", "d"], age=[None, 7, None])
    with pytest.raises(tiltyard.InvalidInputError, match="no column `age`"):
        table.merge(log, "id", delete_when="op = 'd'")
    table.merge(log, "ID", delete_when="op = $op", params={"op": "d"}, evolve=True)
    assert by_id(table.to_arrow()) == [{"id": 2, "name": "b", "age": None}, {"id": 3, "name": "c", "age": 7}]
    entry = table.history(1)[0]
    assert (entry.version, entry.inserted, entry.updated, entry.deleted, entry.on) == (2, 1, 0, 1, ["id"])


def test_a_conditional_merge_is_redone_after_a_cast_and_takes_an_empty_batch(tmp_path):
    place = pa.struct([pa.field("zip", pa.int64(), nullable=False)])
    table = tiltyard.write(tmp_path / "t", rows(1, seq=pa.array([1], pa.int32()), at=pa.array([{"zip": 1}], place)))
    table.checkout(1).cast_columns({"seq": pa.int64()})
    log = [{"id": 1, "seq": 2, "at": {"zip": 2}, "op": "u"}]
    for batch in [log, []]:
        table.merge(batch, "id", latest_by="seq", delete_when="op = 'd' OR at IS NULL", set={"at": "source.at"})
        assert table.to_arrow().to_pylist() == [{"id": 1, "seq": 2, "at": {"zip": 2}}]


def test_long_keys_and_a_file_of_keys(tmp_path):
    keys = [f"{'x' * 50}{number}" for number in range(5)]
    table = tiltyard.write(tmp_path / "t", rows(*range(5), key=keys))
    assert table.delete_keys({"key": [keys[1], keys[1], "other", keys[4]], "why": ["a"] * 4}, "key").deleted == 2
    assert ids(table) == [0, 2, 3]


@pytest.mark.parametrize(
    ("given", "rules", "message"),
    [
        (rows(1, 1, seq=[1, 2]), {}, "rows 1 and 2.*latest-by"),
        (rows(1, seq=[None]), {"latest_by": "seq"}, "latest-by column `seq` is null"),
        (rows(1), {"latest_by": "seq"}, "lack the latest-by column"),
        (rows(1, at=[1]), {"latest_by": "at"}, "no column `at`"),
        (rows(1, seq=[1]), {"set": {"seq": "seq + 1"}}, "source, target"),
        (rows(1, seq=[1]), {"set": {"ID": "2"}}, "part of its key"),
        (rows(1, seq=[1]), {"delete_missing": "nothing = 1"}, "unknown column"),
    ],
)
def test_a_bad_merge_says_why_and_leaves_nothing(tmp_path, given, rules, message):
    table = tiltyard.write(tmp_path / "t", rows(1, seq=[0]))
    before = files(tmp_path)
    with pytest.raises(tiltyard.InvalidInputError, match=message):
        table.merge(given, "id", **rules)
    assert files(tmp_path) == before


def test_a_dry_run_counts_and_leaves_nothing(tmp_path):
    table = tiltyard.write(tmp_path / "t", rows(1, 2, 3), key="first")
    before = files(tmp_path)
    assert table.delete("id > 1", dry_run=True).deleted == 2
    assert table.update({"id": 0}, dry_run=True).updated == 3
    assert table.merge(rows(3, 4), "id", delete_missing="id = 1", dry_run=True) == tiltyard.Outcome(1, False, 1, 1, 1)
    assert table.delete("true", key="first", dry_run=True).already_applied
    assert files(tmp_path) == before


def test_a_reload_takes_only_its_own_rows_and_racing_ones_leave_one_copy(lake):
    table = lake.create_table("sales", rows(1, day=[1]))
    for stray in [3, None]:
        with pytest.raises(tiltyard.InvalidInputError, match=r"row 2 \(day (= .3.|is null)\) does not match"):
            table.replace_where("day = 2", rows(2, 3, day=[2, stray]))
    rival = lake.table("sales")
    table.replace_where("day = 2", rows(2, day=[2]))
    with lake.transaction() as tx:
        tx.replace_where(rival, "day = 2", rows(4, 5, day=[2, 2]))
        tx.replace_where("new", "day = 2", rows(6, day=[2]), evolve=True)
    assert (ids(lake.table("sales")), ids(lake.table("new"))) == ([1, 4, 5], [6])
    assert table.history(1)[0].filter == "day = 2"


def test_racing_replacements_of_a_documents_chunks_do_not_mix(tmp_path):
    table = tiltyard.write(tmp_path / "t", rows(1, document=[6]))
    table.checkout(1).merge(rows(2, 3, document=[7, 7]), "id", delete_missing="document = 7")
    assert table.merge(rows(4, document=[7]), "id", delete_missing="document = 7").deleted == 2
    assert ids(table) == [1, 4]


APPLY_LOGS = """
    import json, sys, tiltyard
    lake, worker = tiltyard.connect(sys.argv[1], sync=False), sys.argv[2]
    for number, events in enumerate(json.load(open(sys.argv[3]))[worker]):
        while True:
            table = lake.table("users")
            names = table.schema.names
            spelled = [{names[2] if name == "value" else name: it for name, it in event.items()} for event in events]
            try:
                table.merge(spelled, "id", latest_by="seq", delete_when="gone", key=f"{worker} {number}")
                break
            except tiltyard.InvalidInputError:
                # Only a rename under its feet is a reason to read the log anew.
                if lake.table("users").schema.names[2] == names[2]:
                    raise
"""


def test_processes_that_are_killed_and_replayed_apply_each_change_log_once(lake, root, tmp_path):
    chance, numbers = random.Random(7), random.Random(8).sample(range(10**6), 4 * 12 * 20)

    def event():
        return {
            "id": chance.randrange(30),
            "seq": numbers.pop(),
            "value": chance.random(),
            "gone": chance.random() < 0.2,
        }

    logs = {str(worker): [[event() for _ in range(20)] for _ in range(12)] for worker in range(4)}
    (tmp_path / "logs").write_text(json.dumps(logs))
    table = lake.create_table("users", pa.schema({"id": pa.int64(), "seq": pa.int64(), "value": pa.float64()}))

    def start(worker):
        return subprocess.Popen(command(APPLY_LOGS, root, worker, tmp_path / "logs"))

    running = {worker: start(worker) for worker in logs}
    changes = {
        8: lambda: table.merge([{"id": -1, "seq": 0, "note": "new"}], "id", evolve=True),
        20: lambda: table.rename_columns({"value": "score"}),
    }
    for version in range(4, 40, 4):
        while table.refresh() < version:
            assert not any(process.poll() for process in running.values())
            time.sleep(0.01)
        changes.get(version, lambda: None)()
        victim = chance.choice(list(logs))
        running[victim].kill()
        running[victim].wait()
        running[victim] = start(victim)
    assert [process.wait() for process in running.values()] == [0] * 4

    table.refresh()
    order, model = [key.split() for entry in reversed(table.history()) for key in entry.keys], {}
    assert sorted(order) == sorted([worker, str(number)] for worker in logs for number in range(12))
    for worker, number in order:
        for event in {it["id"]: it for it in sorted(logs[worker][int(number)], key=lambda it: it["seq"])}.values():
            if event["seq"] >= model.get(event["id"], event)["seq"]:
                model[event["id"]] = {"id": event["id"], "seq": event["seq"], "score": event["value"], "note": None}
                if event["gone"]:
                    del model[event["id"]]
    assert by_id(table.to_arrow()) == [
        {"id": -1, "seq": 0, "score": None, "note": "new"},
        *map(model.get, sorted(model)),
    ]
