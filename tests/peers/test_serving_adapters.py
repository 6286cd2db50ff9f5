"""Adapters that PEFT wrote, mixed in one server's batch, against PEFT with each one."""

import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from driver import ROOT
from families import PLAIN, family_model
from transformers import AutoModelForCausalLM
from tuning import variant

sys.path.append(str(ROOT / "benchmarks"))
from weft_server import serving  # noqa: E402

IDS = [i * i * 7 % 40 for i in range(30)]
ATTENTION = r".*\.(self_attn\.(q|k|v|o|q_a|q_b|kv_b)_proj|attn\.c_\w+|linear_attn\.out_proj)"
MLPS = r".*\.mlp\.((gate|up|down)_proj|c_fc|c_proj)"
ADAPTERS = {
    "attention": {"target_modules": ATTENTION, "r": 5, "lora_alpha": 3},
    "mlps": {"target_modules": MLPS, "use_rslora": True},
    "last": {
        "target_modules": r".*\.1\.(self_attn\.o_proj|attn\.c_proj)",
        "r": 17,
        "lora_alpha": 30,
    },
}
DENSE = ["mistral", "qwen2", "gpt2", "gemma3_text"]


def their_scores(model):
    with torch.no_grad():
        scores = model.eval()(torch.tensor([IDS])).logits[0].log_softmax(-1)
    return scores[range(len(IDS) - 1), IDS[1:]].numpy()


def our_scores(server, name):
    request = {"model": name, "prompt": IDS, "max_tokens": 0, "echo": True, "logprobs": 0}
    status, body = server.post("/v1/completions", json.dumps(request).encode())
    assert status == 200, body
    assert json.loads(body)["model"] == name
    return np.array(json.loads(body)["choices"][0]["logprobs"]["token_logprobs"][1:])


@pytest.mark.parametrize("kind", [*DENSE, "deepseek_v3", "qwen3_next"])
def test_each_request_has_the_scores_of_its_own_adapter(kind, tmp_path):
    base = tmp_path / "base"
    family_model(kind, vocab_size=270).save_pretrained(base)
    for file in (ROOT / "tests/fixtures/formats/tuning/base").glob("tokenizer*"):
        shutil.copy(file, base)

    def load():
        return AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32, **PLAIN)

    expected = {"base": their_scores(load())}
    # In a model with experts, PEFT takes the MLPs' names for those of the experts.
    adapters = {name: own for name, own in ADAPTERS.items() if name != "mlps" or kind in DENSE}
    for name, fields in adapters.items():
        model = variant(load(), 0, fields)
        model.save_pretrained(tmp_path / name)
        expected[name] = their_scores(model)
        assert np.abs(expected[name] - expected["base"]).max() > 0.01

    flags = [f"--adapter={name}={tmp_path / name}" for name in adapters]
    keys = ["dtype=float32", "max_target_length=64"]
    with serving(*flags, *keys, model=str(base)) as server, ThreadPoolExecutor(4) as clients:
        found = clients.map(lambda name: our_scores(server, name), expected)
        for name, scores in zip(expected, found, strict=True):
            assert np.abs(scores - expected[name]).max() < 1e-4, name
