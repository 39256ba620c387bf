import os
import pickle
import signal
import socket
import subprocess
import threading

import pytest
from support import command, ids, in_processes, rows, run_script

import tiltyard

unix_only = pytest.mark.skipif(os.name == "nt", reason="it needs fork or SIGINT")


def use(lake, table, scan, tables, writer):
    seen = ids(table), ids(scan), ids(tables["t"])
    table.append(rows(3))
    writer.append(rows(4))
    lake.write("t", rows(5))
    return seen


def test_handles_survive_pickling_at_their_versions(lake):
    table = lake.create_table("t", rows(1, 2))
    handles = lake, table, table.scan(where="id = 2"), lake.snapshot(), table.group_writer()
    lake.table("t").delete("id = 1")
    assert in_processes(use, [handles]) == [([1, 2], [2], [1, 2])]
    assert ids(lake.table("t")) == [2, 3, 4, 5]


def test_a_relative_path_is_kept_whole(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pickled = pickle.dumps(tiltyard.write("t.lance", rows(1)))
    monkeypatch.chdir(tmp_path.parent)
    assert ids(pickle.loads(pickled)) == [1]


def test_a_handle_does_not_reach_a_later_table_of_its_name(lake):
    table = lake.create_table("t", rows(1))
    pickled = pickle.dumps(table)
    lake.drop_table("t")
    lake.create_table("t", rows(2))
    with pytest.raises(tiltyard.NotFoundError, match="created again"):
        pickle.loads(pickled).append(rows(3))
    for call in (lambda: table.append(rows(3)), lambda: table.cleanup(0), lambda: table.create_tag("x")):
        with pytest.raises(tiltyard.ConflictError, match="created again"):
            call()
    assert ids(lake.table("t")) == [2]


def test_what_cannot_leave_the_process_says_so(lake):
    with pytest.raises(tiltyard.UnsupportedError, match="memory://"):
        pickle.dumps(tiltyard.write("memory://", rows(1)))
    with pytest.raises(TypeError, match="write_fragments"):
        pickle.dumps(lake.transaction())


FORK = """
    import json, os, sys, tiltyard
    lake = tiltyard.connect(sys.argv[1], storage_options=json.loads(sys.argv[2]))
    table = lake.create_table("t", {"id": [0]})
    writer, tx, scan = table.group_writer(), lake.transaction(), iter(table.scan())
    children = []
    for id in range(1, 4):
        children.append(os.fork())
        if not children[-1]:
            table.append({"id": [id]})
            writer.append({"id": [10 + id]})
            for inherited in (lambda: tx.delete("t", "true"), lambda: next(scan)):
                try:
                    inherited()
                    os._exit(1)
                except tiltyard.UnsupportedError as error:
                    assert "forked" in str(error)
            sys.exit(0)
    table.append({"id": [4]})
    assert [os.waitpid(child, 0)[1] for child in children] == [0, 0, 0]
    print(sorted(lake.table("t").to_arrow()["id"].to_pylist()))
"""


@unix_only
def test_forked_children_use_the_parents_handles(root):
    assert run_script(FORK, root, "{}") == "[0, 1, 2, 3, 4, 11, 12, 13]\n"


@unix_only
def test_forked_children_make_their_own_connections(bucket):
    options = str(bucket.options()).replace("'", '"')
    assert run_script(FORK, f"s3://{bucket.name}/lake", options) == "[0, 1, 2, 3, 4, 11, 12, 13]\n"


@unix_only
def test_a_fork_during_a_call_says_what_to_do(root):
    script = """
        import os, sys, threading, tiltyard
        table = tiltyard.write(sys.argv[1], {"id": [0]})
        reading, forked = threading.Event(), threading.Event()
        def parts():
            yield [{"id": 1}]
            reading.set()
            forked.wait()
        writer = threading.Thread(target=table.append, args=[parts()])
        writer.start()
        reading.wait()
        if not (child := os.fork()):
            try:
                table.count()
            except tiltyard.UnsupportedError as error:
                print(error, flush=True)
            os._exit(0)
        os.waitpid(child, 0)
        forked.set()
        writer.join()
        assert table.count() == 2
    """
    assert "spawn" in run_script(script, root)


@pytest.fixture
def silent_s3():
    """Takes connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(60)
        keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test", "aws_region": "us-east-1"}
        yield listener, keys | {"aws_endpoint": f"http://127.0.0.1:{listener.getsockname()[1]}", "allow_http": "true"}


@unix_only
def test_ctrl_c_interrupts_a_stalled_call(silent_s3):
    listener, options = silent_s3
    script = f"""
        import signal, tiltyard
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            tiltyard.write("s3://bucket/t", {{"id": [1]}}, storage_options={options})
        except KeyboardInterrupt:
            print(tiltyard.write("memory://", {{"id": [1]}}).count())
    """
    with subprocess.Popen(command(script), stdout=subprocess.PIPE, text=True) as process, listener.accept()[0]:
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60)[0] == "1\n"


@unix_only
def test_ctrl_c_ends_a_write_from_a_generator_cleanly(root):
    script = """
        import signal, sys, numpy, tiltyard, pyarrow as pa
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def parts():
            while True:
                print("reading", flush=True)
                yield pa.table({"id": numpy.arange(100_000)})
        tiltyard.write(sys.argv[1], parts())
    """
    with subprocess.Popen(command(script, root), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        for _ in range(5):
            process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60)[1].endswith("KeyboardInterrupt\n")
    assert process.returncode == -signal.SIGINT and not list(root.glob("_versions/*.manifest"))


def test_other_threads_run_while_a_call_waits_for_its_deadline(silent_s3):
    listener, options = silent_s3
    raised = []

    def call():
        with pytest.raises(tiltyard.UnavailableError) as error:
            tiltyard.open("s3://bucket/t", storage_options=options, deadline=3)
        raised.append(error)

    caller = threading.Thread(target=call)
    caller.start()
    with listener.accept()[0]:
        assert not raised
        caller.join()
    assert raised
