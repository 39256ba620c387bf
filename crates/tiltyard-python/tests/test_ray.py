import os
import tempfile
from pathlib import Path

import pytest
from support import run_script

JOB = """
    import sys, pyarrow as pa, pyarrow.compute as pc, ray, tiltyard
    from tiltyard.ray import CatalogSink, TableSink, create_index

    ray.init(address="local", num_cpus=2, include_dashboard=False, object_store_memory=100 << 20)
    lake = tiltyard.connect(sys.argv[1], sync=False)
    table, _, _ = (lake.create_table(name, pa.schema({"id": pa.int64()})) for name in ("all", "even", "none"))
    numbers = ray.data.range(1000, override_num_blocks=4)
    routes = {
        "even": lambda rows: rows.filter(pc.equal(pc.bit_wise_and(rows["id"], 1), 0)),
        "none": lambda rows: rows.slice(0, 0),
    }
    for is_repeat in (False, True):
        numbers.write_datasink(TableSink(table, key="load"))
        numbers.write_datasink(CatalogSink(lake, routes, key="load"))
        tables = lake.snapshot()
        assert tables.versions == {"all": 2, "even": 2, "none": 2}, tables
        assert sorted(tables["all"].to_arrow()["id"].to_pylist()) == list(range(1000))
        assert (tables["even"].count(), tables["none"].count()) == (500, 0)

    def fail(rows):
        assert rows["id"][0].as_py() == 0
        return rows

    try:
        numbers.write_datasink(CatalogSink(lake, {"even": lambda rows: rows, "none": fail}))
        sys.exit("a failed task went unnoticed")
    except AssertionError:
        assert lake.snapshot().versions == tables.versions

    table = lake.table("all")
    assert create_index(table, "id", workers=2).segments_added == 2
    assert table.scan(where="id = 7").explain()["fragments_scanned"] == 0 and table.count("id = 7") == 1
    vectors = pa.FixedSizeListArray.from_arrays(pa.array(range(400), pa.float32()), 2)
    points = lake.create_table("points", pa.table({"v": vectors}), max_rows_per_file=50)
    assert create_index(points, "v", kind="ivf-pq", workers=2).segments_added == 2
    assert points.scan().nearest("v", [9, 9], approximate=True) == points.scan().nearest("v", [9, 9])
    split = lake.create_table("split", table.schema, partition_by="bucket(5, id)")
    numbers.write_datasink(TableSink(split))
    assert (split.version, split.count(), len(split.partitions())) == (2, 1000, 5)
    assert create_index(split, "id").segments_added == 5
    numbers.limit(3).write_datasink(TableSink(table, "overwrite"))
    print("rows:", lake.table("all").count())
    ray.shutdown()
"""


@pytest.mark.skipif(os.name == "nt", reason="Ray on Windows is in beta")
def test_workers_write_files_and_the_driver_commits_once(root):
    # Not below `root`: the paths of Ray's sockets must be short.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home:
        # Without this file Ray asks the clouds' metadata addresses where it runs, even with usage reports off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        only_loopback = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        assert "rows: 3" in run_script(JOB, root, env=os.environ | only_loopback | {"HOME": home, "RAY_TMPDIR": home})
