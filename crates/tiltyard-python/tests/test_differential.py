"""Random operations on one table, each by Tiltyard or by pylance, against a model."""

import copy
import json
import os
import random
from datetime import timedelta

import lance
import pyarrow as pa
import pytest
from lance import blob_array, blob_field

import tiltyard

SCHEMA = pa.schema(
    [("id", pa.int64()), ("n", pa.int64()), ("j", pa.json_()), ("v", pa.list_(pa.float32(), 2)), blob_field("b")]
)
SYSTEM = ["_rowid", "_row_created_at_version", "_row_last_updated_at_version"]
BLOB_SIZES = [None, 0, 5, 5, 70_000, 70_000]


class Trial:
    def __init__(self, folder, seed):
        self.random, self.folder, self.next_key = random.Random(seed), folder, 0
        self.root, self.branch = folder / "table", None
        self.rows, self.past, self.given, self.extra = {}, {}, set(), []
        new = self.new_rows(self.fresh_keys(8))
        if self.random.random() < 0.5:
            tiltyard.write(self.root, self.arrow(new), stable_row_ids=True, max_rows_per_file=3, sync=False)
        else:
            lance.write_dataset(self.arrow(new), self.root, enable_stable_row_ids=True, max_rows_per_file=3)
        self.put(new, 1)
        self.check()

    def ours(self):
        return tiltyard.open(self.root, sync=False).branch(self.branch or "main")

    def theirs(self):
        table = lance.dataset(self.root)
        return table.checkout_version((self.branch, None)) if self.branch else table

    def fresh_keys(self, count):
        self.next_key += count
        return list(range(self.next_key - count, self.next_key))

    def new_rows(self, keys):
        def row(key):
            size, n = self.random.choice(BLOB_SIZES), self.random.randrange(5)
            size = 4_300_000 if self.random.random() < 0.01 else size
            blob = None if size is None else self.random.randbytes(size)
            return {"id": key, "n": n, "j": json.dumps({"k": n}, separators=",:"), "v": [key, n], "b": blob}

        return [row(key) for key in keys]

    def arrow(self, rows, names=SCHEMA.names):
        def column(name):
            values = [row[name] for row in rows]
            return blob_array(values) if name == "b" else pa.array(values, SCHEMA.field(name).type)

        schema = pa.schema([SCHEMA.field(name) for name in names])
        table = pa.table([column(name) for name in names], schema=schema)
        for name in self.extra if names == SCHEMA.names else []:
            table = table.append_column(name, pa.nulls(len(rows), pa.int64()))
        return table

    def put(self, rows, version):
        for row in rows:
            old = self.rows.get(row["id"], {"_rowid": None, "_row_created_at_version": version})
            self.rows[row["id"]] = {**old, **row, "_row_last_updated_at_version": version}

    def some_keys(self):
        return self.random.sample(sorted(self.rows), min(len(self.rows), self.random.randint(1, 4)))

    # Each operation gets a handle, and the number that its version is to have.

    def append(self, table, is_ours, version):
        new = self.new_rows(self.fresh_keys(self.random.randint(1, 5)))
        table.append(self.arrow(new)) if is_ours else table.insert(self.arrow(new))
        self.put(new, version)

    def delete(self, table, is_ours, version):
        keys = self.some_keys()[: len(self.rows) - 2]
        column = self.random.choice(["id", "_rowid"])
        table.delete(f"{column} IN ({', '.join(str(self.rows[key][column]) for key in keys) or 10**9})")
        self.rows = {key: row for key, row in self.rows.items() if key not in keys}

    def update(self, table, is_ours, version):
        keys = self.some_keys()
        table.update({"n": "n + 1"}, f"id IN ({', '.join(map(str, keys))})")
        self.put([{"id": key, "n": self.rows[key]["n"] + 1} for key in keys], version)

    def upsert(self, table, is_ours, version):
        keys = self.some_keys() + self.fresh_keys(self.random.randint(0, 3))
        self.random.shuffle(keys)
        new = self.new_rows(keys)
        if is_ours:
            table.upsert(self.arrow(new), "id", **self.random.choice([{}, {"update_when": "source.n >= 0"}]))
        else:
            table.merge_insert("id").when_matched_update_all().when_not_matched_insert_all().execute(self.arrow(new))
        self.put(new, version)

    def upsert_one_column(self, table, is_ours, version):
        new = [{"id": key, "n": self.random.randrange(5)} for key in self.some_keys()]
        rows = self.arrow(new, ["id", "n"])
        table.upsert(rows, "id") if is_ours else table.merge_insert("id").when_matched_update_all().execute(rows)
        self.put(new, version)

    def add_column(self, table, is_ours, version):
        self.extra = [*self.extra, f"x{version}"]
        table.add_columns({self.extra[-1]: "id + 1"})
        self.put([{"id": key} for key in self.rows], version)

    def compact(self, table, is_ours, version):
        size = self.random.choice([6, 100])
        table.compact(target_rows=size) if is_ours else table.optimize.compact_files(target_rows_per_fragment=size)

    def index(self, table, is_ours, version):
        kind = self.random.choice(["btree", "bitmap", "ivf-flat"])
        column = {"btree": "id", "bitmap": "n", "ivf-flat": "v"}[kind]
        if is_ours and self.random.random() < 0.4:
            table.update_indices()
        elif is_ours:
            table.create_index(column, kind=kind, **{"partitions": 1} if column == "v" else {})
        elif column == "v":
            table.create_index("v", "IVF_FLAT", num_partitions=1, replace=True)
        else:
            table.create_scalar_index(column, kind.upper())

    def restore(self, table, is_ours, version):
        earlier = self.random.choice(sorted(self.past))
        table.restore(earlier) if is_ours else table.checkout_version((self.branch, earlier)).restore()
        self.rows, self.extra = copy.deepcopy(self.past[earlier])

    def clean_up(self, table, is_ours, version):
        if is_ours:
            table.cleanup(0, keep_last=3)
        else:
            table.cleanup_old_versions(timedelta(0), retain_versions=3, error_if_tagged_old_versions=False)
        self.past = {number: state for number, state in self.past.items() if number >= version - 3}

    def fork(self, table, is_ours, version):
        """Goes on in a branch or a clone, and cleans up all that its source can do without."""
        source, name = self.ours(), f"fork/{len(self.given)}-{version}-{self.random.randrange(10**6)}"
        if self.random.random() < 0.5:
            table.create_branch(name)
            self.branch = name
        else:
            self.root = self.folder / name
            if is_ours:
                table.clone(self.root)
            else:
                source.create_tag(name.replace("/", "-"))
                table.shallow_clone(self.root, (self.branch, version - 1))
            self.branch = None
        source.overwrite(self.arrow([]))
        source.cleanup(0)
        self.past = {}

    def step(self):
        operations = [self.append, self.delete, self.update, self.upsert, self.compact, self.index] * 3
        operations += [self.upsert_one_column, self.add_column, self.restore, self.clean_up, self.fork] * 2
        operation, is_ours = self.random.choice(operations), self.random.random() < 0.5
        table = self.ours() if is_ours else self.theirs()
        print(operation.__name__, "by Tiltyard" if is_ours else "by pylance", "on version", table.version)
        operation(table, is_ours, table.version + 1)
        self.check()

    def check(self):
        ours, theirs = self.ours(), self.theirs()
        theirs.validate()
        names = ["id", "n", "j", "v", *SYSTEM]
        blobs = [blob and blob.read() for blob in ours.scan().blobs("b")]
        found = [{**row, "b": blob} for row, blob in zip(ours.scan(names).to_arrow().to_pylist(), blobs, strict=True)]
        for row in found:
            if self.rows[row["id"]]["_rowid"] is None:
                assert row["_rowid"] not in self.given
                self.rows[row["id"]]["_rowid"] = row["_rowid"]
                self.given.add(row["_rowid"])
        assert len(found) == len(self.rows) and {row["id"]: row for row in found} == self.rows
        assert theirs.scanner([*names, "b"], blob_handling="all_binary").to_table().to_pylist() == found
        self.check_searches(ours, theirs)
        self.past[ours.version] = copy.deepcopy((self.rows, self.extra))
        self.check_changes(ours, theirs, self.random.choice(sorted(self.past)))

    def check_searches(self, ours, theirs):
        row = self.rows[self.some_keys()[0]]
        for sql, holds in [
            (f"id <= {row['id']}", lambda other: other["id"] <= row["id"]),
            (f"n = {row['n']}", lambda other: other["n"] == row["n"]),
            (f"_rowid > {row['_rowid']}", lambda other: other["_rowid"] > row["_rowid"]),
            ("json_get_int(j, 'k') < 2", lambda other: json.loads(other["j"])["k"] < 2),
        ]:
            expected = sorted(key for key, other in self.rows.items() if holds(other))
            for found in ours.scan("id", where=sql).to_arrow(), theirs.to_table(["id"], sql):
                assert sorted(found["id"].to_pylist()) == expected, sql
        near = ours.scan("id", limit=len(self.rows) + 5).nearest("v", row["v"], approximate=True)
        for found in (
            near,
            theirs.to_table(["id", "_distance"], nearest={"column": "v", "q": row["v"], "k": len(self.rows) + 5}),
        ):
            assert found["id"][0].as_py() == row["id"] and sorted(found["id"].to_pylist()) == sorted(self.rows)

    def check_changes(self, ours, theirs, since):
        before, after = ({row["_rowid"]: row for row in rows.values()} for rows in (self.past[since][0], self.rows))
        expected = {}
        for rowid in before.keys() | after.keys():
            old, new = before.get(rowid), after.get(rowid)
            if old != new:
                change = "delete" if new is None else "update" if old else "insert"
                expected[rowid] = (change, (new or old)["id"], (new or old)["n"])
        feed = ours.changes(since).to_arrow().to_pylist()
        assert len(feed) == len(expected)
        assert {row["_rowid"]: (row["_change"], row["id"], row["n"]) for row in feed} == expected
        for row in feed:
            then = {other["_rowid"]: other for other in self.past.get(row["_version"], (self.rows,))[0].values()}
            assert since < row["_version"] <= ours.version and then.get(row["_rowid"]) == after.get(row["_rowid"])
        if since < ours.version and self.branch is None:
            delta = theirs.delta(begin_version=since, end_version=ours.version)
            inserted = delta.get_inserted_rows().read_all()["_rowid"].to_pylist()
            assert set(inserted) == {key for key, row in after.items() if row["_row_created_at_version"] > since}
            assert all(expected[rowid][0] == "insert" for rowid in inserted)


@pytest.mark.parametrize("seed", range(int(os.environ.get("TILTYARD_TEST_SEEDS", "10"))))
def test_both_programs_agree_with_a_model_on_rows_ids_and_changes(tmp_path, seed):
    trial = Trial(tmp_path, seed)
    for _ in range(30):
        trial.step()
    assert trial.ours().verify().problems == []


def test_json_functions_agree_with_pylance(tmp_path):
    values = [
        "12",
        "2.7",
        "yes",
        "abc",
        "",
        0,
        -2.5,
        1e30,
        7,
        True,
        None,
        [1, "x", True, 2.0, None],
        {"g": 1},
        [[3], 1],
    ]
    documents = [json.dumps({"a": value}) for value in values] + ["[1, 2]", '"text"', "3", None]
    theirs = lance.write_dataset(pa.table({"j": pa.array(documents, pa.json_())}), tmp_path)
    calls = [f"json_get_{kind}(j, '{key}')" for kind in ["string", "int", "float", "bool"] for key in ["a", "0", "$.a"]]
    for name in ["json_extract", "json_exists", "json_array_length"]:
        calls += [f"{name}(j, '{path}')" for path in ["$", "$.a", "$.a[*]", "$.a.g", "$.b"]]
    calls += [f"json_array_contains(j, '$.a', {item})" for item in ["1", "'1'", "'x'", "true", "2", "2.0", "'abc'"]]
    calls += ["json_get_int(json_get(j, 'a'), 'g')", "json_get(j, 'a') IS NULL"]
    ours = tiltyard.open(tmp_path, sync=False)
    ours.add_columns({f"c{number}": call for number, call in enumerate(calls)})
    found = ours.to_arrow()
    for number, call in enumerate(calls):
        assert found[f"c{number}"].to_pylist() == theirs.to_table({"c": call})["c"].to_pylist(), call
    with pytest.raises(tiltyard.InvalidInputError, match="JSONPath"):
        ours.count("json_exists(j, '$[')")
