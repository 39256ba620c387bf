"""Serves moto's S3 and DynamoDB on a free port of 127.0.0.1, one request at a time.

Prints its URL, then runs until standard input closes, so it cannot outlive whoever started it.
"""

import functools
import io
import logging
import sys
import threading
from collections.abc import Iterable
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from moto.moto_server.werkzeug_app import DomainDispatcherApplication, MotoRequestHandler, create_backend_app
from werkzeug.serving import BaseWSGIServer, make_server
from werkzeug.wsgi import get_input_stream


def one_at_a_time(app: WSGIApplication) -> WSGIApplication:
    """Moto checks a write's condition and applies it in two steps, so without a lock two writers can both win."""
    lock = threading.Lock()

    def locked(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        # Read first: a client that stalls or dies halfway must not hold the lock or store half an object.
        environ["wsgi.input"] = io.BytesIO(get_input_stream(environ).read())
        with lock:
            return list(app(environ, start_response))

    return locked


class Dispatcher(DomainDispatcherApplication):
    # Moto would list its own modules on disk for every request, which takes a tenth of its time.
    get_backend_for_host = functools.cache(DomainDispatcherApplication.get_backend_for_host)


def main() -> None:
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    BaseWSGIServer.request_queue_size = 1024
    app = one_at_a_time(Dispatcher(create_backend_app))
    server = make_server("127.0.0.1", 0, app, threaded=True, request_handler=MotoRequestHandler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(f"http://127.0.0.1:{server.port}", flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    main()
