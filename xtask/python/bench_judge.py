"""Prepares the tables of `cargo xtask bench`, and checks them afterwards.

Reads one request a line, and answers each with `null` or a complaint, or with what it asks for.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import boto3
import lance
import numpy as np
import pyarrow as pa
from botocore.exceptions import BotoCoreError, ClientError
from lance.file import LanceFileReader

from bench_protocol import say
from bench_worker import make_rows

Options = dict[str, str]
Spec = dict[str, Any]
Appends = list[tuple[int, int]]


def create_bucket(bucket: str, options: Options) -> str | None:
    client = boto3.client("s3", endpoint_url=options["aws_endpoint"], region_name=options["aws_region"])
    deadline = time.monotonic() + 60
    while True:
        try:
            client.create_bucket(Bucket=bucket)
            return None
        except (BotoCoreError, ClientError) as error:
            if time.monotonic() > deadline:
                return f"MinIO did not start: {error}"
            time.sleep(0.2)


def seed(uri: str, options: Options, seed: Spec) -> None:
    """Writes a table whose ids are negative, apart from all that a run adds."""
    fragments, size = seed["fragments"], seed["rows_per_fragment"]
    if seed["one_file"]:
        rows = make_rows(-size, size)
        fragment = lance.LanceFragment.create(uri, rows, storage_options=options)
        operation = lance.LanceOperation.Overwrite(rows.schema, [fragment] * fragments)
        lance.LanceDataset.commit(uri, operation, storage_options=options)
        # The first manifest holds its transaction, and so every fragment twice. A table that grew has no such head.
        table = lance.dataset(uri, storage_options=options)
        table.update_config({"seeded": "true"})
    else:
        rows = make_rows(-fragments * size, fragments * size)
        lance.write_dataset(rows, uri, max_rows_per_file=size, storage_options=options)


def check(
    written: dict[str, Appends], options: Options, seed: Spec | None, work: Spec, all_acknowledged: bool
) -> str | None:
    for uri, appends in written.items():
        table = lance.dataset(uri, storage_options=options)
        complaint = check_rows(table, appends, seed, all_acknowledged) or check_work(table, appends, work)
        if complaint:
            return f"{uri} {complaint}"
    return None


def check_rows(table: lance.LanceDataset, appends: Appends, seed: Spec | None, all_acknowledged: bool) -> str | None:
    """Every seeded or acknowledged row is there once and whole. Only a failed append may have left others."""
    seeded = seed["fragments"] * seed["rows_per_fragment"] if seed else 0
    if seed and seed["one_file"]:
        fragments = table.get_fragments()[seed["fragments"] :]
        rows = table.scanner(fragments=fragments).to_table() if fragments else make_rows(0, 0)
        if (others := table.count_rows() - len(rows)) != seeded:
            return f"has {others} of its {seeded} first rows"
    else:
        rows, appends = table.to_table(), [(-seeded, seeded), *appends]
    if not rows["text"].equals(rows["id"].cast(pa.string())):
        return "has a row whose text is not its id"
    ids = np.sort(rows["id"].to_numpy())
    if len(repeated := ids[1:][ids[1:] == ids[:-1]]):
        return f"has id {repeated[0]} more than once"
    for first, count in appends:
        if np.searchsorted(ids, first + count) - np.searchsorted(ids, first) != count:
            return f"lacks acknowledged rows with ids from {first}"
    if all_acknowledged and len(ids) != sum(count for _, count in appends):
        return "has rows that nobody wrote"
    return None


def check_work(table: lance.LanceDataset, appends: Appends, work: Spec) -> str | None:
    """The work was what its row says."""
    match work["kind"]:
        case "append" | "append_keyed" | "append_unchecked" if not work.get("group") and table.version <= len(appends):
            return f"has only {table.version} versions after {len(appends)} appends"
        case "compact" | "index" if not appends:
            return "had no append beside the work"
        case "index":
            lookup = table.scanner(filter="id = -7")
            if "ScalarIndexQuery" not in lookup.explain_plan() or lookup.to_table()["text"].to_pylist() != ["-7"]:
                return "has no index that answers a lookup"
    return None


def survey(uri: str, copy: str) -> dict[str, int]:
    """Counts what a local table has cost, and writes its rows to `copy` in one go. No file may have been cleaned up."""
    table = lance.dataset(uri)
    lance.write_dataset(table.to_table().combine_chunks(), copy)
    written = sum(LanceFileReader(str(file)).num_rows() for file in Path(uri, "data").glob("*.lance"))
    return {"fragments": len(table.get_fragments()), "rows": table.count_rows(), "rows_written": written}


def main() -> None:
    actions: dict[str, Callable[..., object]] = {
        "create_bucket": create_bucket,
        "seed": seed,
        "check": check,
        "survey": survey,
    }
    for line in sys.stdin:
        request = json.loads(line)
        say(actions[request.pop("do")](**request))


if __name__ == "__main__":
    main()
