"""A real HTTP server on loopback, answering as a test tells it to."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Server(ThreadingHTTPServer):
    request_queue_size = 128  # a connection beyond the usual five would wait a second, and be overtaken


@contextmanager
def serving(reply):
    """`reply(case, headers)` returns (status, body) or (status, body, headers). Yields the URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            status, body, *headers = reply(
                json.loads(self.rfile.read(int(self.headers["content-length"]))), self.headers
            )
            data = (body if isinstance(body, str) else json.dumps(body)).encode()
            self.send_response(status)
            for name, value in {"content-length": len(data), **(headers[0] if headers else {})}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(data)

        def log_message(self, *_):
            pass

    with _Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()
