import json

import numpy as np
import pytest
import torch
from driver import logits, sample, weft
from samples import their_logits, tiny_model
from transformers import AutoModelForCausalLM, AutoTokenizer

SMOL = "HuggingFaceTB/SmolLM2-135M"
PROMPT = "The old weaver sat down at her loom and"
IDS = [i * 7 % 40 for i in range(100)]


def load(name):
    model, report = AutoModelForCausalLM.from_pretrained(
        name, dtype=torch.float32, output_loading_info=True
    )
    assert not any(report.values())
    return model


def difference(checkpoint, model, ids):
    found = np.abs(logits(checkpoint, ids) - their_logits(model, ids)).max()
    print(f"largest difference of logits: {found:.1e}")
    return found


@pytest.mark.parametrize("name", ["llama3", "tied", "mistral"])
def test_a_tiny_model_is_imported(name, tmp_path):
    model = tiny_model(name)
    model.save_pretrained(tmp_path, max_shard_size="8KB")
    assert difference(tmp_path, model, IDS) < 1e-3


@pytest.mark.parametrize(
    "keys",
    [
        "rope_type=llama3.1 rope_max_timescale=500000 rope_scale_first_length=64",
        "rope_type=llama3.1 rope_use_scale=false logits_via_embedding=true",
        "decoder_block=mistral mlp_activations=[gelu,linear] rope_min_timescale=2",
    ],
)
def test_a_model_that_weft_trained_is_exported(keys, tmp_path):
    sizes = "base_emb_dim=32 base_mlp_dim=48 base_num_decoder_layers=2 base_num_query_heads=4"
    run = "base_num_kv_heads=2 head_dim=12 vocab_size=40 max_target_length=32 learning_rate=0.03"
    place = f"dataset_type=synthetic steps=8 base_output_directory={tmp_path} run_name=run"
    weft("train", *f"{sizes} {run} {place} {keys}".split())
    weft("convert", tmp_path / "run", tmp_path / "hf", "--to", "hf")
    assert difference(tmp_path / "run", load(tmp_path / "hf"), IDS) < 1e-3

    # What Transformers 4 reads is enough too.
    path = tmp_path / "hf/config.json"
    config = json.loads(path.read_text())
    path.write_text(json.dumps({k: v for k, v in config.items() if k != "rope_parameters"}))
    assert difference(tmp_path / "run", load(tmp_path / "hf"), IDS) < 1e-3


def test_smollm2_gives_the_same_logits_and_text():
    model, tokenizer = load(SMOL), AutoTokenizer.from_pretrained(SMOL)
    ids = tokenizer.encode(PROMPT)
    whole = model.generate(torch.tensor([ids]), max_new_tokens=64, do_sample=False)[0].tolist()
    assert len(whole) == len(ids) + 64
    assert difference(f"hf://{SMOL}", model, whole) < 1e-3
    keys = [f"load_parameters_path=hf://{SMOL}", f"max_target_length={len(whole)}"]
    expected = f"Input `{PROMPT}` -> `{tokenizer.decode(whole[len(ids) :])}`\n"
    assert weft("decode", *keys, "dtype=float32", f"prompt={PROMPT}") == expected


def test_smollm2_is_trained_and_exported(tmp_path):
    data = sample("c4/c4-train-00000-of-01637.parquet")
    run = "steps=20 per_device_batch_size=1 max_target_length=128 learning_rate=1e-4 run_name=run"
    place = [f"base_output_directory={tmp_path}", "save_checkpoint_on_start=false"]
    weft("train", f"load_parameters_path=hf://{SMOL}", f"hf_path={data}", *place, *run.split())
    weft("convert", tmp_path / "run", tmp_path / "hf", "--to", "hf", "--dtype", "float32")
    ids = AutoTokenizer.from_pretrained(tmp_path / "hf").encode(PROMPT)
    assert ids == AutoTokenizer.from_pretrained(SMOL).encode(PROMPT)
    assert difference(tmp_path / "run", load(tmp_path / "hf"), ids) < 1e-3
    assert difference(tmp_path / "run", load(SMOL), ids) > 0.1
