"""The parts of GitHub's and GitLab's REST APIs that the pipelines call, on loopback, with their documented replies."""

import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from tests.support.git_host import WRITE_TOKEN

BOT = {"id": 7, "login": "github-actions[bot]", "username": "project_1_bot", "type": "Bot"}
PERSON = {"id": 8, "login": "dev", "username": "dev", "type": "User"}
_COMMENTS = r"/repos/org/app/issues/5/comments|/projects/1/merge_requests/5/notes"
_ONE_COMMENT = r"/repos/org/app/issues/comments/(\d+)|/projects/1/merge_requests/5/notes/(\d+)"


class Api:
    """For pull request 5 of `org/app`, whose id is 1, in workflow run or pipeline 9."""

    def __init__(self):
        self.url, self.comments, self.retried = "", [], []
        self.approver, self.artifacts = "", None

    def comment(self, body, by):
        """GitHub names the writer `user`, and GitLab `author`."""
        self.comments.append({"id": len(self.comments) + 1, "body": body, "user": by, "author": by})
        return self.comments[-1]

    def _reviews(self):
        review = {"state": "approved", "comment": "", "environments": [{"id": 1, "name": "evreg-review"}]}
        other = review | {"environments": [{"id": 2, "name": "staging"}], "user": {"login": "stranger"}}
        return [other, review | {"user": {"login": self.approver}}] if self.approver else []

    def reply(self, method, path, query, body):
        one = re.fullmatch(_ONE_COMMENT, path)
        if re.fullmatch(_COMMENTS, path) and method == "GET":
            size, page = min(int(query.get("per_page", [20])[0]), 100), int(query.get("page", [1])[0])
            return 200, self.comments[(page - 1) * size : page * size]
        if re.fullmatch(_COMMENTS, path) and method == "POST":
            return 201, self.comment(json.loads(body)["body"], BOT)
        if one and method == ("PATCH" if one[1] else "PUT"):
            if (comment := self.comments[int(one[1] or one[2]) - 1])["user"] is not BOT:
                return 403, {"message": "403 Forbidden"}
            comment["body"] = json.loads(body)["body"]
            return 200, comment
        match method, path:
            case "GET", "/repos/org/app/actions/runs/9/approvals":
                return 200, self._reviews()
            case "GET", "/user":
                return 200, BOT
            case "GET", "/projects/1/pipelines/9/jobs":
                return 200, [
                    {"id": job, "name": name, "status": "failed"} for job, name in ((3, "t"), (4, "evreg-gate"))
                ]
            case "GET", "/projects/1/jobs/4/artifacts/evreg.base":
                return 200, (self.artifacts / "evreg.base").read_bytes()
            case "POST", "/projects/1/jobs/4/retry":
                self.retried.append(4)
                return 201, {"id": 6, "name": "evreg-gate", "status": "pending"}
        return 404, {"message": "404 Not Found"}


@contextmanager
def serving_api():
    api = Api()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            address, body = urlsplit(self.path), self.rfile.read(int(self.headers["content-length"] or 0))
            status, reply = 401, {"message": "401 Unauthorized"}
            if self.headers["private-token"] == WRITE_TOKEN or self.headers["authorization"] == f"Bearer {WRITE_TOKEN}":
                status, reply = api.reply(self.command, address.path, parse_qs(address.query), body)
            data = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
            self.send_response(status)
            self.send_header("content-length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

        do_POST = do_PUT = do_PATCH = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        api.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield api
        finally:
            server.shutdown()
