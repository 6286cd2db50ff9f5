"""Runs the binary, and reads what it writes."""

import base64
import json
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
REFERENCE = Path(os.environ.get("WEFT_REFERENCE_DIR", ROOT.parent / "shared/reference"))
# Goes before a program that would otherwise call out.
WITHOUT_NETWORK = ["unshare", "-n" if os.geteuid() == 0 else "-rn"]

# TensorFlow and its data sets would otherwise look for Google's credentials and buckets.
os.environ.update(NO_GCE_CHECK="true", GCE_METADATA_HOST="127.0.0.1:1", TF_CPP_MIN_LOG_LEVEL="3")


def sample(name):
    path = REFERENCE.parent / "data" / name
    if not path.exists():
        pytest.skip(f"needs {path}")
    return path


def run(program, *arguments, text=""):
    command = [ROOT / "build" / program, *map(str, arguments)]
    done = subprocess.run(command, input=text.encode(), capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


def weft(*arguments, text=""):
    return run("weft", *arguments, text=text).decode()


def logits(checkpoint, ids, *keys):
    prompt = " ".join(map(str, ids))
    own = [f"load_parameters_path={checkpoint}", f"prompt={prompt}", "dtype=float32"]
    raw = run("weft_logits", *own, *keys)
    return np.frombuffer(raw, np.float32).reshape(len(ids), -1)


def documents(*keys):
    """The token ids of each training document, unframed."""
    with tempfile.TemporaryDirectory() as folder:
        plain = ["vocab_size=1000000", "add_bos=false", "add_eos=false"]
        weft("data", "tokenize", *plain, *keys, "--output", folder)
        index = Path(folder, "tokens-00000.idx").read_bytes()
        sizes = np.frombuffer(index, np.int32, int.from_bytes(index[18:26], "little"), 34)
        ids = np.fromfile(Path(folder, "tokens-00000.bin"), np.int32)
    return [part.tolist() for part in np.split(ids, np.cumsum(sizes)[:-1])]


def texts(*keys):
    """Each training document, through a tokenizer whose tokens are the bytes."""
    with tempfile.NamedTemporaryFile("w") as file:
        file.writelines(f"{base64.b64encode(bytes([i])).decode()} {i}\n" for i in range(256))
        file.flush()
        return [bytes(ids).decode() for ids in documents(f"tokenizer_path={file.name}", *keys)]


def write_json_lines(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps({"text": value}) + "\n" for value in values))
    return path
