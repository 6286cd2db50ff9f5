"""Makes the small files and earlier runs that the manual's commands take for granted."""

import json
import random
import shutil
import string
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FORMATS = ROOT / "tests/fixtures/formats"

# Its sizes divide by every mesh in the manual that runs on one machine.
TINY_MODEL = (
    "base_emb_dim=64 base_mlp_dim=128 base_num_decoder_layers=2 base_num_query_heads=4 "
    "base_num_kv_heads=2 head_dim=16 max_target_length=32"
)
RUN = (
    f"{TINY_MODEL} vocab_size=512 tokenizer_path=tokenizer.model dtype=float32 "
    "per_device_batch_size=1 steps=2 base_output_directory=runs grain_train_files=data/a.txt"
)
C4_CARD = """---
configs:
- config_name: en
  data_files:
  - split: train
    path: en/*.jsonl
---
"""
EARLIER_COMMANDS = """
weft tokenizer train run.yml grain_train_files=data/a.txt
weft train run.yml grain_train_files=data/a.txt run_name=first
weft train run.yml grain_train_files=data/a.txt run_name=second remat_policy=full
"""


def documents():
    """Made-up words, enough of them for a vocabulary of 8,192."""
    chance = random.Random(0)
    words = ["".join(chance.choices(string.ascii_lowercase, k=6)) for _ in range(4000)]
    return [" ".join(chance.choices(words, k=12)) for _ in range(1000)]


def write_inputs(folder):
    lines = [json.dumps({"text": text}) for text in documents()]
    written = {
        "run.yml": "\n".join(pair.replace("=", ": ") for pair in RUN.split()),
        "data/a.txt": "\n".join(documents()),
        "data/a.jsonl": "\n".join(lines),
        "data/held-out.jsonl": "\n".join(lines[:4]),
        "allenai/c4/README.md": C4_CARD,
        "allenai/c4/en/a.jsonl": "\n".join(lines),
    }
    copied = {
        "web/a.parquet": "records/a.parquet",
        "code/a.jsonl.zst": "records/a.jsonl.zst",
        "loom.jpg": "images/progressive.jpg",
        "captions.parquet": "seeing/rows.parquet",
    }
    for name in [*written, *copied]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
    for name, text in written.items():
        (folder / name).write_text(text + "\n")
    for name, source in copied.items():
        shutil.copy(FORMATS / source, folder / name)
    shutil.copytree(FORMATS / "seeing/gemma3", folder / "tiny-gemma3")
    shutil.copytree(ROOT / "configs", folder / "configs")
    (folder / "build").symlink_to(ROOT / "build")
