import http.client
import os
import shutil
import socket
import subprocess
import tempfile
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import boto3
import pytest

import tiltyard


def service(variable):
    return os.environ.get(variable) or pytest.skip(f"{variable} is not set: `cargo xtask test` sees to it")


def pytest_runtest_setup(item):
    if "opt_in" in item.name and "TILTYARD_TEST_OPT_IN" not in os.environ:
        pytest.skip("it runs with --opt-in")


@pytest.fixture
def root(tmp_path):
    """With characters that a URL must escape."""
    return tmp_path / "the läke"


@pytest.fixture
def lake(root):
    return tiltyard.connect(root, sync=False)


@pytest.fixture
def exfat():
    with tempfile.TemporaryDirectory(dir=service("TILTYARD_TEST_EXFAT")) as folder:
        yield Path(folder)


@pytest.fixture
def postgres():
    """The URL of a new database."""
    newest = max((program.parent for program in Path("/usr/lib/postgresql").glob("*/bin/initdb")), default=None)
    programs = Path(os.environ.get("TILTYARD_TEST_POSTGRES") or newest or pytest.skip("it needs PostgreSQL"))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        # It refuses to run as root.
        user = "nobody" if os.geteuid() == 0 else os.geteuid()
        shutil.chown(folder, user)

        def run(program, *arguments):
            subprocess.run([programs / program, "-D", "data", *arguments], cwd=folder, user=user, check=True)

        run("initdb", "--no-sync", "--username=test")
        run("pg_ctl", "start", "--log=log", "-o", f"-F -h 127.0.0.1 -p {port} -c unix_socket_directories=")
        yield f"postgres://test@127.0.0.1:{port}/postgres"
        run("pg_ctl", "stop", "--mode=immediate")


class Bucket:
    def __init__(self):
        self.endpoint = service("TILTYARD_TEST_MOTO")
        self.name = f"python-{uuid.uuid4().hex}"
        self.client("s3").create_bucket(Bucket=self.name)

    def client(self, kind):
        keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
        return boto3.client(kind, endpoint_url=self.endpoint, region_name="us-east-1", **keys)

    def options(self, endpoint=None):
        return {
            "aws_endpoint": endpoint or self.endpoint,
            "aws_access_key_id": "test",
            "aws_secret_access_key": "test",
            "aws_region": "us-east-1",
            "allow_http": "true",
        }

    def keys(self):
        pages = self.client("s3").get_paginator("list_objects_v2").paginate(Bucket=self.name)
        return {item["Key"] for page in pages for item in page.get("Contents", [])}

    def dynamodb_table(self):
        keys = [("base_uri", "HASH", "S"), ("version", "RANGE", "N")]
        self.client("dynamodb").create_table(
            TableName=self.name,
            BillingMode="PAY_PER_REQUEST",
            KeySchema=[{"AttributeName": name, "KeyType": role} for name, role, _ in keys],
            AttributeDefinitions=[{"AttributeName": name, "AttributeType": kind} for name, _, kind in keys],
        )
        return self.name


@pytest.fixture
def bucket():
    return Bucket()


@pytest.fixture
def careless_endpoint(bucket):
    """An S3 that ignores the conditions of writes."""

    class Proxy(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def forward(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            ignored = {"if-none-match", "if-match"} if self.command == "PUT" else set()
            headers = {name: value for name, value in self.headers.items() if name.lower() not in ignored}
            upstream = http.client.HTTPConnection(urlsplit(bucket.endpoint).netloc)
            upstream.request(self.command, self.path, body, headers)
            answer = upstream.getresponse()
            self.send_response_only(answer.status)
            for name, value in answer.getheaders():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(answer.read())
            upstream.close()

        do_GET = do_PUT = do_POST = do_HEAD = do_DELETE = forward

    class Server(ThreadingHTTPServer):
        request_queue_size = 1024

    with Server(("127.0.0.1", 0), Proxy) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
