"""The models whose decoding is measured, and a folder that keeps what is made of them."""

import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import snapshot_download

from weft_server import MODEL

# Llama 3.2 1B's.
EMBED, LAYERS, HEADS, KV_HEADS, HEAD_DIM, MLP, VOCAB = 2048, 16, 32, 8, 64, 8192, 128256


def kept(path: Path, write: Callable[[Path], object]) -> Path:
    """Writes the file or folder unless it exists. An interrupted one never gets the name."""
    if not path.exists():
        partial = path.with_name(f"partial-{path.name}")
        shutil.rmtree(partial, ignore_errors=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        write(partial)
        partial.rename(path)
    return path


def smol_lm() -> Path:
    return Path(snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"]))


def write_random_weights(path: Path) -> None:
    import torch
    from safetensors.torch import save_file

    layer = {
        "input_layernorm": (EMBED,),
        "self_attn.q_proj": (HEADS * HEAD_DIM, EMBED),
        "self_attn.k_proj": (KV_HEADS * HEAD_DIM, EMBED),
        "self_attn.v_proj": (KV_HEADS * HEAD_DIM, EMBED),
        "self_attn.o_proj": (EMBED, HEADS * HEAD_DIM),
        "post_attention_layernorm": (EMBED,),
        "mlp.gate_proj": (MLP, EMBED),
        "mlp.up_proj": (MLP, EMBED),
        "mlp.down_proj": (EMBED, MLP),
    }
    shapes = {"embed_tokens": (VOCAB, EMBED), "norm": (EMBED,)}
    shapes |= {f"layers.{i}.{name}": shape for i in range(LAYERS) for name, shape in layer.items()}
    torch.manual_seed(0)
    weights = {
        f"model.{name}.weight": (
            torch.ones(shape) if len(shape) == 1 else torch.empty(shape).normal_(std=0.02)
        ).bfloat16()
        for name, shape in shapes.items()
    }
    save_file(weights, path, {"format": "pt"})


def write_random_llama(folder: Path) -> None:
    """Its tokenizer is SmolLM2's, which llama.cpp's converter knows, filled up with unused ids."""
    folder.mkdir()
    source = smol_lm()
    config = json.loads((source / "config.json").read_text()) | {
        "hidden_size": EMBED,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": HEADS,
        "num_key_value_heads": KV_HEADS,
        "head_dim": HEAD_DIM,
        "intermediate_size": MLP,
        "vocab_size": VOCAB,
        "tie_word_embeddings": True,
    }
    (folder / "config.json").write_text(json.dumps(config))
    tokenizer = json.loads((source / "tokenizer.json").read_text())
    pieces = tokenizer["model"]["vocab"]
    pieces |= {f"unused{number}": number for number in range(len(pieces), VOCAB)}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    shutil.copyfile(source / "tokenizer_config.json", folder / "tokenizer_config.json")
    write_random_weights(folder / "model.safetensors")


@dataclass(frozen=True)
class ServedModel:
    name: str
    folder: Path  # For its converted forms.

    def original(self) -> Path:
        """A Hugging Face folder, in bfloat16."""
        return smol_lm() if self.name == "135m" else kept(self.folder / "hf", write_random_llama)
