"""Starts `weft serve` on a free port of the loopback interface, and talks to it."""

import json
import random
import re
import signal
import socket
import subprocess
import sys
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from measurements import BUILD

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Server:
    def __init__(self, port: int, pid: int) -> None:
        self.pid = pid
        self.port = port
        self.url = f"http://127.0.0.1:{port}"

    def post(self, path: str, body: bytes) -> tuple[int, bytes]:
        request = urllib.request.Request(
            self.url + path, body, {"Content-Type": "application/json"}
        )
        try:
            with DIRECT.open(request) as response:
                return response.status, response.read()
        except urllib.error.HTTPError as error:
            return error.code, error.read()

    def get(self, path: str) -> str:
        with DIRECT.open(self.url + path) as response:
            return str(response.read().decode())

    def ask(self, path: str, request: dict[str, Any]) -> dict[str, Any]:
        status, body = self.post(path, json.dumps(request).encode())
        if status != 200:
            sys.exit(f"the server answered {status}: {body.decode()}")
        return dict(json.loads(body))

    def complete(self, request: dict[str, Any]) -> list[str]:
        return [choice["text"] for choice in self.ask("/v1/completions", request)["choices"]]

    def start(self, path: str, body: bytes, unsent: int = 0) -> socket.socket:
        """Sends a request but for its last `unsent` bytes, and leaves the connection open."""
        connection = socket.create_connection(("127.0.0.1", self.port))
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
        connection.sendall(head.encode() + body[: len(body) - unsent])
        return connection

    def metrics(self) -> dict[str, float]:
        lines = self.get("/metrics").splitlines()
        return {line.split()[0]: float(line.split()[1]) for line in lines if line[0] != "#"}

    def speeds(
        self, prompt: int, output: int, requests: int, temperature: float = 0
    ) -> tuple[float, float]:
        """Tokens a second of prefill and of decoding, for so many random prompts at once."""
        prompts = [random.choices(range(100, 49000), k=prompt) for _ in range(requests)]
        before = self.metrics()
        # The first token comes of the prefill.
        self.complete(
            {
                "prompt": prompts,
                "max_tokens": output + 1,
                "temperature": temperature,
                "ignore_eos": True,
            }
        )
        spent = {name: value - before.get(name, 0) for name, value in self.metrics().items()}
        return (
            requests * prompt / spent["weft_prompt_seconds_total"],
            requests * output / spent["weft_generating_seconds_total"] if output else 0,
        )


@contextmanager
def serving(*arguments: str, model: str = f"hf://{MODEL}") -> Iterator[Server]:
    command = [str(BUILD / "weft"), "serve", "--port=0", f"load_parameters_path={model}"]
    with subprocess.Popen([*command, *arguments], stderr=subprocess.PIPE, text=True) as process:
        log = ""
        for line in process.stderr or []:
            log += line
            if found := re.search(r"http://127.0.0.1:(\d+)", line):
                break
        else:
            sys.exit(log)
        try:
            yield Server(int(found[1]), process.pid)
        finally:
            process.send_signal(signal.SIGTERM)
            log += process.communicate()[1]
        if process.returncode != 0:
            sys.exit(f"the server ended with {process.returncode}:\n{log}")
