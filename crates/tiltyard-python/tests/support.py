import multiprocessing
import subprocess
import sys
import textwrap
from concurrent.futures import ProcessPoolExecutor

import pyarrow as pa


def rows(*ids, **columns):
    return pa.table({"id": pa.array(ids, pa.int64()), **columns})


def ids(table):
    """Of a table of Tiltyard's or LanceDB's, or a scan."""
    return sorted(table.to_arrow()["id"].to_pylist())


def by_id(arrow):
    return sorted(arrow.to_pylist(), key=lambda row: row["id"])


def files(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file()}


def in_processes(work, arguments):
    with ProcessPoolExecutor(len(arguments), multiprocessing.get_context("spawn")) as pool:
        return [call.result() for call in [pool.submit(work, *each) for each in arguments]]


def command(source, *arguments):
    return [sys.executable, "-c", textwrap.dedent(source), *map(str, arguments)]


def run_script(source, *arguments, timeout=200, **options):
    ran = subprocess.run(command(source, *arguments), capture_output=True, text=True, timeout=timeout, **options)
    assert ran.returncode == 0, ran.stderr
    return ran.stdout
