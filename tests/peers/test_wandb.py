"""enable_wandb with the real client, which has no network. Its own reader shows the record."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest
from driver import ROOT, WITHOUT_NETWORK

TINY = """base_emb_dim=16 base_num_decoder_layers=1 base_num_query_heads=2 base_num_kv_heads=2
    head_dim=8 base_mlp_dim=24 vocab_size=40 max_target_length=16 per_device_batch_size=2
    dataset_type=synthetic eval_interval=3 eval_steps=1 learning_rate_schedule_steps=20
    run_name=run enable_wandb=true"""
TOKEN = "hf_nobodys_real_token"


@pytest.fixture
def start(tmp_path):
    def started(*keys, beside=(), **variables):
        own = {"HOME": str(tmp_path), "PATH": os.environ["PATH"], "WEFT_PYTHON": sys.executable}
        own |= {"WANDB_MODE": "offline", "WANDB_BASE_URL": "http://127.0.0.1:1"}
        places = [f"base_output_directory={tmp_path}", f"metrics_file={tmp_path}/metrics.jsonl"]
        command = [
            *WITHOUT_NETWORK,
            *beside,
            ROOT / "build/weft",
            "train",
            *TINY.split(),
            *places,
            *keys,
        ]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(
            command, env=own | variables, cwd=tmp_path, process_group=0, **pipes
        )

    return started


def finished(process, status=0):
    output = process.communicate()[0]
    assert process.returncode == status, output
    assert "client has failed" not in output
    return output


def read_back(folder):
    """The records of each .wandb file, oldest first."""
    runs = []
    for path in sorted(folder.glob("run/wandb/offline-run-*/*.wandb")):
        command = [
            *WITHOUT_NETWORK,
            sys.executable,
            "-m",
            "wandb",
            "leet",
            "inspect",
            "--json",
            path,
        ]
        text = subprocess.run(command, capture_output=True, check=True).stdout
        runs.append([json.loads(line) for line in text.splitlines()])
    return runs


def of_type(records, kind):
    return [record[kind] for record in records if record["type"] == kind]


def expect_every_metric(folder, rows):
    """A step's evaluation shares its row."""
    expected = {}
    for line in map(json.loads, (folder / "metrics.jsonl").read_text().splitlines()):
        del line["run_name"]
        expected.setdefault(line.pop("step"), {}).update(line)
    assert any("eval/avg_loss" in row for row in expected.values())
    assert [row["_step"] for row in rows] == list(expected)
    for row in rows:
        own = {name: value for name, value in row.items() if not name.startswith("_")}
        assert own == expected[row["_step"]]


def history(runs):
    return [row["item"] for records in runs for row in of_type(records, "history")]


def test_offline_mode_records_every_metric_and_the_keys(start, tmp_path):
    names = ["wandb_project_name=looms", "wandb_run_name=first try"]
    finished(start("steps=8", *names, f"hf_access_token={TOKEN}", f"prompt=https://a:{TOKEN}@b/"))
    (records,) = read_back(tmp_path)
    expect_every_metric(tmp_path, history([records]))
    run = of_type(records, "run")[0]
    assert (run["project"], run["display_name"]) == ("looms", "first try")
    assert run["config"]["update"]["base_emb_dim"] == 16
    assert of_type(records, "exit")[0]["exit_code"] == 0
    for path in (tmp_path / "run/wandb").rglob("*"):
        assert not path.is_file() or TOKEN.encode() not in path.read_bytes(), path


def test_an_interrupted_run_finishes_and_is_continued(start, tmp_path):
    process = start("steps=1000000")
    next(line for line in process.stdout if "completed step: 4," in line)
    os.killpg(process.pid, signal.SIGINT)
    finished(process, 128 + signal.SIGINT)
    last = json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[-1])["step"]
    finished(start(f"steps={last + 3}"))

    runs = read_back(tmp_path)
    expect_every_metric(tmp_path, history(runs))
    assert [of_type(records, "exit")[0]["exit_code"] for records in runs] == [255, 0]
    assert len({of_type(records, "run")[0]["run_id"] for records in runs}) == 1


def test_a_server_gets_each_step_once(start, tmp_path):
    server = [sys.executable, ROOT / "tests/peers/wandb_server.py", tmp_path / "runs.json"]
    online = {"beside": server, "WANDB_MODE": "online", "WANDB_API_KEY": "0" * 40}
    assert "/team/maxtext/runs/" in finished(start("steps=5", "checkpoint_period=2", **online))
    shutil.rmtree(tmp_path / "run/checkpoints/4")
    assert "resuming at step 3" in finished(start("steps=8", **online))
    (run,) = json.loads((tmp_path / "runs.json").read_text()).values()
    assert [row["_step"] for row in run["history"]] == list(range(8))
    assert run["exit_code"] == 0


def test_a_client_that_cannot_log_in_stops_the_run_at_its_start(start, tmp_path):
    assert "wandb login" in finished(start("steps=2", WANDB_MODE="online"), 1)
    assert not (tmp_path / "metrics.jsonl").exists()
