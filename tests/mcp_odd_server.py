"""An MCP server that answers as it is told to, in ways that no SDK would let it.

It speaks the protocol of 2025, which has sessions. As a script it serves stdio, and `HttpServer` serves HTTP.
The arguments of a call to its tool say what the answer is:

- `result` or `error` is that part of the JSON-RPC answer.
- Over stdio, `noise` is written before the answer, and `then_exit` ends the process after it.
- Over HTTP, `status`, `headers` and `body` make up the response, and `hang_up` closes it short.
"""

import json
import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ONE_PAGE = {None: {"tools": [{"name": "say", "inputSchema": {"type": "object"}}]}}


def answer_to(request, pages=ONE_PAGE):
    params = request.get("params", {})
    match request["method"]:
        case "initialize":
            about = {"name": "odd", "version": "1"}
            part = {"result": {"protocolVersion": "2025-11-25", "capabilities": {}, "serverInfo": about}}
        case "tools/list" if params.get("cursor") in pages:
            part = {"result": pages[params.get("cursor")]}
        case "tools/list":
            part = {"error": {"code": -32602, "message": "Invalid cursor"}}
        case "tools/call" if "error" in params["arguments"]:
            part = {"error": params["arguments"]["error"]}
        case "tools/call":
            part = {
                "result": params["arguments"].get("result", {"content": [{"type": "text", "text": "ok"}]})
            }
        case _:
            part = {"error": {"code": -32601, "message": "Method not found"}}
    return json.dumps({"jsonrpc": "2.0", "id": request["id"], **part})


class HttpServer(ThreadingHTTPServer):
    """The server on a loopback port. A test steers it by its attributes.

    Attributes:
        pages: The results of `tools/list`, by cursor.
        calls: The arguments of each call that reached the tool.
        live_sessions: The sessions that it still knows.
        unknown_session: Its response to any other session.
        responses: Responses that take the place of the usual ones, by JSON-RPC method.
        hangs_on: The HTTP and JSON-RPC methods that it never answers.
        released: Once it is set, calls with the argument `waits` are answered.
    """

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/mcp"
        self.pages = ONE_PAGE
        self.calls = []
        self.sessions_begun = 0
        self.live_sessions = set()
        self.unknown_session = {"status": 404}
        self.responses = {}
        self.hangs_on = set()
        self.released = threading.Event()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.respond(status=405)

    def do_DELETE(self):
        if "DELETE" in self.server.hangs_on:
            self.server.released.wait()
            return
        session = self.headers["mcp-session-id"]
        self.respond(status=200 if session in self.server.live_sessions else 404)
        self.server.live_sessions.discard(session)

    def do_POST(self):
        server = self.server
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        method = request["method"]
        session = self.headers["mcp-session-id"]
        if method in server.hangs_on:
            server.released.wait()
        elif method in server.responses:
            self.respond(**server.responses[method])
        elif "id" not in request:
            self.respond(status=202)
        elif method == "initialize":
            server.sessions_begun += 1
            session = str(server.sessions_begun)
            server.live_sessions.add(session)
            self.respond(body=answer_to(request), headers={"mcp-session-id": session})
        elif session and session not in server.live_sessions:
            self.respond(**server.unknown_session)
        elif method == "tools/call":
            arguments = request["params"]["arguments"]
            server.calls.append(arguments)
            if arguments.get("waits"):
                server.released.wait()
            self.respond(**{"body": answer_to(request)} | arguments)
        else:
            self.respond(body=answer_to(request, server.pages))

    def respond(self, status=200, headers=(), body="", hang_up=False, **_):
        data = body.encode()
        length = len(data) + 1 if hang_up else len(data)
        self.send_response(status)
        usual = {"content-type": "application/json", "content-length": str(length)}
        for name, value in (usual | dict(headers)).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


def serve_stdio():
    sys.stdout.buffer.write(b'Odd server 1.0 \xff\n\n{"level": "info"}\n[1]\n')
    for line in sys.stdin:
        request = json.loads(line)
        if "id" in request:
            arguments = request.get("params", {}).get("arguments", {})
            noise = arguments.get("noise", "").replace("ID", str(request["id"]))
            sys.stdout.buffer.write(f"{noise}{answer_to(request)}\n".encode())
            sys.stdout.flush()
            if arguments.get("then_exit"):
                os._exit(0)


if __name__ == "__main__":
    serve_stdio()
