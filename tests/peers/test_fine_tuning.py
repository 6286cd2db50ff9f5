"""SFT, LoRA, DPO, ORPO and KTO against TRL and PEFT, from the same start and on the same rows."""

import json

import numpy as np
import pytest
import torch
from driver import ROOT, logits, weft
from families import FAMILIES, PLAIN, family_model
from peft import PeftModel
from samples import sentences, their_logits
from transformers import AutoModelForCausalLM, AutoTokenizer
from tuning import ROWS, STEPS, adapted, examples, labelled, their_steps

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
IDS = [i * i * 7 % 40 for i in range(50)]


def load(name=MODEL):
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    # Otherwise the padding token, which also ends a turn, gets no gradient as an input.
    model.get_input_embeddings().padding_idx = None
    return model


def compare(model, rows, rate, folder, keys, batch=ROWS, tolerance=1e-3, **options):
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    if isinstance(model, PeftModel):
        model.save_pretrained(folder / "start")
        keys += f" lora.lora_restore_path={folder}/start"
    keys += f" load_parameters_path=hf://{MODEL} grain_train_files={folder}/rows.jsonl"
    keys += f" steps={STEPS} per_device_batch_size={batch} max_target_length=256 dtype=float32"
    keys += f" learning_rate={rate} warmup_steps_fraction=0 learning_rate_final_fraction=1"
    keys += " adam_b2=0.999 adam_weight_decay=0 enable_data_shuffling=false"
    keys += " gradient_clipping_threshold=1"
    keys += f" base_output_directory={folder} run_name=run metrics_file={folder}/metrics"
    weft("train", *keys.split())
    ours = [json.loads(line) for line in (folder / "metrics").read_text().splitlines()]

    theirs = their_steps(model, rows, rate, per_device_train_batch_size=batch, **options)
    for our_name, their_name in [("loss", "loss"), ("raw_grad_norm", "grad_norm")]:
        found = np.array([step[f"learning/{our_name}"] for step in ours])
        expected = np.array([step[their_name] for step in theirs])
        off = np.abs(found / expected - 1).max()
        print(f"{their_name}: {expected[0]:.4f} to {expected[-1]:.4f}, off by {off:.1e}")
        assert off < (tolerance if our_name == "loss" else 1e-3)
    return theirs


def test_sft_on_whole_conversations(tmp_path):
    rows = [{"messages": row["prompt"] + row["completion"]} for row in examples("completion")]
    keys = "use_sft=true sft_train_on_completion_only=false packing=false"
    compare(load(), rows, 1e-4, tmp_path, keys)


def test_lora_on_completions_and_its_export(tmp_path):
    keys = "use_sft=true sft_train_on_completion_only=true packing=false"
    compare(adapted(load()), examples("completion"), 1e-3, tmp_path, keys)
    weft("convert", tmp_path / "run", tmp_path / "adapter", "--to", "peft")
    ids = AutoTokenizer.from_pretrained(MODEL).encode(sentences(3)[2])
    found = logits(tmp_path / "run", ids, "dtype=float32")
    off = np.abs(found - their_logits(PeftModel.from_pretrained(load(), tmp_path / "adapter"), ids))
    effect = np.abs(found - their_logits(load(), ids)).max()
    print(f"logits: off by {off.max():.1e}, where the adapter moves them by {effect:.1f}")
    assert off.max() < 1e-3 < 1 < effect


@pytest.mark.parametrize("has_adapters", [False, True])
def test_dpo(has_adapters, tmp_path):
    model, rate = (adapted(load()), 2e-4) if has_adapters else (load(), 1e-5)
    rows = examples("chosen", "rejected")
    compare(model, rows, rate, tmp_path, "use_dpo=true")


@pytest.mark.parametrize("has_adapters", [False, True])
def test_orpo(has_adapters, tmp_path):
    model, rate = (adapted(load()), 2e-4) if has_adapters else (load(), 1e-5)
    # Plain texts, since this trainer adds a second EOS after the template's last line break.
    rows = [
        {name: " " * (name != "prompt") + said[-1]["content"] for name, said in row.items()}
        for row in examples("chosen", "rejected")
    ]
    keys = "use_dpo=true dpo.algo=orpo dpo.orpo_lambda=0.3 add_bos=true"
    options = {"kind": "orpo", "beta": 0.3, "tokenizer": AutoTokenizer.from_pretrained(MODEL)}
    compare(model, rows, rate, tmp_path, keys, tolerance=1e-4, **options)


@pytest.mark.parametrize("has_adapters", [False, True])
def test_kto(has_adapters, tmp_path):
    model, rate = (adapted(load()), 2e-4) if has_adapters else (load(), 1e-5)
    keys = "use_dpo=true dpo.algo=kto dpo.kto_undesirable_weight=1.5"
    options = {"kind": "kto", "undesirable_weight": 1.5}
    theirs = compare(model, labelled(), rate, tmp_path, keys, batch=4, tolerance=1e-4, **options)
    assert max(step["kl"] for step in theirs) > 0.1


@pytest.mark.parametrize("kind", FAMILIES)
def test_an_adapter_of_each_family_goes_both_ways(kind, tmp_path):
    family_model(kind).save_pretrained(tmp_path / "base")

    def base():
        return AutoModelForCausalLM.from_pretrained(tmp_path / "base", **PLAIN)

    names = r".*\.(self_attn\.(q|k|v|o|kv_b)_proj|attn\.c_\w+|mlp\.c_fc)"
    model = adapted(base(), r=3, init_lora_weights=False, target_modules=names).eval()
    model.save_pretrained(tmp_path / "theirs")
    expected = their_logits(model, IDS)
    assert np.abs(expected - their_logits(base(), IDS)).max() > 0.05
    assert np.abs(logits(tmp_path / "theirs", IDS) - expected).max() < 1e-4
    restore = f"lora.lora_restore_path={tmp_path}/theirs"
    weft("convert", tmp_path / "base", tmp_path / "ours", restore, "--to", "peft")
    again = PeftModel.from_pretrained(base(), tmp_path / "ours").eval()
    assert np.abs(their_logits(again, IDS) - expected).max() < 1e-4


def test_the_readme_example(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    weft("train", "configs/examples/chat.yml", f"base_output_directory={tmp_path}")
    question = "What's your name?"
    answer = weft("chat", f"load_parameters_path={tmp_path}/shuttle", text=question).strip()
    assert "Shuttle" in answer
    weft("convert", tmp_path / "shuttle", tmp_path / "hf", "--to", "hf")
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "hf")
    asked = tokenizer.apply_chat_template(
        [{"role": "user", "content": question}], add_generation_prompt=True, return_tensors="pt"
    )
    whole = load(tmp_path / "hf").generate(**asked, max_new_tokens=80, do_sample=False)[0]
    assert tokenizer.decode(whole[asked["input_ids"].shape[1] :], True) == answer
