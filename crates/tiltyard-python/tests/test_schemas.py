"""Casts, required columns, fields of structs, and writes that evolve the schema, as pylance reads them."""

from datetime import date, datetime
from decimal import Decimal

import lance
import numpy as np
import pyarrow as pa
import pytest
from support import by_id, files, ids, rows

import tiltyard


@pytest.fixture
def path(tmp_path):
    return tmp_path / "t.lance"


def in_both(path):
    """The rows, on which pylance and Tiltyard must agree."""
    theirs, ours = lance.dataset(path), tiltyard.open(path)
    theirs.validate()
    assert not ours.verify().problems
    assert theirs.schema == ours.schema
    assert by_id(theirs.to_table()) == by_id(ours.to_arrow())
    return by_id(ours.to_arrow())


def column(path, name):
    return [row[name] for row in in_both(path)]


@pytest.mark.parametrize("file_version", ["0.1", "2.0", "2.2"])
def test_a_cast_keeps_the_position_and_the_indices(path, file_version):
    table = tiltyard.write(path, rows(1, 2, n=pa.array([5, 6], pa.int32()), z=["a", "b"]), file_version=file_version)
    table.append(rows(3, 4, n=pa.array([7, 8], pa.int32()), z=["c", "d"]))
    table.delete("id = 2")
    table.create_index("n")
    table.create_index("n", kind="bitmap", name="few")
    assert table.cast_columns({"n": pa.int64()}).version == 6
    assert table.schema == pa.schema({"id": pa.int64(), "n": pa.int64(), "z": pa.string()})
    assert sorted((index.name, index.uncovered_fragments) for index in table.indices()) == [("few", []), ("n_idx", [])]
    assert "query=[n = 7]@" in lance.dataset(path).scanner(filter="n = 7").explain_plan()
    assert ids(table.scan(where="n = 7")) == lance.dataset(path).to_table(filter="n = 7")["id"].to_pylist() == [3]
    assert column(path, "n") == [5, 7, 8]


def test_a_vector_index_follows_a_cast_and_one_that_cannot_refuses_it(path):
    vectors = np.random.default_rng(1).random((300, 8), np.float32)
    table = tiltyard.write(path, {"id": range(300), "vector": vectors, "text": ["a b"] * 300})
    table.create_index("vector", kind="ivf-flat", metric="cosine", partitions=2)
    table.cast_columns({"vector": pa.list_(pa.float16(), 8)})
    assert table.scan(["id"], limit=1).nearest("vector", vectors[7], approximate=True)["id"].to_pylist() == [7]
    lance.dataset(path).create_scalar_index("text", "INVERTED")
    with pytest.raises(tiltyard.UnsupportedError, match="text_idx.*drop it first"):
        tiltyard.open(path).cast_columns({"text": pa.large_string()})


def test_a_cast_loses_nothing_unless_told_how(path):
    table = tiltyard.write(path, rows(1, 2, x=[1.0, 2.5], big=[1, 2**40], text=["7", None]))
    before = files(path)
    for name in ["x", "big"]:
        with pytest.raises(tiltyard.InvalidInputError, match=f"`{name}`"):
            table.cast_columns({name: pa.int32()})
    assert files(path) == before
    table.cast_columns({"x": pa.int32(), "text": pa.int16(), "big": pa.string()}, using={"x": "floor(x)"})
    assert in_both(path)[1] == {"id": 2, "x": 2, "big": str(2**40), "text": None}
    assert column(path, "text") == [7, None]


@pytest.mark.parametrize("is_empty", [False, True])
def test_rows_that_race_a_cast_keep_their_values(path, is_empty):
    def narrow(number):
        return rows(number, n=pa.array([number], pa.int32()))

    table = tiltyard.write(path, narrow(1).schema if is_empty else narrow(1))
    ours, theirs = tiltyard.open(path), lance.dataset(path)
    lance.dataset(path).insert(narrow(2))
    table.cast_columns({"n": pa.int64()})
    ours.append(narrow(3))
    staged = lance.LanceOperation.Append(lance.fragment.write_fragments(narrow(4), theirs))
    with pytest.raises(OSError, match="onflict"):
        lance.LanceDataset.commit(theirs, staged, read_version=1)
    assert column(path, "n") == [1, 2, 3][is_empty:]


def test_a_column_is_required_once_no_row_has_a_null(path):
    table = tiltyard.write(path, rows(1, 2, 3, a=[1, None, 3], b=[1, 2, 3]))
    table.create_index("a")
    with pytest.raises(tiltyard.InvalidInputError, match="`a` cannot be null"):
        table.set_nullable({"a": False})
    table.delete("a IS NULL")
    stale, data = tiltyard.open(path), files(path / "data")
    table.set_nullable({"b": False})
    assert files(path / "data") == data
    table.set_nullable({"a": False})
    with pytest.raises(tiltyard.InvalidInputError, match="cannot be null"):
        stale.append(rows(4, a=[4]))
    assert (column(path, "a"), ids(table.scan(where="a = 3")), len(table.indices())) == ([1, 3], [3], 1)

    table.set_nullable({"a": True})
    tiltyard.open(path).append(rows(5, b=[5]))
    with pytest.raises(tiltyard.InvalidInputError, match="`a` cannot be null"):
        table.set_nullable({"a": False})


@pytest.mark.parametrize("file_version", ["2.1", "2.2"])
def test_fields_of_a_struct_are_added_set_cast_and_dropped(path, file_version):
    table = tiltyard.write(path, rows(1, 2, 3, s=[{"a": 1}, None, {"a": None}], z=[0] * 3), file_version=file_version)
    table.create_index("s.a")
    table.add_columns({"s.b": "id * 10"})
    table.add_columns(pa.field("s.c", pa.string()))
    assert column(path, "s") == [{"a": 1, "b": 10, "c": None}, None, {"a": None, "b": 30, "c": None}]
    assert lance.dataset(path).to_table(filter="s.a = 1")["id"].to_pylist() == ids(table.scan(where="s.a = 1")) == [1]
    assert [index.columns for index in table.indices()] == [["s.a"]]

    table.cast_columns({"s.b": pa.int8()})
    table.drop_columns(["s.a", "s.b"])
    assert (column(path, "s"), table.indices()) == ([{"c": None}, None, {"c": None}], [])
    table.update({"s.c": "CASE WHEN id > 1 THEN 'x' END"})
    assert (column(path, "s"), table.schema.names) == ([{"c": None}, {"c": "x"}, {"c": "x"}], ["id", "s", "z"])


def test_dropping_the_only_stored_field_does_not_make_the_struct_null(path):
    lance.write_dataset(rows(1, 2, s=[{"a": 1}, None]), path, data_storage_version="2.2")
    lance.dataset(path).add_columns(pa.field("s", pa.struct({"b": pa.int64()})))
    tiltyard.open(path).drop_columns("s.a")
    assert column(path, "s") == [{"b": None}, None]


@pytest.mark.parametrize(
    ("old", "new", "wide"),
    [
        (pa.array([1], pa.int32()), pa.array([2**40]), pa.int64()),
        (pa.array([1], pa.uint8()), pa.array([-1], pa.int8()), pa.int16()),
        (pa.array([1]), pa.array([1.5]), pa.float64()),
        (pa.array([1.5], pa.float32()), pa.array([0.1]), pa.float64()),
        (pa.array([2**40]), pa.array([1], pa.int8()), pa.int64()),
        (pa.array([Decimal("10.5")]), pa.array([Decimal("0.125")]), pa.decimal128(5, 3)),
        (pa.array([1], pa.timestamp("s", "UTC")), pa.array([1], pa.timestamp("ms", "UTC")), pa.timestamp("ms", "UTC")),
        (pa.array([date(2025, 1, 2)]), pa.array([datetime(2025, 1, 2, 3)]), pa.timestamp("us")),
        (pa.array([[{"a": 1}]]), pa.array([[{"b": "x"}]]), pa.list_(pa.struct({"a": pa.int64(), "b": pa.string()}))),
    ],
)
def test_a_write_widens_and_adds_columns_in_its_own_version(path, old, new, wide):
    table = tiltyard.write(path, rows(1, x=old, z=["z"]))
    assert table.append(rows(2, extra=["e"], x=new), evolve=True).version == 2
    assert table.schema == pa.schema({"id": pa.int64(), "x": wide, "z": pa.string(), "extra": pa.string()})
    assert column(path, "x") == old.cast(wide).to_pylist() + new.cast(wide).to_pylist()
    assert column(path, "extra") == [None, "e"]


def test_evolving_changes_no_value_and_no_more_than_it_must(path):
    table = tiltyard.write(path, rows(2**53 + 1, n=pa.array([1], pa.int8())))
    for bad, message in [
        ({"id": [0.5]}, "would round"),
        ({"n": ["x"]}, "has type Int8"),
        ({"N": [1]}, "spells it `n`"),
    ]:
        with pytest.raises(tiltyard.InvalidInputError, match=message):
            table.append(bad, evolve=True)
    table.append({"n": [100]}, evolve=True)
    assert (table.schema.field("n").type, table.history(1)[0].operation) == (pa.int8(), "Append")


def test_racing_writes_each_add_their_columns(path):
    handles = [tiltyard.write(path, rows(0, n=pa.array([0], pa.int8()))), tiltyard.open(path), tiltyard.open(path)]
    handles[0].append(rows(1, a=[1]), evolve=True)
    handles[1].merge(rows(0, 2, b=["x", "y"], n=[1000, 2000]), "id", evolve=True)
    handles[2].replace_where("id > 1", rows(3, a=[1.5], n=[3]), evolve=True)
    assert [list(row.values()) for row in in_both(path)] == [
        [0, 1000, None, "x"],
        [1, None, 1, None],
        [3, 3, 1.5, None],
    ]


def test_one_transaction_changes_columns_and_rows(lake, root):
    lake.create_table("t", rows(1, 2, n=[None, 2])).create_index("n")

    def migrate(tx):
        tx.update("t", {"n": 0}, where="n IS NULL")
        tx.cast_columns("t", {"n": pa.float64()})
        tx.set_nullable("t", {"n": False})
        tx.append("t", [{"id": 3, "n": 0.5}])
        return tx.table("t").count(where="n < 1")

    assert lake.run(migrate) == 2
    assert (lake.table("t").version, column(root / "t.lance", "n")) == (3, [0, 2, 0.5])


def test_a_required_column_is_filled_in_one_version(lake, root):
    lake.create_table("t", rows(1, 2))
    with lake.transaction() as tx:
        tx.add_columns("t", pa.field("x", pa.string()))
        tx.update("t", {"x": "'a'"})
        tx.set_nullable("t", {"x": False})
    assert column(root / "t.lance", "x") == ["a", "a"]


def test_the_values_of_a_passing_column_do_not_show_in_a_rivals(lake, root):
    table = lake.create_table("t", rows(1))
    lake.table("t").add_columns(pa.field("y", pa.int64()))
    with lake.transaction() as tx:
        tx.add_columns(table, {"passing": "id + 1"})
        tx.update(table, {"id": "passing"})
        tx.drop_columns(table, "passing")
    assert in_both(root / "t.lance") == [{"id": 2, "y": None}]


def test_evolving_spares_siblings_far_dates_and_columns_without_values(path):
    table = tiltyard.write(path, rows(1, s=pa.array([{"a": 1}], pa.struct({"a": pa.int8()})), day=[date(9999, 12, 31)]))
    table.append([{"id": 2, "s": {"a": 2, "b": "x"}, "unknown": None}], evolve=True)
    assert table.schema.types[1:] == [pa.struct({"a": pa.int8(), "b": pa.string()}), pa.date32()]
    with pytest.raises(tiltyard.InvalidInputError, match="`day`"):
        table.append(rows(3, day=pa.array([0], pa.timestamp("ns"))), evolve=True)
