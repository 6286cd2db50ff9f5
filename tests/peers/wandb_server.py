"""Runs a command beside just enough of a W&B server, on the loopback of a new network namespace.
The first argument is a file that keeps each run's history from one call to the next."""

import gzip
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

STORE = Path(sys.argv[1])
RUNS = json.loads(STORE.read_text()) if STORE.exists() else {}
PROJECT = {"name": "maxtext", "entity": {"name": "team"}}


def answer_query(query, variables):
    name = variables.get("name")
    if "upsertBucket" in query:
        name = name or variables["id"]
        RUNS.setdefault(name, {"history": []})
        return {"upsertBucket": {"bucket": {"id": name, "name": name, "project": PROJECT}}}
    if "historyTail" in query:
        if name not in RUNS:
            return {"model": {"bucket": None}}
        rows = [json.dumps(row) for row in RUNS[name]["history"]]
        bucket = {"id": name, "name": name, "historyTail": json.dumps(rows[-1:])}
        bucket |= {"historyLineCount": len(rows), "summaryMetrics": "{}", "config": "{}"}
        bucket |= {
            "eventsLineCount": 0,
            "logLineCount": 0,
            "eventsTail": "[]",
            "wandbConfig": '{"t": {}}',
        }
        return {"model": {"bucket": bucket}}
    if "createRunFiles" in query:
        return {"createRunFiles": {"runID": "1", "uploadHeaders": [], "files": []}}
    if "viewer" in query:
        return {"viewer": {"id": "1", "entity": "team", "username": "user"}}
    return {}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        answer = {}
        if self.path == "/graphql":
            request = json.loads(body)
            answer = {"data": answer_query(request["query"], request.get("variables") or {})}
        elif self.path.endswith("/file_stream"):
            request, run = json.loads(body), RUNS[self.path.split("/")[-2]]
            rows = request.get("files", {}).get("wandb-history.jsonl", {}).get("content", [])
            run["history"] += map(json.loads, rows)
            run["exit_code"] = request.get("exitcode")
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_):
        pass


subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
threading.Thread(target=server.serve_forever, daemon=True).start()
address = {"WANDB_BASE_URL": f"http://127.0.0.1:{server.server_port}"}
status = subprocess.run(sys.argv[2:], env=os.environ | address).returncode
STORE.write_text(json.dumps(RUNS))
sys.exit(status)
