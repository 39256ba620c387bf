"""A partitioned write beside delta-rs's, and a filter on few partitions and many. `docs/benchmarks.md` has the method.

Usage: partitions.py [FOLDER]
"""

import multiprocessing
import re
import resource
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa

import tiltyard

RUNS, READS = 3, 200
ROWS, PARTITIONS, OPEN_FILES = 10_000_000, 1000, 256


def rows(ids: np.ndarray, partitions: int) -> pa.RecordBatch:
    text = pa.array(ids).cast(pa.string())
    return pa.record_batch({"id": ids, "part": ids * 7919 % partitions, "x": ids / 7, "text": text})


def write(side: str, path: Path) -> tuple[float, float]:
    """The seconds that it takes, and the megabytes at the peak."""
    batches = (rows(np.arange(start, start + 100_000), PARTITIONS) for start in range(0, ROWS, 100_000))
    stream = pa.RecordBatchReader.from_batches(rows(np.arange(1), 1).schema, batches)
    if side == "delta-rs":
        import deltalake

        started = time.perf_counter()
        deltalake.write_deltalake(path, stream, partition_by="part")
    else:
        resource.setrlimit(resource.RLIMIT_NOFILE, (OPEN_FILES, OPEN_FILES))
        started = time.perf_counter()
        tiltyard.write(path, stream, partition_by="part", sync=side.endswith("synced"))
    taken = time.perf_counter() - started
    [peak] = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    assert side == "delta-rs" or tiltyard.open(path).count() == ROWS
    return taken, int(peak) * 1024 / 1e6


def compare_writes(folder: Path) -> None:
    runs: dict[str, list[tuple[float, float]]] = {"delta-rs": [], "Tiltyard": [], "Tiltyard, synced": []}
    for run in range(RUNS):
        for side, results in runs.items():
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                results.append(process.submit(write, side, folder / f"{run}-{len(side)}-{side[0]}").result())
    for side, results in runs.items():
        times, peaks = zip(*results, strict=True)
        spread = f"{min(times):.1f} to {max(times):.1f}"
        print(f"| {side} | {statistics.median(times):.1f} s ({spread}) | {max(peaks):.0f} MB |")


def compare_filters(folder: Path) -> None:
    for partitions in (100, 10_000):
        path = folder / str(partitions)
        table = tiltyard.write(path, rows(np.arange(partitions * 100), partitions), partition_by="part", sync=False)
        medians = []
        for reopens in (False, True):
            times = []
            for read in range(READS):
                started = time.perf_counter()
                scan = (tiltyard.open(path) if reopens else table).scan(where=f"part = {read % 100}")
                assert scan.to_arrow().num_rows == 100
                times.append(time.perf_counter() - started)
            medians.append(f"{statistics.median(times) * 1000:.2f} ms")
        print(f"| {partitions} | {' | '.join(medians)} |")


def main() -> None:
    with tempfile.TemporaryDirectory(dir=sys.argv[1] if len(sys.argv) > 1 else None) as folder:
        compare_writes(Path(folder))
        compare_filters(Path(folder))


if __name__ == "__main__":
    main()
