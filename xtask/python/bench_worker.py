"""pylance's side of `cargo xtask bench`."""

from collections.abc import Callable
from functools import partial

import lance
import numpy as np
import pyarrow as pa

from bench_protocol import IDS_PER_TASK, Job, Report, Tasks, do_job


def make_rows(first_id: int, count: int) -> pa.Table:
    ids = pa.array(np.arange(first_id, first_id + count, dtype=np.int64))
    return pa.table({"id": ids, "text": ids.cast(pa.string())})


def prepare(job: Job, report: Report) -> Tasks:
    """The job's tasks, ready to run."""
    work = job["work"]
    open_table = partial(lance.dataset, job["uri"], storage_options=job["options"])

    def append(table: lance.LanceDataset, task: int) -> None:
        for number in range(work["times"]):
            first_id = job["first_id"] + task * IDS_PER_TASK + number * work["rows"]
            if report.time(partial(table.insert, make_rows(first_id, work["rows"]))):
                report.written.setdefault(job["uri"], []).append((first_id, work["rows"]))

    def scan(table: lance.LanceDataset) -> None:
        if (found := table.to_table(filter=job["filter"]).num_rows) != work["rows"]:
            raise ValueError(f"scanned {found} rows")

    def repeat(operation: Callable[[], object]) -> None:
        for _ in range(work["times"]):
            report.time(operation)

    match work["kind"]:
        case "append":
            return [partial(append, open_table(), task) for task in range(work["tasks"])]
        case "send":
            # As many as Tiltyard's would take minutes.
            work["times"] = 2
            return [partial(append, open_table(), task) for task in range(work["tasks"])]
        case "open":
            return [partial(repeat, open_table)]
        case "scan":
            return [partial(repeat, partial(scan, open_table()))]
    raise ValueError(f"pylance has no part in {work}")


def main() -> None:
    # The first write and scan import modules and start threads.
    warm_up = lance.write_dataset(make_rows(0, 10), "memory://warm-up")
    warm_up.insert(make_rows(10, 10))
    warm_up.to_table()
    do_job(prepare)


if __name__ == "__main__":
    main()
