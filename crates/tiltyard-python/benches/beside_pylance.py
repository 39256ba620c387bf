"""Small appends from Python, beside pylance and LanceDB. `docs/benchmarks.md` has the method.

Usage: beside_pylance.py [FOLDER]
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import lance
import lancedb
import pyarrow as pa

import tiltyard

RUNS = 5
ROWS = pa.table({"id": range(10), "text": [str(number) for number in range(10)]})

Append = Callable[[pa.Table], object]
Side = Callable[[Path], Append]
"""Makes the table `t.lance` in a folder, and returns what one thread appends to it with."""


def pylance(folder: Path) -> Append:
    path = folder / "t.lance"
    table = lance.dataset(path) if path.exists() else lance.write_dataset(ROWS, path)
    return lambda rows: table.insert(rows)


def by_path(sync: bool) -> Side:
    return lambda folder: tiltyard.write(folder / "t.lance", ROWS, sync=sync).append


def grouped(sync: bool) -> Side:
    writers: dict[Path, tiltyard.GroupWriter] = {}

    def share(folder: Path) -> Append:
        if folder not in writers:
            writers[folder] = tiltyard.write(folder / "t.lance", ROWS, sync=sync).group_writer()
        return writers[folder].append

    return share


def through(namespace: str, **properties: str) -> Side:
    def create(folder: Path) -> Append:
        db: Any = lancedb.connect_namespace(namespace, {"root": str(folder), **properties})
        table = db.create_table("t", ROWS)
        return lambda rows: table.add(rows)

    return create


def acknowledged(append: Append) -> bool:
    try:
        append(ROWS)
    except OSError as error:
        if "after 20 retries" not in str(error):  # pylance gives up so under contention.
            raise
        return False
    return True


def seconds_per_append(side: Side, threads: int, times: int, parent: str) -> float:
    folder = Path(tempfile.mkdtemp(dir=parent))
    appends = [side(folder) for _ in range(threads)]
    with ThreadPoolExecutor(threads) as pool:
        started = time.perf_counter()
        done = sum(pool.map(lambda append: sum(acknowledged(append) for _ in range(times)), appends))
        seconds = time.perf_counter() - started
    rows = lance.dataset(next(folder.glob("t.lance"))).count_rows()
    if rows != len(ROWS) * (1 + done):
        raise RuntimeError(f"{rows} rows are in the table after {done} appends")
    return seconds / done


def compare(label: str, sides: list[Side], threads: int, times: int, parent: str) -> None:
    runs = [[seconds_per_append(side, threads, times, parent) for side in sides] for _ in range(RUNS)]
    theirs, ours, synced = (statistics.median(seconds) for seconds in zip(*runs, strict=True))

    def show(seconds: float) -> str:
        return f"{seconds * 1000:.2f} ms" if threads == 1 else f"{1 / seconds:.0f}/s"

    print(f"| {label} | {show(theirs)} | {show(ours)} | {theirs / ours:.3g}x | {show(synced)} |", flush=True)


def main(parent: str) -> None:
    print("| Work | Theirs | Tiltyard | Faster by | Tiltyard, synced |\n|-|-|-|-|-|")
    compare("1,000 appends in a row", [pylance, by_path(False), by_path(True)], 1, 1000, parent)
    compare("8 threads, group commit", [pylance, grouped(False), grouped(True)], 8, 125, parent)
    ours = [through("tiltyard.Namespace", sync=sync) for sync in ("false", "true")]
    compare("LanceDB's `add`, 300 in a row", [through("dir"), *ours], 1, 300, parent)


if __name__ == "__main__":
    # Nothing is deleted before the end: ext4 is slow to create files where some have just been deleted.
    with tempfile.TemporaryDirectory(dir=sys.argv[1] if len(sys.argv) > 1 else None) as tables:
        main(tables)
