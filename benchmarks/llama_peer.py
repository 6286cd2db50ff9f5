"""llama.cpp, from a source tree that is built in its folder `build`."""

import json
import os
import subprocess
import sys
from pathlib import Path

from huggingface_hub import snapshot_download

from weft_server import MODEL


def quietly(*command: object) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(done.stderr)
    return done.stdout


class LlamaCpp:
    def __init__(self, source: Path, folder: Path) -> None:
        self.source = source
        self.folder = folder
        self.original = snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"])

    def model(self, kind: str) -> Path:
        path = self.folder / f"{kind}.gguf"
        if path.exists():
            return path
        if kind == "F16":
            converter = self.source / "convert_hf_to_gguf.py"
            quietly(sys.executable, converter, self.original, "--outtype=f16", "--outfile", path)
        else:
            quietly(self.source / "build/bin/llama-quantize", self.model("F16"), path, kind)
        return path

    def speeds(self, kind: str, prompt: int, output: int, requests: int) -> tuple[float, float]:
        """Tokens a second, of prompts and generated, each at the better of its two attentions."""
        threads = len(os.sched_getaffinity(0))
        sizes = ["-npp", prompt, "-ntg", output, "-npl", requests, "-c", requests * 1024]
        command = [self.source / "build/bin/llama-batched-bench", "-m", self.model(kind), *sizes]
        command += ["-t", threads, "-tb", threads, "--output-format", "jsonl"]
        runs = [
            json.loads(quietly(*command, "-fa", flash).strip().splitlines()[-1])
            for flash in ("on", "off")
        ]
        return max(run["speed_pp"] for run in runs), max(run["speed_tg"] for run in runs)

    def as_floats(self, kind: str) -> Path:
        """A Hugging Face folder of the weights that a file stands for. Scoring those leaves out
        llama.cpp's rounding of activations, which is to its advantage."""
        import torch
        from transformers import AutoModelForCausalLM, AutoTokenizer

        path = self.model(kind)
        rounded = AutoModelForCausalLM.from_pretrained(
            path.parent, gguf_file=path.name, dtype=torch.float32
        )
        model = AutoModelForCausalLM.from_pretrained(self.original, dtype=torch.float32)
        model.load_state_dict(rounded.state_dict())
        model.save_pretrained(self.folder / kind)
        AutoTokenizer.from_pretrained(self.original).save_pretrained(self.folder / kind)
        return self.folder / kind
