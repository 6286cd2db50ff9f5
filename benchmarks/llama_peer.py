"""llama.cpp and its fork ik_llama.cpp, each from a source tree that is built in `build`."""

import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from measurements import run_quietly
from served_models import ServedModel, kept

ATTENTIONS = ("-fa on", "-fa off")
# It interleaves the weights as they load, which llama.cpp does unasked.
IK_SETTINGS = tuple(
    f"-rtr {flags}" for flags in (*ATTENTIONS, "-fa on -ctk bf16 -ctv bf16", "-fa on -mqkv")
)


@dataclass(frozen=True)
class Load:
    prompt: int
    output: int
    requests: int


@dataclass(frozen=True)
class Speeds:
    """In tokens a second."""

    prefill: float
    decode: float


@dataclass(frozen=True)
class Peer:
    name: str
    source: Path
    settings: tuple[str, ...]  # Of which any may be its fastest.

    def speeds(self, gguf: Path, setting: str, loads: set[Load]) -> dict[Load, Speeds]:
        """Loads that differ only in their requests share a process."""
        found = {}
        for prompt, output in sorted({(load.prompt, load.output) for load in loads}):
            counts = sorted(x.requests for x in loads if (x.prompt, x.output) == (prompt, output))
            threads = len(os.sched_getaffinity(0))
            flags = f"-npp {prompt} -ntg {output} -npl {','.join(map(str, counts))} {setting}"
            flags += f" -c {counts[-1] * 1024} -t {threads} -tb {threads}"
            for cells in self._table("-m", str(gguf.resolve()), *flags.split()):
                found[Load(*map(int, cells[:3]))] = Speeds(float(cells[5]), float(cells[7]))
        if found.keys() != loads:
            sys.exit(f"{self.name} gave no speeds for {loads - found.keys()}")
        return found

    def _table(self, *arguments: str) -> list[list[str]]:
        command = [str(self.source.resolve() / "build/bin/llama-batched-bench"), *arguments]
        with tempfile.TemporaryDirectory() as folder:  # The fork leaves a log where it runs.
            done = subprocess.run(
                command, cwd=folder, capture_output=True, text=True, errors="replace"
            )
        if done.returncode != 0:
            sys.exit(f"{' '.join(command)} failed:\n{done.stderr}")
        lines = (done.stdout + done.stderr).splitlines()
        rows = [line.replace("|", " ").split() for line in lines if line.startswith("|")]
        return [cells for cells in rows if cells and cells[0].isdigit()]


def gguf_file(llama_cpp: Path, model: ServedModel, kind: str) -> Path:
    """Made by llama.cpp's own tools. The fork reads the same files."""

    def write(path: Path) -> None:
        if kind == "BF16":
            converter = llama_cpp / "convert_hf_to_gguf.py"
            run_quietly(
                sys.executable, converter, model.original(), "--outtype=bf16", "--outfile", path
            )
        else:
            source = gguf_file(llama_cpp, model, "BF16")
            run_quietly(llama_cpp / "build/bin/llama-quantize", source, path, kind)

    return kept(model.folder / f"{kind}.gguf", write)


def as_floats(model: ServedModel, gguf: Path) -> Path:
    """A Hugging Face folder of the weights that a file stands for. Scoring those leaves out
    llama.cpp's rounding of activations, which is to its advantage."""

    def write(folder: Path) -> None:
        import torch
        from transformers import AutoModelForCausalLM, AutoTokenizer

        rounded = AutoModelForCausalLM.from_pretrained(
            gguf.parent, gguf_file=gguf.name, dtype=torch.float32
        )
        floats = AutoModelForCausalLM.from_pretrained(model.original(), dtype=torch.float32)
        floats.load_state_dict(rounded.state_dict())
        floats.save_pretrained(folder)
        AutoTokenizer.from_pretrained(model.original()).save_pretrained(folder)

    return kept(gguf.with_suffix(""), write)
