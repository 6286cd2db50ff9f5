"""A reverse proxy that puts a server under a path prefix, records requests, and can go wrong."""

import contextlib
import http.client
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PREFIX = "/team/llm"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/framing":
            self.answer(200, f'<iframe src="{PREFIX}/"></iframe>'.encode())
        elif self.path.startswith(PREFIX):
            self.answer(*self.forward(None))
        else:
            self.answer(404, b"")

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.requests.append(json.loads(body))
        fault = self.server.fault
        if fault == "gateway":
            self.answer(502, b"<h1>Bad Gateway</h1>")
            return
        status, answer, headers = self.forward(body)
        if fault:
            answer = answer[: answer.rindex(b"data: {")]  # Less the usage, and [DONE].
        if fault == "fail":
            answer += b'data: {"error": {"message": "<i>out of memory</i>"}}\n\ndata: [DONE]\n\n'
        self.answer(status, answer, headers)
        if fault == "stall":
            with contextlib.suppress(ConnectionError):
                self.rfile.read(1)
            self.server.hang_ups.release()

    def forward(self, body):
        path = self.path.removeprefix(PREFIX) or "/"
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.server.target)) as to:
            to.request(self.command, path, body, dict(self.headers))
            response = to.getresponse()
            return response.status, response.read(), response.getheaders()

    def answer(self, status, body, headers=(("Content-Type", "text/html"),)):
        with contextlib.suppress(ConnectionError):
            self.send_response(status)
            for name, value in headers:
                if name not in ("Transfer-Encoding", "Connection", "Date"):
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


class Proxy(ThreadingHTTPServer):
    """`fault` is None, "gateway", or what a stream does before its end: "stall", "cut", "fail"."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.point_at(None)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def point_at(self, port):
        self.target, self.fault, self.requests = port, None, []
        self.hang_ups = threading.Semaphore(0)
