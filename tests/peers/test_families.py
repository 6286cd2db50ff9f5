"""Every family against Transformers, in each direction by itself."""

import csv
import json

import numpy as np
import pytest
import torch
from driver import ROOT, logits, weft
from families import FAMILIES, PLAIN, config_of, family_model, stirred
from safetensors.torch import load_file, save_file
from samples import their_logits
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoTokenizer,
)
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

IDS = [i * i * 7 % 40 for i in range(150)]
with (ROOT / "tests/families.tsv").open() as table:
    OURS = {row["name"]: row for row in csv.DictReader(table, delimiter="\t")}


def load(name):
    model, report = AutoModelForCausalLM.from_pretrained(
        name, dtype=torch.float32, output_loading_info=True, **PLAIN
    )
    assert not any(report.values())
    return model


def check(checkpoint, model):
    expected = their_logits(model, IDS)
    found = np.abs(logits(checkpoint, IDS) - expected).max()
    print(f"{model.config.model_type}: off by {found:.1e}, in logits to {expected.max():.1f}")
    assert found < 1e-4


def change_config(folder, change):
    path = folder / "config.json"
    path.write_text(json.dumps(change(json.loads(path.read_text()))))


@pytest.mark.parametrize("kind", FAMILIES)
def test_import(kind, tmp_path):
    model = family_model(kind)
    model.save_pretrained(tmp_path)
    check(tmp_path, model)


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("deepseek_v3", {"rope_interleave": False, "norm_topk_prob": False, "topk_group": 3}),
        ("deepseek_v3", {"first_k_dense_replace": 0, "rope_parameters": None}),
        ("deepseek_v2", {"topk_method": "greedy", "n_group": None, "topk_group": None}),
        ("qwen3_moe", {"norm_topk_prob": True}),
        ("gpt2", {"tie_word_embeddings": False, "n_inner": None}),
        ("gemma", {"tie_word_embeddings": False}),
        ("llama4_text", {"interleave_moe_layer_step": 1, "rope_parameters": None}),
    ],
)
def test_import_of_variants(kind, changes, tmp_path):
    model = family_model(kind, **changes)
    model.save_pretrained(tmp_path)
    check(tmp_path, model)


def test_import_of_experts_in_one_tensor(tmp_path):
    model = family_model("qwen3_5_moe_text")
    model.save_pretrained(tmp_path, save_original_format=False)
    assert "model.layers.0.mlp.experts.gate_up_proj" in load_file(tmp_path / "model.safetensors")
    check(tmp_path, model)


def test_temperature_tuning_past_8192_tokens(tmp_path):
    """Sums over so many keys round by 1e-4, so this compares with the size of the effect."""
    model, ids = family_model("llama4_text", no_rope_layer_interval=1), (IDS * 56)[:8300]
    model.save_pretrained(tmp_path)
    model.set_attn_implementation("sdpa")
    expected = their_logits(model, ids)
    effect = np.abs(logits(tmp_path, ids, "temperature_tuning=false") - expected).max()
    assert np.abs(logits(tmp_path, ids) - expected).max() < effect / 200


@pytest.mark.parametrize("name", [name for name in OURS if name not in ("moba", "envy")])
def test_export(name, tmp_path):
    sizes = "base_emb_dim=32 base_mlp_dim=20 base_num_query_heads=4 base_num_kv_heads=2"
    sizes += (
        f" head_dim={8 if name == 'gpt3' else 12} base_num_decoder_layers={OURS[name]['layers']}"
    )
    run = "vocab_size=40 max_target_length=32 learning_rate=0.02 steps=6 run_name=run"
    run += " dataset_type=synthetic"
    weft("train", *f"{sizes} {run} base_output_directory={tmp_path} {OURS[name]['keys']}".split())
    weft("convert", tmp_path / "run", tmp_path / "hf", "--to", "hf")
    check(tmp_path / "run", load(tmp_path / "hf"))


@pytest.mark.parametrize(
    ("kind", "text", "vision"),
    [
        ("gemma3", "gemma3_text", {"image_size": 28, "patch_size": 14}),
        ("llama4", "llama4_text", {"image_size": 28, "patch_size": 14}),
    ],
)
def test_the_text_part_of_a_model_that_sees(kind, text, vision, tmp_path):
    vision |= {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    vision |= {"num_attention_heads": 2, "projector_input_dim": 8, "projector_output_dim": 8}
    config = AutoConfig.for_model(kind, text_config=config_of(text), vision_config=vision)
    model = stirred(AutoModelForImageTextToText.from_config(config, **PLAIN))
    model.save_pretrained(tmp_path)
    check(tmp_path, model)


def test_mxfp4(tmp_path):
    model = family_model("gpt_oss", hidden_size=64, intermediate_size=32)
    for weights in model.parameters():
        weights.data *= 0.5
    model.save_pretrained(tmp_path)
    tensors = load_file(tmp_path / "model.safetensors")
    for name, weights in model.state_dict().items():
        if name.endswith(("experts.gate_up_proj", "experts.down_proj")):
            experts, inputs, outputs = tensors.pop(name).shape
            blocks = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
            scales = torch.randint(120, 124, blocks.shape[:3], dtype=torch.uint8)
            tensors |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
            weights.copy_(convert_moe_packed_tensors(blocks, scales))
    save_file(tensors, tmp_path / "model.safetensors")
    change_config(tmp_path, lambda old: old | {"quantization_config": {"quant_method": "mxfp4"}})
    check(tmp_path, model)


def test_block_fp8_with_a_layer_for_multi_token_prediction(tmp_path):
    family_model("deepseek_v3").save_pretrained(tmp_path / "plain")
    family_model("deepseek_v3").save_pretrained(tmp_path)
    plain = load_file(tmp_path / "model.safetensors")
    packed = plain | {"model.layers.2.enorm.weight": torch.ones(16)}
    for name in [name for name in plain if "proj" in name]:
        rows, columns = plain[name].shape
        factors = torch.rand(-(-rows // 4), -(-columns // 6)) / 100 + 0.005
        spread = factors.repeat_interleave(4, 0).repeat_interleave(6, 1)[:rows, :columns]
        packed[name] = (plain[name] / spread).to(torch.float8_e4m3fn)
        packed[f"{name}_scale_inv"] = factors
        plain[name] = packed[name].float() * spread
    save_file(plain, tmp_path / "plain/model.safetensors", {"format": "pt"})
    save_file(packed, tmp_path / "model.safetensors")
    settings = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [4, 6]}
    change_config(tmp_path, lambda old: old | {"quantization_config": settings})
    check(tmp_path, load(tmp_path / "plain"))


def test_gpt2_generates_the_same_text():
    name, prompt = "openai-community/gpt2", "The old weaver sat down at her loom and"
    tokenizer = AutoTokenizer.from_pretrained(name)
    ids = tokenizer.encode(prompt)
    whole = load(name).generate(torch.tensor([ids]), max_new_tokens=64, do_sample=False)[0]
    assert len(whole) == len(ids) + 64
    keys = [f"load_parameters_path=hf://{name}", f"max_target_length={len(whole)}"]
    expected = f"Input `{prompt}` -> `{tokenizer.decode(whole[len(ids) :])}`\n"
    assert weft("decode", *keys, f"prompt={prompt}") == expected
