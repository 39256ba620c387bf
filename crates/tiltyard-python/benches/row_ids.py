"""What stable row ids cost an append, and what the change feed reads. `docs/benchmarks.md` has the method.

Usage: row_ids.py [FOLDER]
"""

import re
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa

import tiltyard

ROWS, CHANGED, APPENDS = 10_000_000, 100, 200


def rows(ids: np.ndarray) -> pa.Table:
    return pa.table({"id": ids, "x": np.random.default_rng(0).random(len(ids)), "text": pa.array(ids).cast("string")})


def compare_appends(folder: Path, fragments: int) -> None:
    first, more = pa.table({"id": np.arange(fragments)}), pa.table({"id": np.arange(10)})
    tables = [
        tiltyard.write(folder / f"{fragments}-{stable}", first, max_rows_per_file=1, stable_row_ids=stable, sync=False)
        for stable in (False, True)
    ]
    times: list[list[float]] = [[], []]
    for _ in range(APPENDS):
        for table, own in zip(tables, times, strict=True):
            started = time.perf_counter()
            table.append(more)
            own.append(time.perf_counter() - started)
    plain, stable = (statistics.median(own) * 1000 for own in times)
    print(f"| {fragments:,} | {plain:.2f} ms | {stable:.2f} ms | {stable / plain:.2f}x |")


def bytes_read() -> int:
    [count] = re.findall(r"rchar:\s*(\d+)", Path("/proc/self/io").read_text())
    return int(count)


def measure_feed(folder: Path) -> None:
    table = tiltyard.write(folder, rows(np.arange(ROWS)), stable_row_ids=True, sync=False)
    size = sum(file.stat().st_size for file in (folder / "data").iterdir())
    spread = np.random.default_rng(1).choice(ROWS, 2 * CHANGED, replace=False)
    for name, change in [
        ("upserted", lambda: table.upsert(rows(spread[:CHANGED]), "id")),
        ("deleted", lambda: table.delete_keys({"id": spread[CHANGED:]}, "id")),
    ]:
        version, before, started = change().version, bytes_read(), time.perf_counter()
        assert tiltyard.open(folder).changes(version - 1).to_arrow().num_rows == CHANGED
        read, taken = bytes_read() - before, time.perf_counter() - started
        print(f"| {name} | {read / 1e3:.0f} KB of {size / 1e6:.0f} MB ({read / size:.2%}) | {taken * 1000:.0f} ms |")


def main() -> None:
    with tempfile.TemporaryDirectory(dir=sys.argv[1] if len(sys.argv) > 1 else None) as folder:
        measure_feed(Path(folder) / "feed")
        for fragments in (1, 100_000):
            compare_appends(Path(folder), fragments)


if __name__ == "__main__":
    main()
