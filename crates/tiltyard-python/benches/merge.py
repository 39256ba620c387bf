"""A merge beside pylance's and delta-rs's, and the memory of a large one. `docs/benchmarks.md` has the method.

Usage: merge.py [FOLDER]
"""

import multiprocessing
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa

import tiltyard

# The process whose memory is measured has no use for them.
if __name__ == "__main__":
    import deltalake
    import lance

RUNS = 5
TABLE_ROWS, CHANGES, LARGE_SOURCE_ROWS = 10_000_000, 10_000, 20_000_000

Merge = Callable[[pa.Table], object]


def rows(ids: np.ndarray, seq: int) -> pa.Table:
    return pa.table({"id": ids, "seq": np.full(len(ids), seq), "x": ids / 7, "text": pa.array(ids).cast(pa.string())})


def in_parts(count: int, seq: int) -> Iterator[pa.Table]:
    return (rows(np.arange(start, start + 100_000), seq) for start in range(0, count, 100_000))


def lance_table(path: Path, is_indexed: bool) -> Path:
    table = lance.write_dataset(pa.concat_tables(in_parts(TABLE_ROWS, 0)), path)
    if is_indexed:
        table.create_scalar_index("id", "BTREE")
    return path


def ours(path: Path) -> Merge:
    return lambda changes: tiltyard.open(path, sync=False).merge(changes, "id")


def pylance(path: Path) -> Merge:
    def merge(changes: pa.Table) -> object:
        return (
            lance.dataset(path)
            .merge_insert("id")
            .when_matched_update_all()
            .when_not_matched_insert_all()
            .execute(changes)
        )

    return merge


def delta(path: Path) -> Merge:
    deltalake.write_deltalake(path, pa.concat_tables(in_parts(TABLE_ROWS, 0)))

    def merge(changes: pa.Table) -> object:
        matching = deltalake.DeltaTable(path).merge(changes, "s.id = t.id", "s", "t")
        return matching.when_matched_update_all().when_not_matched_insert_all().execute()

    return merge


def compare(folder: Path) -> None:
    sides = {"delta-rs": delta(folder / "delta")}
    for name, side in [("pylance", pylance), ("Tiltyard", ours)]:
        for suffix in ["", ", BTREE"]:
            sides[name + suffix] = side(lance_table(folder / f"{len(sides)}.lance", bool(suffix)))
    chance, seen = np.random.default_rng(0), np.arange(0)
    times: dict[str, list[float]] = {name: [] for name in sides}
    for run in range(1, RUNS + 1):
        ids = chance.choice(TABLE_ROWS * 11 // 10, CHANGES, replace=False)
        changes, seen = rows(ids, run), np.union1d(seen, ids)
        for name, merge in sides.items():
            started = time.perf_counter()
            merge(changes)
            times[name].append(time.perf_counter() - started)
    for path in folder.glob("*.lance"):
        assert lance.dataset(path).count_rows("seq > 0") == len(seen)
    for name, taken in times.items():
        median, least, most = (round(pick(taken) * 1000) for pick in (statistics.median, min, max))
        print(f"| {name} | {median} ms ({least} to {most}) |")


def large_merge(path: Path, is_log: bool) -> str:
    table, started = tiltyard.open(path, sync=False), time.perf_counter()
    if is_log:
        marked = (
            part.append_column("gone", pa.array(part["id"].to_numpy() % 10 == 0))
            for part in in_parts(LARGE_SOURCE_ROWS, 9)
        )
        done = table.merge(marked, "id", latest_by="seq", delete_when="gone")
    else:
        done = table.merge(in_parts(LARGE_SOURCE_ROWS, 9), "id")
    [peak] = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return f"{time.perf_counter() - started:.1f} s, {int(peak) * 1024 / 1e6:.0f} MB at the peak: {done}"


def main() -> None:
    with tempfile.TemporaryDirectory(dir=sys.argv[1] if len(sys.argv) > 1 else None) as folder:
        compare(Path(folder))
        for is_log in [False, True]:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                print(process.submit(large_merge, Path(folder) / "3.lance", is_log).result())


if __name__ == "__main__":
    main()
