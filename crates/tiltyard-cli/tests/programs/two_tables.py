"""Appends to two tables in one atomic commit.

Usage: TILTYARD_CATALOG_TOKEN=... two_tables.py http://127.0.0.1:2333
"""

import os
import sys
from typing import Any

import lance
import pyarrow as pa
import urllib3
from lance.namespace import RestNamespace
from lance_namespace import CreateTableVersionResponse, LanceNamespace

HEADERS = {"Authorization": f"Bearer {os.environ.get('TILTYARD_CATALOG_TOKEN', 'none')}"}


class Batch(LanceNamespace):
    """Passes pylance's questions on to the server, and holds its commits back."""

    def __init__(self, url: str) -> None:
        self.server = RestNamespace(uri=url, **{f"header.{name}": value for name, value in HEADERS.items()})
        self.entries: list[dict[str, Any]] = []

    def namespace_id(self) -> str:
        return "batch"

    def describe_table(self, request: Any) -> Any:
        return self.server.describe_table(request)

    def list_table_versions(self, request: Any) -> Any:
        return self.server.list_table_versions(request)

    def describe_table_version(self, request: Any) -> Any:
        return self.server.describe_table_version(request)

    def create_table_version(self, request: Any) -> Any:
        entry = {key: request.model_dump()[key] for key in ("id", "version", "manifest_path")}
        self.entries.append(entry)
        return CreateTableVersionResponse.from_dict({"version": entry})


def append_together(url: str, rows: dict[str, pa.Table]) -> None:
    while True:
        batch = Batch(url)
        for name, data in rows.items():
            lance.write_dataset(data, namespace_client=batch, table_id=name.split("."), mode="append")
        # The same request can be sent any number of times.
        retries = urllib3.Retry(10, allowed_methods=None, status_forcelist=[429, 500, 503], backoff_factor=0.1)
        route = f"{url}/v1/table/version/batch-create"
        body = {"entries": batch.entries}
        answer = urllib3.request("POST", route, json=body, headers=HEADERS, retries=retries, timeout=60)
        if answer.status == 200:
            return
        if answer.json()["code"] != 14:  # 14: another writer was first, and nothing was committed.
            raise RuntimeError(answer.json()["error"])


if __name__ == "__main__":
    order, payment = pa.table({"id": [17]}), pa.table({"id": [17], "cents": [950]})
    append_together(sys.argv[1], {"orders": order, "payments": payment})
