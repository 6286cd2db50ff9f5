"""llama.cpp's server on loopback. WEFT_LLAMA_CPP names its programs' folder; else PATH has them."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
import urllib.request

import numpy as np
import pytest

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Server:
    def __init__(self, port):
        self.url = f"http://127.0.0.1:{port}"

    def ask(self, path, **body):
        request = urllib.request.Request(
            self.url + path, json.dumps(body).encode() if body else None
        )
        with DIRECT.open(request, timeout=600) as answer:
            return json.load(answer)

    def tokenize(self, text, **options):
        return self.ask("/tokenize", content=text, **options)["tokens"]

    def complete(self, prompt, count, **options):
        greedy = {"temperature": 0, "return_tokens": True, "cache_prompt": False}
        return self.ask("/completion", prompt=prompt, n_predict=count, **greedy, **options)

    def scores(self, ids, count, vocabulary):
        """The greedy tokens, and the log-probabilities from which each was chosen."""
        answer = self.complete(ids, count, n_probs=vocabulary)
        scores = np.full((len(answer["tokens"]), vocabulary), np.nan)
        for row, step in zip(scores, answer["completion_probabilities"], strict=True):
            for entry in step["top_logprobs"]:
                row[entry["id"]] = entry["logprob"]
        return answer["tokens"], scores


@contextlib.contextmanager
def serving(model, context=256):
    program = shutil.which("llama-server", path=os.environ.get("WEFT_LLAMA_CPP"))
    if not program:
        pytest.skip("needs llama-server, on PATH or in the folder WEFT_LLAMA_CPP")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    exact = "--cache-type-k f32 --cache-type-v f32 --flash-attn off --device none"
    options = f"--host 127.0.0.1 --port {port} --offline --threads 1 --parallel 1 --jinja {exact}"
    command = [program, "--model", model, "--ctx-size", str(context), *options.split()]
    server = Server(port)
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(command, stdout=log, stderr=log) as child,
    ):
        try:
            while child.poll() is None:
                with contextlib.suppress(OSError):
                    server.ask("/health")
                    break
                time.sleep(0.05)
            else:
                log.seek(0)
                pytest.fail(log.read().decode(errors="replace")[-3000:])
            yield server
        finally:
            child.kill()
