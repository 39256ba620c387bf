"""Writes a table from Ray workers, in one commit through the server.

Usage: TILTYARD_CATALOG_TOKEN=... ray_write.py http://127.0.0.1:2333
"""

import os
import pickle
import sys
import tempfile
from pathlib import Path

# Ray reads these when it is imported: no usage reports, and no address but the loopback one.
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"

import lance
import lance_ray
import pyarrow as pa
import ray
from lance.namespace import RestNamespace


def main(url: str) -> None:
    schema = pa.schema({"id": pa.int64()})
    token = os.environ.get("TILTYARD_CATALOG_TOKEN", "none")
    catalog = RestNamespace(uri=url, **{"header.Authorization": f"Bearer {token}"})
    table = lance.write_dataset(schema.empty_table(), namespace_client=catalog, table_id=["numbers"])

    # Workers only write data files. `lance_ray.write_lance` would also commit them, but around the server.
    ray.init(address="local", num_cpus=2, include_dashboard=False, object_store_memory=100 << 20)
    writer = lance_ray.LanceFragmentWriter(table.uri, schema=schema, data_storage_version=table.data_storage_version)
    rows = ray.data.range(1000, override_num_blocks=4)
    written = rows.map_batches(writer, batch_size=250, batch_format="pyarrow").take_all()
    ray.shutdown()

    append = lance.LanceOperation.Append([pickle.loads(row["fragment"]) for row in written])
    lance.LanceDataset.commit(table, append, read_version=table.version)


if __name__ == "__main__":
    # Even with usage reports off, Ray asks the clouds' metadata addresses where it runs, unless it finds this file.
    with tempfile.TemporaryDirectory() as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        os.environ["HOME"] = os.environ["RAY_TMPDIR"] = home
        main(sys.argv[1])
