"""A stand-in for the hub, and ways to watch real processes."""

import hashlib
import http.client
import json
import threading
import time
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

from coterie._providers.local import process

COMMIT = "c" * 40
linux_only = pytest.mark.skipif(not Path("/proc/self/stat").exists(), reason="watches processes in /proc")


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repositories = {}
        self.refusals = {}  # The end of a path -> (status, error code)
        self.requests = []
        self.agents = set()
        self.tokens = set()
        self.flowing = threading.Event()  # While this is clear, weights stop halfway.
        self.flowing.set()
        self.stalled = threading.Event()

    def downloads(self):
        """The weights that were asked for."""
        paths = (path for method, path in self.requests if method == "GET")
        return [path.partition(f"{COMMIT}/")[2] for path in paths if path.endswith((".gguf", ".safetensors"))]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        hub.requests.append((self.command, path))
        hub.agents.add(self.headers["User-Agent"])
        hub.tokens.add(self.headers["Authorization"])
        repository, _, file = path.removeprefix("/api/models")[1:].partition(f"/resolve/{COMMIT}/")
        for end, (status, code) in hub.refusals.items():
            if path.endswith(end):
                return self._reply(status, b"", {"X-Error-Code": code})
        if repository not in hub.repositories:
            return self._reply(401, b"", {"X-Error-Code": "RepoNotFound"})
        files = hub.repositories[repository]
        if not file:
            info = {"id": repository, "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}
            return self._reply(200, json.dumps(info).encode(), {})
        headers = {"X-Repo-Commit": COMMIT, "ETag": hashlib.sha256(files[file]).hexdigest()}
        return self._reply(200, files[file], headers)

    do_HEAD = do_GET

    def _reply(self, status, body, headers):
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in (headers | {"Content-Length": str(len(body))}).items():
                self.send_header(name, value)
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body[: len(body) // 2])
                if self.path.endswith((".gguf", ".safetensors")):
                    self.server.stalled.set()
                    self.server.flowing.wait()
                self.wfile.write(body[len(body) // 2 :])

    def log_message(self, *_):
        pass


def post(endpoint, path, body, key=None):
    """The status and JSON of the server's reply."""
    with closing(http.client.HTTPConnection(urlsplit(endpoint.url).netloc)) as connection:
        connection.request("POST", path, json.dumps(body), {"Authorization": f"Bearer {key or endpoint.key}"})
        reply = connection.getresponse()
        return reply.status, json.load(reply)


def chat(endpoint):
    """Three tokens from the tiny model, which is pushed to say "hi" as it would write invalid UTF-8."""
    body = {"messages": [{"role": "user", "content": "hi"}], "max_tokens": 3, "logit_bias": [["hi", 100]]}
    status, reply = post(endpoint, "/v1/chat/completions", body)
    assert status == 200, reply
    return reply["choices"][0]["message"]["content"]


def child_of(name):
    return process._children[name].process


def children(pid):
    """The ids of the processes that `pid` started."""
    return [int(stat.parent.name) for stat in Path("/proc").glob("[0-9]*/stat") if _stat(stat)[1] == str(pid)]


def has_ended(pid):
    return _stat(Path(f"/proc/{pid}/stat"))[0] in "ZX"


def _stat(file):
    try:
        return file.read_text(encoding="utf-8").rpartition(")")[2].split()
    except OSError:
        return ["X", ""]


def until(condition):
    """Wait for another process. The suite's timeout ends a wait that never would."""
    while not (result := condition()):
        time.sleep(0.01)
    return result
