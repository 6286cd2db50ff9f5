"""Walks each family's config class. Whatever a field is set to, and if it is left out, Weft gives
Transformers' logits or refuses the field by name."""

import csv
import dataclasses
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from driver import ROOT
from families import FAMILIES, GLOBAL, LLAMA3, LOCAL, PLAIN, SIZES, YARN, stirred
from safetensors.torch import load_file, save_file
from samples import their_logits
from transformers import AutoConfig, AutoModelForCausalLM

IDS = [i * i * 7 % 40 for i in range(12)]
KINDS = FAMILIES | {"llama": {}, "seed_oss": {}}
LINEAR = {"rope_type": "linear", "factor": 3.0}
ROPES = [
    {"rope_type": "default"},
    {"type": "linear", "factor": 3.0},
    {"rope_type": "dynamic", "factor": 2.0},
    LINEAR | {"partial_rotary_factor": 0.5},
    {key: value for key, value in LLAMA3.items() if not key.startswith("original")},
    YARN | {"truncate": False, "beta_fast": 4, "attention_factor": 1.3},
    YARN | {"factor": None, "mscale": 1.2, "mscale_all_dim": 0.7},
]
# Transformers reads these from any config.json, or from that of some families.
UNDECLARED = {
    "is_causal": [False],
    "head_dim": [4],
    "sliding_window": [5],
    "sliding_window_pattern": [2],
    "full_attention_interval": [2],
    "rope_theta": [30.0],
    "rope_local_base_freq": [30.0],
    "partial_rotary_factor": [0.5],
    "original_max_position_embeddings": [16],
    "rope_scaling": [LINEAR, YARN, {}],
    "per_layer_config": [{"1": {"hidden_act": "relu", "rms_norm_eps": 0.5}}],
    "layer_types": [[GLOBAL, LOCAL]],
}
OTHER_VALUES = {
    "hidden_act": ["gelu", "relu", "gelu_new"],
    "hidden_activation": ["gelu", "relu"],
    "activation_function": ["gelu", "relu"],
    "topk_method": ["greedy"],
    "mlp_only_layers": [[0]],
    "moe_layers": [[0], []],
    "no_rope_layers": [[0, 1], [1, 1]],
    "use_bidirectional_attention": [True],
    "final_logit_softcapping": [3.0],
    "attn_logit_softcapping": [3.0],
    "q_lora_rank": [5],
    "n_inner": [20],
    "pad_token_id": [3],
    "bos_token_id": [3],
    "eos_token_id": [3],
}
NOT_OF_THE_MODEL = {"transformers_version", "architectures", "dtype", "id2label", "label2id"}
NOT_OF_THE_MODEL |= {"problem_type", "return_dict", "summary_type", "summary_activation"}


def other_values(name, value, layers):
    if name == "layer_types":
        kinds = sorted({*(value or []), GLOBAL, *([] if value else [LOCAL])})
        return [*([kind] * layers for kind in kinds), (value or [LOCAL, GLOBAL])[::-1]]
    if name == "rope_parameters":
        nested = [value | {kind: rope} for kind in (LOCAL, GLOBAL) for rope in ROPES]
        return [LINEAR, *nested] if GLOBAL in value else ROPES
    if name in OTHER_VALUES:
        return OTHER_VALUES[name]
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int):
        return [value * 2 or 1] if value < 100 else [6 if "vocab" not in name else 50]
    if isinstance(value, float):
        return [0.3]
    assert name in UNDECLARED, f"give {name} another value"
    return []


def changes_of(config, saved):
    """Each is a field's name, and a config.json in which that field has changed."""
    for field in dataclasses.fields(config):
        name = field.name
        if name in NOT_OF_THE_MODEL:
            continue
        value = saved.get(name, getattr(config, name))
        for other in other_values(name, value, config.num_hidden_layers):
            yield name, saved | {name: other}
        if value is not None:
            yield name, saved | {name: None}
        # A default that is a real model's size is compared with the table instead.
        is_size = isinstance(field.default, int) and field.default > 20
        if name in saved and (not is_size or "window" in name or "max_pos" in name):
            yield name, {key: value for key, value in saved.items() if key != name}
    older = {key: value for key, value in saved.items() if key != "layer_types"}
    for name, values in UNDECLARED.items():
        for value in values:
            yield name, older | {name: value}
            if "rope" in name:
                yield name, saved | {name: value, "rope_parameters": None}
    for alias, name in config.attribute_map.items():
        if isinstance(saved.get(name), int) and alias not in saved:
            yield alias, saved | {alias: saved[name] * 2}


def save_and_run(fields, folder):
    """Transformers' logits for a model of that config.json, or None if it has no such model."""
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(fields))
    try:
        config = AutoConfig.from_pretrained(folder)
        model = stirred(AutoModelForCausalLM.from_config(config, **PLAIN))
        expected = their_logits(model, IDS)
        model.save_pretrained(folder)
    except Exception:  # Its classes refuse a value with errors of every kind.
        return None
    (folder / "config.json").write_text(json.dumps(fields))
    return expected if np.isfinite(expected).all() else None


def fault_of(name, folder, expected):
    keys = [f"load_parameters_path={folder}", "prompt=" + " ".join(map(str, IDS)), "dtype=float32"]
    done = subprocess.run([ROOT / "build/weft_logits", *keys], capture_output=True)
    if done.returncode != 0:
        message = done.stderr.decode().replace(str(folder), "")
        is_named = name in message or ("rope" in name and "config.json" in message)
        return None if is_named else f"{name} in {folder.name}: {message}"
    error = np.abs(np.frombuffer(done.stdout, np.float32).reshape(len(IDS), -1) - expected).max()
    return None if error < 2e-4 else f"{name} in {folder.name}: the logits are off by {error:.1e}"


@pytest.mark.parametrize("kind", KINDS)
def test_every_field_is_honoured_or_refused_by_name(kind, tmp_path):
    torch.set_num_threads(1)
    config = AutoConfig.for_model(kind, **(SIZES | KINDS[kind]))
    saved = json.loads(config.to_json_string())
    if kind == "gpt2":
        del saved["head_dim"], saved["num_key_value_heads"], saved["intermediate_size"]
    checks = []
    with ThreadPoolExecutor(2) as pool:
        changes = [("nothing", saved), *changes_of(config, saved)]
        for number, (name, fields) in enumerate(changes):
            if any(fields == earlier for _, earlier in changes[:number]):
                continue
            folder = tmp_path / str(number)
            if (expected := save_and_run(fields, folder)) is not None:
                checks.append(pool.submit(fault_of, name, folder, expected))
    assert len(checks) > 40
    assert not (faults := [fault for check in checks if (fault := check.result())]), "\n".join(
        faults
    )


def test_the_table_of_defaults_is_that_of_the_classes():
    with (ROOT / "configs/transformers_defaults.tsv").open() as table:
        rows = list(csv.DictReader(table, delimiter="\t", quoting=csv.QUOTE_NONE))
    assert {row["model_type"] for row in rows} >= set(KINDS)
    for row in rows:
        config, ours = AutoConfig.for_model(row["model_type"]), json.loads(row["defaults"])
        theirs = {field.name: field.default for field in dataclasses.fields(config)}
        if theta := ours.pop("rope_theta", None):
            assert theta == config.rope_parameters.get(GLOBAL, config.rope_parameters)["rope_theta"]
        assert ours == {name: theirs[name] for name in ours}
        sizes = {name for name, value in theirs.items() if isinstance(value, int) and value > 20}
        assert {name for name in sizes - set(ours) if "token_id" not in name} <= {
            "max_window_layers"
        }


@pytest.mark.parametrize("kind", ["llama", "gemma", "gemma2", "gpt2"])
def test_a_saved_head_that_is_not_the_tied_embedding(kind, tmp_path):
    config = AutoConfig.for_model(kind, **(SIZES | KINDS[kind] | {"tie_word_embeddings": True}))
    model = stirred(AutoModelForCausalLM.from_config(config, **PLAIN))
    model.save_pretrained(tmp_path)
    head = model.lm_head.weight.detach().clone()
    head[-1] += 1
    tensors = load_file(tmp_path / "model.safetensors") | {"lm_head.weight": head}
    save_file(tensors, tmp_path / "model.safetensors", {"format": "pt"})
    expected = their_logits(AutoModelForCausalLM.from_pretrained(tmp_path, **PLAIN), IDS)
    assert fault_of("nothing", tmp_path, expected) is None
