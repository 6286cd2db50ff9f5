"""`weft convert --to orbax` against Orbax's library, and against MaxText if it is installed."""

import json
import os
import shlex
import subprocess
from pathlib import Path

import numpy as np
import orbax.checkpoint as ocp
import pytest
from driver import ROOT, WITHOUT_NETWORK, weft
from families import FAMILIES, GLOBAL, HYBRID, LLAMA3, LOCAL, YARN, family_model
from safetensors.numpy import load_file

MAXTEXT = Path(os.environ.get("WEFT_MAXTEXT_PYTHON", ROOT / ".venv/maxtext/bin/python"))
IDS = [1 + i * i * 7 % 39 for i in range(33)]
TINY = """base_emb_dim=16 base_num_query_heads=4 base_num_kv_heads=2 head_dim=8 base_mlp_dim=24
    vocab_size=40 dtype=float32 max_target_length=16 per_device_batch_size=2 dataset_type=synthetic
    steps=3 learning_rate=0.05 enable_tensorboard=false"""
EXPERTS = "num_experts=4 num_experts_per_tok=2 base_moe_mlp_dim=12"

# Weft trains these, and their models have no form in Transformers.
TRAINED = {
    "default": "decoder_block=default base_num_decoder_layers=2 mlp_activations=[relu]",
    "simple_mlp": "decoder_block=simple_mlp base_num_decoder_layers=2",
    "envy": f"decoder_block=envy base_num_decoder_layers=4 {EXPERTS} interleave_moe_layer_step=2",
    "prediction": f"""decoder_block=deepseek base_num_decoder_layers=3 {EXPERTS} mtp_num_layers=1
        first_num_dense_layers=1 shared_experts=1 kv_lora_rank=10 qk_nope_head_dim=6 v_head_dim=14
        qk_rope_head_dim=4 routed_score_func=sigmoid routed_bias=true routed_bias_update_rate=0.1
        use_deepseek_routing=true""",
}

# What brings each of families.py's models within MaxText's reach. Most have two cycles of layers.
USUAL_LLAMA3 = LLAMA3 | {"factor": 8.0, "high_freq_factor": 4.0}
USUAL_LLAMA3 |= {"original_max_position_embeddings": 8192}
HYBRID_LAYERS = ["linear_attention"] * 2 + HYBRID["layer_types"]
LONG_HYBRID = {"num_hidden_layers": 10, "layer_types": (HYBRID_LAYERS * 3)[:10]}
IMPORTED = {
    "mistral": {"sliding_window": None},
    "mixtral": {},
    "gemma": {},
    "gemma2": {"num_hidden_layers": 4},
    "gemma3_text": {"num_hidden_layers": 14, "layer_types": None, "query_pre_attn_scalar": 6},
    "qwen2": {"rope_parameters": USUAL_LLAMA3},
    "qwen3": {},
    "qwen3_moe": {"norm_topk_prob": True},
    "qwen3_next": LONG_HYBRID | {"shared_expert_intermediate_size": 5},
    "qwen3_5_text": {"num_hidden_layers": 4, "layer_types": HYBRID_LAYERS},
    "qwen3_5_moe_text": {},
    "gpt2": {},
    "gpt_oss": {"num_hidden_layers": 4},
    "llama4_text": {"num_hidden_layers": 4, "num_experts_per_tok": 1}
    | {"rope_parameters": USUAL_LLAMA3},
    "deepseek_v2": {"topk_method": "greedy", "rms_norm_eps": 1e-6},
    "deepseek_v3": {"num_hidden_layers": 4, "rms_norm_eps": 1e-6}
    | {"rope_parameters": YARN | {"mscale": 0.7, "mscale_all_dim": 0.7}},
    "olmo3": {"num_hidden_layers": 8, "layer_types": ([LOCAL] * 3 + [GLOBAL]) * 2}
    | {"rope_parameters": {kind: YARN for kind in (LOCAL, GLOBAL)}},
}
assert IMPORTED.keys() == FAMILIES.keys()


def train(folder, *keys):
    weft(
        "train",
        *TINY.split(),
        *keys,
        f"base_output_directory={folder.parent}",
        f"run_name={folder.name}",
    )
    return folder


def export(source, folder, *more):
    """Returns the arguments that it prints."""
    return shlex.split(weft("convert", source, folder, "--to", "orbax", *more).splitlines()[-1])


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_orbax_reads_an_export(dtype, tmp_path):
    run = train(tmp_path / "run", "base_num_decoder_layers=3")
    export(run, tmp_path / "out", "--dtype", dtype)
    saved = load_file(next(run.glob("checkpoints/2/params*.safetensors")))

    with ocp.CheckpointManager(tmp_path / "out") as manager:
        tree = manager.restore(0)["items"]["params"]["params"]
    found = {".".join(path): values for path, values in ocp.tree.to_flat_dict(tree).items()}
    assert len(found) == 12
    for name, values in found.items():
        if ".layers." in name:
            layers = [saved[name.replace(".layers.", f".layers_{i}.")] for i in range(3)]
            expected = np.stack(layers, axis=1)
        else:
            expected = saved[name]
        assert values.dtype.name == dtype
        np.testing.assert_array_equal(values, expected.astype(values.dtype))


@pytest.fixture(scope="module")
def maxtext(tmp_path_factory):
    """Gives MaxText's loss on IDS. One process serves every test, since it is slow to start."""
    if not MAXTEXT.exists():
        pytest.skip("needs MaxText, which benchmarks/maxtext-env installs")
    reading, writing = os.pipe()
    command = [*WITHOUT_NETWORK, MAXTEXT, ROOT / "tests/peers/maxtext_loss.py", str(writing)]
    folder = tmp_path_factory.mktemp("maxtext")
    # Each program runs once, so compiling is all of its cost.
    quick = os.environ | {"XLA_FLAGS": "--xla_backend_optimization_level=0"}
    process = subprocess.Popen(
        command, stdin=subprocess.PIPE, text=True, pass_fds=[writing], cwd=folder, env=quick
    )
    os.close(writing)

    def loss_of(arguments, loader):
        request = {"arguments": arguments, "ids": IDS, "loader": loader}
        print(json.dumps(request), file=process.stdin, flush=True)
        answer = json.loads(answers.readline())
        assert "error" not in answer, answer["error"]
        return answer["loss"]

    with process, os.fdopen(reading) as answers:
        yield loss_of


def our_loss(source, folder):
    (folder / "ids.jsonl").write_text(json.dumps({"text": IDS}))
    keys = [f"load_parameters_path={source}", f"grain_eval_files={folder}/ids.jsonl"]
    keys += ["tokenize_eval_data=false", "dtype=float32", f"max_target_length={len(IDS)}"]
    keys += ["add_bos=false", "add_eos=false", "per_device_batch_size=1"]
    return json.loads(weft("eval", *keys, "--json"))["loss"]


def check(maxtext, source, folder, *keys, loader="training"):
    theirs = maxtext(export(source, folder / "out", *keys), loader)
    ours = our_loss(source, folder)
    print(f"MaxText's loss is {theirs:.7f}, and Weft's {ours:.7f}")
    assert theirs == pytest.approx(ours, rel=2e-6)


@pytest.mark.parametrize("kind", IMPORTED)
def test_maxtext_has_the_loss_of_an_imported_model(kind, maxtext, tmp_path):
    family_model(kind, **IMPORTED[kind]).save_pretrained(tmp_path / "model")
    check(maxtext, tmp_path / "model", tmp_path)


@pytest.mark.parametrize("kind", TRAINED)
def test_maxtext_has_the_loss_of_a_trained_model(kind, maxtext, tmp_path):
    check(maxtext, train(tmp_path / "run", *TRAINED[kind].split()), tmp_path)


@pytest.mark.parametrize(
    ("loader", "scans"), [("training", False), ("serving", False), ("serving", True)]
)
def test_each_of_its_loaders_takes_a_router_bias(loader, scans, maxtext, tmp_path):
    family_model("deepseek_v3", **IMPORTED["deepseek_v3"]).save_pretrained(tmp_path / "model")
    check(maxtext, tmp_path / "model", tmp_path, f"scan_layers={scans}", loader=loader)


def test_an_adapter_is_merged(maxtext, tmp_path):
    base = train(tmp_path / "base", "base_num_decoder_layers=2")
    tuned = train(tmp_path / "tuned", f"load_parameters_path={base}", "lora.lora_rank=2")
    assert abs(our_loss(tuned, tmp_path) - our_loss(base, tmp_path)) > 0.01
    check(maxtext, tuned, tmp_path)
