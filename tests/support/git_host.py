"""A real Git server on loopback that demands a token, and checkouts made as CI runners make them."""

import base64
import os
import subprocess
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.repos import Repo

WRITE_TOKEN, READ_TOKEN = "write-s3cret-token", "read-s3cret-token"


def _token(header):
    return base64.b64decode((header or "").rpartition(" ")[2]).decode().rpartition(":")[2]


class _Backend(BaseHTTPRequestHandler):
    def _body(self):
        if self.headers["transfer-encoding"] != "chunked":
            return self.rfile.read(int(self.headers["content-length"] or 0))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        return b"".join(chunks)

    def _reply(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        body, given = self._body(), self.headers.get_all("authorization") or []
        # GitHub also refuses a header that is sent twice.
        token = _token(given[0]) if len(given) == 1 else None
        if token not in (WRITE_TOKEN, READ_TOKEN):
            return self._reply(401, {"WWW-Authenticate": 'Basic realm="git"'})
        if "receive-pack" in self.path and token != WRITE_TOKEN:
            return self._reply(403, {})
        path, _, query = self.path.partition("?")
        env = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.server.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers["git-protocol"] or "",
            "HTTP_CONTENT_ENCODING": self.headers["content-encoding"] or "",
            "CONTENT_TYPE": self.headers["content-type"] or "",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "REMOTE_USER": "ci",
        }
        output = subprocess.run(["git", "http-backend"], input=body, env=env, capture_output=True).stdout
        head, _, content = output.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return self._reply(int(headers.pop("Status", "200").split()[0]), headers, content)

    do_POST = do_GET

    def log_message(self, *_):
        pass


@dataclass
class Host:
    bare: Repo
    port: int

    @property
    def server(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def url(self):
        return f"{self.server}/{self.bare.path.name}"

    def checkout(self, folder, ref, *, token=WRITE_TOKEN, included=False):
        """One detached commit and no branch, with the token where actions/checkout puts it."""
        job = Repo.create(folder)
        job.git("remote", "add", "origin", self.url)
        header = f"AUTHORIZATION: basic {base64.b64encode(f'x-access-token:{token}'.encode()).decode()}"
        place = ("--file", f"{folder}-credentials") if included else ()
        job.git("config", *place, f"http.{self.server}/.extraheader", header)
        if included:
            job.git("config", f"includeIf.gitdir:{folder}/.git.path", place[1])
        job.git("fetch", "-q", "--no-tags", "--depth=1", "origin", f"+{ref}:refs/remotes/pull/checked-out")
        job.git("checkout", "-q", "--detach", "refs/remotes/pull/checked-out")
        return job


@contextmanager
def hosting(bare):
    bare.git("config", "uploadpack.allowFilter", "true")
    with ThreadingHTTPServer(("127.0.0.1", 0), _Backend) as server:
        server.root = bare.path.parent
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield Host(bare, server.server_port)
        finally:
            server.shutdown()
