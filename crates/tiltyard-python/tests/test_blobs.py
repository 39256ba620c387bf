import io
import os
import random

import lance
import pyarrow as pa
import pytest
from lance import Blob, blob_array, blob_field
from support import files, run_script

import tiltyard

VALUES = [b"small", None, b"", b"p" * 70_000, b"q" * 80_000, random.Random(0).randbytes(5_000_000)]
SCHEMA = pa.schema([("id", pa.int64()), blob_field("b")])


def with_blobs(values, first=0):
    return pa.table([range(first, first + len(values)), blob_array(values)], schema=SCHEMA)


def read_by_both(path):
    ours = [blob and blob.read() for blob in tiltyard.open(path).scan().blobs("b")]
    assert lance.dataset(path).scanner(["b"], blob_handling="all_binary").to_table()["b"].to_pylist() == ours
    return ours


def sidecars(path):
    return {file for file in files(path) if file.suffix == ".blob"}


@pytest.mark.parametrize("write", [tiltyard.write, lambda path, rows: lance.write_dataset(rows, path)])
def test_blobs_of_every_size_survive_updates_compaction_and_cleanup(root, write):
    write(root, with_blobs(VALUES))
    table, first = tiltyard.open(root), sidecars(root)
    assert len(first) == 2 and read_by_both(root) == VALUES
    table.update({"id": "id + 10"})
    table.append({"id": [6], "b": [b"z" * 70_000]})
    table.upsert({"id": [10], "b": [b"new"]}, "id")
    table.compact()
    table.cleanup(0)
    assert read_by_both(root) == [*VALUES[1:], b"z" * 70_000, b"new"]
    assert len(sidecars(root)) == 2 and not sidecars(root) & first and len(os.listdir(root / "data")) == 2
    assert table.verify().problems == []
    tiltyard.drop(root)
    assert not root.exists()


@pytest.mark.parametrize("version", ["2.0", "2.1", "2.2"])
def test_blobs_of_the_older_kind_are_bytes(tmp_path, version):
    schema = pa.schema([("id", pa.int64()), pa.field("b", pa.large_binary(), metadata={"lance-encoding:blob": "true"})])
    rows = pa.table([range(6), VALUES], schema=schema)
    table = tiltyard.write(tmp_path, rows, file_version=version)
    lance.write_dataset(rows, tmp_path, mode="append")
    table.update({"id": "-id"})
    table.refresh()
    table.compact()
    assert sorted(read_by_both(tmp_path), key=repr) == sorted(VALUES * 2, key=repr)


def test_blobs_within_structs_and_lists(tmp_path):
    blobs = blob_array(VALUES)
    within = pa.StructArray.from_arrays([blobs], fields=[blob_field("x")], mask=pa.array([False] * 4 + [True, False]))
    listed = pa.ListArray.from_arrays([0, 2, 2, 3, 4, 5, 6], blobs, pa.list_(blob_field("item")))
    lance.write_dataset(pa.table({"id": range(6), "s": within, "l": listed}), tmp_path)
    expected = lance.dataset(tmp_path).scanner(["s", "l"], blob_handling="all_binary").to_table().to_pylist()
    table = tiltyard.open(tmp_path)
    table.update({"id": "-id"}, "id > 0")
    table.cleanup(0)
    assert lance.dataset(tmp_path).scanner(["s", "l"], blob_handling="all_binary").to_table().to_pylist() == expected
    assert [blob and blob.read() for blob in table.scan().blobs("s.x")] == [*VALUES[:4], None, VALUES[5]]


def test_an_external_blob_stays_a_reference_unless_it_is_copied(tmp_path):
    outside = tmp_path / "film ä.bin"
    outside.write_bytes(b"0123456789")
    rows = with_blobs([Blob.from_uri(outside.as_uri()), Blob.from_uri(outside.as_uri(), position=2, size=3)])
    table = tiltyard.write(tmp_path / "referring", rows)
    tiltyard.write(tmp_path / "copied", rows, copy_blobs=True)
    table.compact(rewrite_all=True)
    outside.write_bytes(b"abcdefghij")
    assert read_by_both(tmp_path / "referring") == [b"abcdefghij", b"cde"]
    assert read_by_both(tmp_path / "copied") == [b"0123456789", b"234"]
    table.append(with_blobs([Blob.from_uri(f"{outside.as_uri()}#bytes=0+3")]))
    assert table.scan("b").to_arrow()["b"].chunks[-1].storage.field("data").to_pylist() == [None]


def test_a_scan_written_to_another_table_takes_its_blobs_along(tmp_path):
    tiltyard.write(tmp_path / "copy", tiltyard.write(tmp_path / "t", with_blobs(VALUES)).scan())
    tiltyard.drop(tmp_path / "t")
    assert read_by_both(tmp_path / "copy") == VALUES
    [blob] = tiltyard.open(tmp_path / "copy").scan(where="id = 5").blobs("b")
    assert (blob.seek(-3, io.SEEK_END), blob.read(9), blob.read(1)) == (4_999_997, VALUES[5][-3:], b"")


def test_managed_blobs_are_read_and_a_write_is_refused(tmp_path):
    lance.write_dataset(with_blobs(VALUES).replace_schema_metadata({"lance.blob.managed": "true"}), tmp_path)
    assert read_by_both(tmp_path) == VALUES
    with pytest.raises(tiltyard.UnsupportedError, match="managed blobs"):
        tiltyard.open(tmp_path).delete("true")


def test_a_failed_write_leaves_no_sidecar(tmp_path):
    table = tiltyard.write(tmp_path, with_blobs([b"a"]))
    both = pa.table({"id": [1], "b": [{"data": b"x", "uri": "file:///x"}]})
    before = files(tmp_path)
    with pytest.raises(tiltyard.InvalidInputError, match="either `data` or a `uri`"):
        table.append(both)
    with pytest.raises(tiltyard.InvalidInputError, match="does not match the filter"):
        table.replace_where("id < 0", with_blobs(VALUES))
    with pytest.raises(tiltyard.InvalidInputError, match="holds blobs"):
        table.drop_columns("b.uri")
    with pytest.raises(tiltyard.InvalidInputError, match="cannot store"):
        table.overwrite(with_blobs(VALUES), file_version="2.1")
    assert files(tmp_path) == before and len(os.listdir(tmp_path / "data")) == 1


def test_pylance_in_a_transaction_brings_its_sidecars(lake):
    table = lake.create_table("t", with_blobs([b"a"]))
    with lake.transaction() as transaction:
        lance.write_dataset(with_blobs(VALUES), mode="append", namespace_client=transaction.namespace(), table_id=["t"])
    assert read_by_both(table.location) == [b"a", *VALUES]


@pytest.mark.skipif(not os.path.exists("/proc/self/status"), reason="memory is measured on Linux")
def test_a_large_blob_is_never_in_memory(tmp_path):
    with open(tmp_path / "large", "wb") as large:
        large.truncate(900 << 20)
    script = r"""
        import re, sys, pathlib, pyarrow as pa, tiltyard
        folder = pathlib.Path(sys.argv[1])
        peak = lambda: int(re.search(r"VmHWM:\s*(\d+)", open("/proc/self/status").read())[1]) >> 10
        parts = pa.struct({"data": pa.large_binary(), "uri": pa.string()})
        blobs = pa.field("b", parts, metadata={"ARROW:extension:name": "lance.blob.v2"})
        schema = pa.schema([("id", pa.int64()), blobs])
        rows, before = pa.table([[1], [{"uri": (folder / "large").as_uri()}]], schema=schema), peak()
        table = tiltyard.write(folder / "t", rows, copy_blobs=True, sync=False)
        table.update({"id": "2"})
        [blob] = table.scan().blobs("b")
        print(sum(map(len, iter(lambda: blob.read(8 << 20), b""))) >> 20, peak() - before)
    """
    size, growth = map(int, run_script(script, tmp_path).split())
    assert size == 900 and growth < 450


def test_a_row_cannot_make_a_writer_read_another_tables_file(tmp_path):
    uri = tiltyard.write(tmp_path / "a", with_blobs(VALUES[-1:])).scan().to_arrow()["b"][0].as_py()["uri"]
    forged = uri.replace("+5000000@", "+12@")
    table = tiltyard.write(tmp_path / "b", SCHEMA)
    with pytest.raises(tiltyard.InvalidInputError, match="scan in this process"):
        table.append(with_blobs([Blob.from_uri(forged)]))
    with pytest.raises(tiltyard.InvalidInputError, match="twice"):
        table.append(with_blobs([Blob.from_uri(forged, position=0, size=1)]))
    table.append(with_blobs([Blob.from_uri(forged)]), copy_blobs=True)
    assert read_by_both(tmp_path / "b") == [VALUES[-1][:12]]


def test_a_large_blob_does_not_go_into_a_column_that_would_lose_it(tmp_path):
    table = tiltyard.write(tmp_path, with_blobs(VALUES))
    with pytest.raises(tiltyard.InvalidInputError, match="no blob column"):
        table.add_columns({"twin": "b"})


def test_verify_finds_a_large_blob_that_is_cut_short_or_gone(tmp_path):
    table = tiltyard.write(tmp_path, with_blobs(VALUES[-1:]))
    (sidecar,) = tmp_path.rglob("*.blob")
    for damage in (lambda: sidecar.write_bytes(b"x"), sidecar.unlink):
        damage()
        assert sidecar.name in str(table.verify().problems)
