"""DuckLake's side of `cargo xtask bench`: its catalog is in PostgreSQL, and its files are in the bucket."""

from collections.abc import Callable
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

import duckdb

from bench_protocol import IDS_PER_TASK, Job, Report, Tasks, do_job

# DuckLake's default of 10 fails most commits when 64 writers race.
RETRIES = 100


def quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def attach(job: Job) -> Any:
    settings: dict[str, Any] = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    lake = duckdb.connect(config=settings)
    for name in ("httpfs", "postgres_scanner", "ducklake"):
        [extension] = Path(str(files(f"duckdb_extension_{name}"))).rglob("*.duckdb_extension")
        lake.execute(f"LOAD {quoted(str(extension))}")
    options, catalog = job["options"], job["ducklake"]
    lake.execute(
        f"""CREATE SECRET (TYPE s3, URL_STYLE 'path', USE_SSL false, REGION {quoted(options["aws_region"])},
        KEY_ID {quoted(options["aws_access_key_id"])}, SECRET {quoted(options["aws_secret_access_key"])},
        ENDPOINT {quoted(options["aws_endpoint"].removeprefix("http://"))})"""
    )
    lake.execute(f"SET GLOBAL ducklake_max_retry_count = {RETRIES}")
    # A transaction holds a connection, and the pool would otherwise go by the number of cores.
    lake.execute("SET GLOBAL pg_pool_max_connections = 128")
    lake.execute(
        f"""ATTACH {quoted("ducklake:postgres:" + catalog["database"])} AS lake (DATA_PATH {quoted(job["uri"] + "/")},
        METADATA_SCHEMA {quoted(catalog["schema"])}, DATA_INLINING_ROW_LIMIT {100 if catalog["inlines"] else 0})"""
    )
    return lake


def prepare(job: Job, report: Report) -> Tasks:
    lake, work = attach(job), job["work"]
    # Racing writers make few commits a second, so they would take minutes for as many as Tiltyard's.
    times = min(work["times"], 5)

    def tables_of(task: int) -> list[str]:
        return ["events"] if work["kind"] == "send" else [f"left_{task}", f"right_{task}"]

    def commit(cursor: Any, tables: list[str], first_id: int) -> None:
        rows = f"SELECT range, range::VARCHAR FROM range({first_id}, {first_id + work['rows']})"
        cursor.execute("BEGIN")
        for table in tables:
            cursor.execute(f"INSERT INTO lake.{table} {rows}")
        cursor.execute("COMMIT")

    def write(cursor: Any, task: int) -> None:
        for number in range(times):
            first_id = job["first_id"] + task * IDS_PER_TASK + number * work["rows"]
            if report.time(partial(commit, cursor, tables_of(task), first_id)):
                for table in tables_of(task):
                    report.written.setdefault(table, []).append((first_id, work["rows"]))
            else:
                cursor = lake.cursor()

    def warm_writer(task: int) -> Callable[[], None]:
        cursor = lake.cursor()
        # A connection's first transaction loads the catalog, which Tiltyard's tasks do when they open their tables.
        cursor.execute(f"SELECT count(*) FROM lake.{tables_of(task)[0]}")
        return partial(write, cursor, task)

    match job["ducklake"]["step"]:
        case "create":
            lake.execute("BEGIN")
            for table in {table for task in range(work["tasks"]) for table in tables_of(task)}:
                lake.execute(f"CREATE TABLE lake.{table} (id BIGINT, text VARCHAR)")
            lake.execute("COMMIT")
        case "work":
            return [warm_writer(task) for task in range(work["tasks"])]
        case {"check": written}:
            for table, appends in written.items():
                found = [row[0] for row in lake.execute(f"SELECT id FROM lake.{table} ORDER BY id").fetchall()]
                if found != sorted(first + offset for first, count in appends for offset in range(count)):
                    raise ValueError(f"DuckLake's table {table} has other rows than were acknowledged")
    return []


if __name__ == "__main__":
    do_job(prepare)
