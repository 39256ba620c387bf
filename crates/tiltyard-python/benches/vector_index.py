"""IVF_PQ beside pylance's: the build, and queries at a recall of 0.9. `docs/benchmarks.md` has the method.

Usage: vector_index.py ROWS DIMENSION [--build-only] [--folder FOLDER]
"""

import argparse
import math
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa

import tiltyard

QUERIES = 100
RECALL = 0.9
CLUSTERS = 1000
INTRINSIC_DIMENSION = 32
BATCH_ROWS = 20_000
EFFORTS = [(probes, refine) for probes in (2, 5, 10, 20, 50) for refine in (1, 2, 3, 5, 10, 20, 50)]

Search = Callable[[Any, int, int], pa.Table]


def vectors(count: int, dimension: int, seed: int) -> Any:
    """Overlapping clusters in a subspace, with a little noise outside it, as embeddings have."""
    shape, random = np.random.default_rng(0), np.random.default_rng([1, seed])
    centres = shape.standard_normal((CLUSTERS, INTRINSIC_DIMENSION), "f4")
    basis = shape.standard_normal((INTRINSIC_DIMENSION, dimension), "f4")
    points = centres[random.integers(CLUSTERS, size=count)] + random.standard_normal((count, len(basis)), "f4") * 0.7
    return points @ basis + random.standard_normal((count, dimension), "f4") * 0.5


def batches(rows: int, dimension: int) -> Iterator[pa.Table]:
    for start in range(0, rows, BATCH_ROWS):
        numbers = vectors(min(BATCH_ROWS, rows - start), dimension, start + 1)
        column = pa.FixedSizeListArray.from_arrays(numbers.ravel(), dimension)
        yield pa.table({"id": np.arange(start, start + len(numbers)), "v": column})


def build(is_ours: bool, path: str, rows: int, dimension: int) -> tuple[float, float]:
    """Seconds, and the peak of the process in MiB."""
    import lance

    partitions, parts, started = math.isqrt(rows), dimension // 8, time.perf_counter()
    if is_ours:
        tiltyard.open(path, sync=False).create_index("v", kind="ivf-pq", partitions=partitions, sub_vectors=parts)
    else:
        lance.dataset(path).create_index("v", "IVF_PQ", num_partitions=partitions, num_sub_vectors=parts, replace=True)
    return time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def searcher(is_ours: bool, path: str) -> Search:
    import lance

    scan, dataset = tiltyard.open(path).scan(["id"]), lance.dataset(path)

    def search(query: Any, probes: int, refine: int) -> pa.Table:
        if is_ours:
            return scan.nearest("v", query, approximate=True, probes=probes, refine=refine)
        nearest = {"column": "v", "q": query, "k": 10, "nprobes": probes, "refine_factor": refine}
        return dataset.to_table(["id", "_distance"], nearest=nearest)

    return search


def fastest(search: Search, queries: Any, truth: list[set[int]]) -> str:
    """The best rate among the efforts that reach the recall."""

    def measure(probes: int, refine: int) -> tuple[float, float]:
        started = time.perf_counter()
        found = [search(query, probes, refine) for query in queries]
        rate = len(queries) / (time.perf_counter() - started)
        hits = sum(len(exact & set(rows["id"].to_pylist())) for rows, exact in zip(found, truth, strict=True))
        return rate, hits / 10 / len(queries)

    enough: list[tuple[int, int]] = []
    for probes, refine in EFFORTS:
        if not any(probes >= least and refine >= fewest for least, fewest in enough):
            enough += [(probes, refine)] if measure(probes, refine)[1] >= RECALL else []
    (rate, recall), effort = max((sorted(measure(*effort) for _ in range(3))[1], effort) for effort in enough)
    return f"{rate:.0f} | {recall:.3f} at {effort[0]} probes, refine {effort[1]}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=int)
    parser.add_argument("dimension", type=int)
    parser.add_argument("--build-only", action="store_true", help="only Tiltyard's build")
    parser.add_argument("--folder")
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=asked.folder) as folder:
        path, queries = f"{folder}/t.lance", vectors(QUERIES, asked.dimension, 0)
        scan = tiltyard.write(path, batches(asked.rows, asked.dimension), sync=False).scan(["id"])
        truth = [set(scan.nearest("v", query)["id"].to_pylist()) for query in queries if not asked.build_only]
        print("| | Build | Peak memory | Queries a second | Recall |\n|-|-|-|-|-|")
        for name, is_ours in [("Tiltyard", True), ("pylance 15", False)][: 1 if asked.build_only else 2]:
            with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as process:
                seconds, peak = process.submit(build, is_ours, path, asked.rows, asked.dimension).result()
            speed = "|" if asked.build_only else fastest(searcher(is_ours, path), queries, truth)
            print(f"| {name} | {seconds:.1f} s | {peak:.0f} MiB | {speed} |", flush=True)


if __name__ == "__main__":
    main()
