"""What the Python workers of `cargo xtask bench` share. `xtask/src/bench/worker.rs` has the protocol."""

import json
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from typing import Any

IDS_PER_TASK = 1 << 32

Job = dict[str, Any]
Tasks = list[Callable[[], None]]


@dataclass
class Report:
    seconds: list[float] = field(default_factory=list)
    failures: list[tuple[float, str]] = field(default_factory=list)
    written: dict[str, list[tuple[int, int]]] = field(default_factory=dict)

    def time(self, operation: Callable[[], object]) -> bool:
        started = time.perf_counter()
        try:
            operation()
        except Exception as error:
            self.failures.append((time.perf_counter() - started, str(error)))
            return False
        self.seconds.append(time.perf_counter() - started)
        return True


def say(message: object) -> None:
    print(json.dumps(message), flush=True)


def do_job(prepare: Callable[[Job, Report], Tasks]) -> None:
    """Reads a job, and runs the tasks that `prepare` makes of it, each on a thread."""
    say("warm")
    report = Report()
    tasks = prepare(json.loads(sys.stdin.readline()), report)
    say("ready")
    sys.stdin.readline()
    with ThreadPoolExecutor(max(len(tasks), 1)) as pool:
        for running in [pool.submit(task) for task in tasks]:
            running.result()
    say(asdict(report))
    sys.stdin.read()
