"""GGUF exports in llama.cpp, and their blocks against the gguf package."""

import json

import gguf
import numpy as np
import pytest
import torch
from driver import documents, logits, sample, weft, write_json_lines
from families import (
    EXPERTS,
    GLOBAL,
    LLAMA3,
    LOCAL,
    PLAIN,
    SIZES,
    TWO_ROPES,
    YARN,
    config_of,
    stirred,
)
from llama_cpp import serving
from samples import random_texts, sentences
from tokenizers import Regex, Tokenizer, decoders, models, trainers
from tokenizers import pre_tokenizers as pre
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
END = "<|endoftext|>"
PROMPT = "The old weaver sat down at her loom, and followed the red thread"
VOCABULARY = 100

# Rows are whole blocks, so that every matrix can be quantized.
WIDE = {"hidden_size": 32, "intermediate_size": 64, "head_dim": 8, "vocab_size": VOCABULARY}
WIDE |= {"max_position_embeddings": 256}
ROUTED = {"moe_intermediate_size": 32}
LATENT = ROUTED | {"kv_lora_rank": 32, "qk_nope_head_dim": 32, "rms_norm_eps": 1e-6}
HYBRID = {"linear_key_head_dim": 16, "linear_value_head_dim": 16, "linear_num_value_heads": 6}
HYBRID |= {"head_dim": 16, "partial_rotary_factor": 0.5}
SHARED = ROUTED | {"shared_expert_intermediate_size": 96, "norm_topk_prob": True}
BLENDED = LLAMA3 | {"high_freq_factor": 4.0}
STRETCHED = {"rope_type": "linear", "rope_theta": 1000.0, "factor": 2.0}


def cycles(period, layers):
    kinds = [GLOBAL if (layer + 1) % period == 0 else LOCAL for layer in range(layers)]
    return {"num_hidden_layers": layers, "layer_types": kinds}


MODELS = {
    "llama2": ("llama", {"head_dim": 16}),
    "llama3": ("llama", {"rope_parameters": BLENDED, "tie_word_embeddings": True}),
    "llama-linear": ("llama", {"rope_parameters": STRETCHED}),
    "llama-yarn": ("llama", {"rope_parameters": YARN | {"attention_factor": 1.3}}),
    "mistral": ("mistral", {"sliding_window": 200}),
    "mixtral": ("mixtral", {}),
    "gemma": ("gemma", {"head_dim": 16}),
    "gemma2": ("gemma2", {"head_dim": 16}),
    "gemma2-27b": ("gemma2", {"head_dim": 16, "num_hidden_layers": 46}),
    "gemma3": ("gemma3_text", cycles(6, 7)),
    "gemma3-27b": ("gemma3_text", cycles(6, 62) | {"head_dim": 16}),
    "qwen2": ("qwen2", {"rope_parameters": None}),
    "qwen3": ("qwen3", {"head_dim": 16}),
    "qwen3_moe": ("qwen3_moe", EXPERTS | ROUTED | {"norm_topk_prob": True}),
    "qwen3_next": ("qwen3_next", HYBRID | SHARED),
    "qwen3_5": ("qwen3_5_text", HYBRID),
    "qwen3_5_moe": ("qwen3_5_moe_text", HYBRID | SHARED),
    "gpt2": ("gpt2", {"n_inner": 64}),
    "olmo3": (
        "olmo3",
        cycles(4, 5)
        | {"attention_bias": False, "tie_word_embeddings": True}
        | {"rope_parameters": {LOCAL: TWO_ROPES[LOCAL], GLOBAL: YARN | {"rope_theta": 50.0}}},
    ),
    "gpt_oss": ("gpt_oss", {"swiglu_limit": 7.0, "rope_parameters": YARN}),
    "llama4": (
        "llama4_text",
        {"num_hidden_layers": 4, "no_rope_layer_interval": 4, "attention_chunk_size": 8192}
        | {"intermediate_size": 32, "intermediate_size_mlp": 64, "rope_parameters": BLENDED},
    ),
    "deepseek_v2": ("deepseek_v2", LATENT | {"topk_method": "greedy"}),
    "deepseek_v3": ("deepseek_v3", LATENT | {"q_lora_rank": 32, "n_routed_experts": 9}),
}


def save_tokenizer(folder, splitter, corpus=(), size=0, alphabet=None, **options):
    tokenizer = Tokenizer(models.BPE(**options))
    tokenizer.pre_tokenizer, tokenizer.decoder = splitter, decoders.ByteLevel()
    alphabet = alphabet or pre.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=size, special_tokens=[END], initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(corpus, trainer)
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token=END).save_pretrained(folder)


def save_model(name, folder):
    """Its tokens are the printable ASCII characters, and it never chooses another id."""
    kind, changes = MODELS[name]
    keys = WIDE | changes | {"bos_token_id": None, "eos_token_id": 0}
    config = (
        AutoConfig.for_model(kind, **SIZES | keys) if kind == "llama" else config_of(kind, **keys)
    )
    model = stirred(AutoModelForCausalLM.from_config(config, **PLAIN))
    for own, weights in model.state_dict().items():
        # Otherwise so many layers would magnify rounding until nothing could be compared.
        if name.endswith("27b") and "post_" in own:
            weights.copy_((weights * 0.25 - 0.75).bfloat16())
    model.lm_head.weight.data[[0, *range(96, VOCABULARY)]] = 0
    model.save_pretrained(folder)
    save_tokenizer(folder, pre.ByteLevel(False), alphabet=["Ġ", *map(chr, range(33, 127))])
    return folder


def export(source, folder, *options):
    path = folder / ("_".join(["model", *options[1:2]]) + ".gguf")
    weft("convert", source, path, *options)
    return path


def our_text(model, prompt, prompt_tokens, count):
    keys = [f"load_parameters_path={model}", f"max_target_length={prompt_tokens + count}"]
    said = weft("decode", *keys, f"prompt={prompt}", "dtype=float32")
    return said.removeprefix(f"Input `{prompt}` -> `").removesuffix("`\n")


def clear_prompt(model, count):
    """One after which Weft meets no tie so near that float16 could break it, and Weft's text."""
    tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
    for prompt in (PROMPT[cut:] for cut in range(20)):
        text = our_text(model, prompt, len(prompt), count)
        best = np.sort(logits(model, tokenizer.encode(prompt + text).ids)[len(prompt) - 1 : -1])
        if len(text) == count and (best[:, -1] - best[:, -2]).min() > 0.01:
            return prompt, text
    pytest.fail("every prompt meets a near tie")


def errors_of_scores(file, model, count=24):
    """For each step, the RMS error of the log-probabilities, as a share of their spread."""
    with serving(file) as server:
        ids = server.tokenize(PROMPT, add_special=True)
        tokens, theirs = server.scores(ids, count, VOCABULARY)
    ours = torch.tensor(logits(model, ids + tokens[:-1])[len(ids) - 1 :]).log_softmax(-1).numpy()
    errors = np.sqrt(np.mean((theirs - ours) ** 2, 1)) / ours.std()
    print(
        f"{file.parent.name}/{file.name}: median {np.median(errors):.1e}, most {errors.max():.1e}"
    )
    return errors


@pytest.mark.parametrize("name", MODELS)
def test_family(name, tmp_path):
    model = save_model(name, tmp_path / "model")
    prompt, text = clear_prompt(model, 24)
    with serving(export(model, tmp_path)) as server:
        assert server.complete(prompt, 24)["content"] == text
    # llama.cpp looks GELU up in a table of float16.
    bound = 2e-3 if name.startswith(("gemma", "gpt2")) else 1e-4
    assert errors_of_scores(export(model, tmp_path, "--dtype", "f32"), model).max() < bound
    # At some steps, rounding sends a token to other experts.
    assert np.median(errors_of_scores(export(model, tmp_path, "--quantize", "q8_0"), model)) < 0.2


def test_a_run_whose_rope_pairs_neighbours_and_whose_adapter_is_merged(tmp_path):
    base = save_model("llama3", tmp_path / "model")
    data = write_json_lines(tmp_path / "a.jsonl", [PROMPT] * 64)
    keys = f"load_parameters_path={base} grain_train_files={data} lora.enable_lora=true steps=4"
    keys += (
        f" learning_rate=0.02 max_target_length=32 base_output_directory={tmp_path} run_name=run"
    )
    weft("train", *keys.split())
    file = export(tmp_path / "run", tmp_path, "--dtype", "f32")
    assert errors_of_scores(file, tmp_path / "run").max() < 1e-4
    assert errors_of_scores(file, base).min() > 0.01


@pytest.mark.parametrize("kind", ["F16", "BF16", "Q8_0", "Q4_0"])
def test_blocks_are_the_gguf_packages(kind, tmp_path):
    model = save_model("mixtral", tmp_path / "model")
    exact = gguf.GGUFReader(export(model, tmp_path, "--dtype", "f32")).tensors
    narrow = gguf.GGUFReader(export(model, tmp_path, "--dtype", kind))
    assert narrow.fields["general.file_type"].contents() == gguf.LlamaFileType[f"MOSTLY_{kind}"]
    for whole, tensor in zip(exact, narrow.tensors, strict=True):
        expected = gguf.quantize(whole.data, tensor.tensor_type)
        assert tensor.data.tobytes() == expected.tobytes(), tensor.name
    assert sum(tensor.tensor_type.name == kind for tensor in narrow.tensors) >= 14


def test_smollm2(tmp_path):
    messages = [{"role": "user", "content": "What is the capital of Japan? Écris-le en 日本語."}]
    rendered = AutoTokenizer.from_pretrained(SMOL).apply_chat_template(
        messages, add_generation_prompt=True, tokenize=False
    )
    file = export(SMOL, tmp_path)
    with serving(file) as server:
        plain = server.complete(PROMPT, 48)
        assert server.ask("/apply-template", messages=messages)["prompt"] == rendered
        chat = server.ask("/v1/chat/completions", messages=messages, temperature=0)
        check_tokens(server, f"hf://{SMOL}", tmp_path)
    assert plain["content"] == our_text(f"hf://{SMOL}", PROMPT, plain["tokens_evaluated"], 48)
    keys = ["dtype=float32", "max_target_length=256", "decode_sampling_strategy=greedy"]
    ours = weft("chat", f"load_parameters_path=hf://{SMOL}", *keys, text=messages[0]["content"])
    assert chat["choices"][0]["finish_reason"] == "stop"
    assert chat["choices"][0]["message"]["content"] == ours.strip()


MARKED = "हिन्दी and cafe\u0301"
AWKWARD = [
    "  two spaces,\ttabs\t\t and\r\nlines \n\n\n   end  ",
    "I'LL say it's WE'RE don't 'Tis camelCaseWords HTTPServer a/b//c\n/d",
    "1 12 123 1234567 3.14159 ١٢٣ ½ x2y  42",
    "naïve Übermaß 日本語のテキスト 한국어 русский ελληνικά",
    MARKED,
    "👩‍👩‍👧 🇫🇷 \xa0nbsp\u3000wide ... ?!?! (a[b]{c}) $5.00 <tag> _x_",
    "def f(x):\n        return x  # done\n\t\n",
]


def check_tokens(server, tokenizer, folder, texts=AWKWARD):
    file = write_json_lines(folder / "texts.jsonl", texts)
    ours = documents(f"grain_train_files={file}", f"tokenizer_path={tokenizer}")
    assert [server.tokenize(text) for text in texts] == ours


def export_tokenizer(tokenizer, size, folder):
    keys = "base_emb_dim=8 base_mlp_dim=8 base_num_decoder_layers=1 head_dim=2 max_target_length=4"
    keys += f" vocab_size={size} steps=1 dataset_type=synthetic tokenizer_path={tokenizer}"
    weft("train", *keys.split(), f"base_output_directory={folder}", "run_name=run")
    return export(folder / "run", folder)


@pytest.mark.parametrize(
    ("name", "size"), [("tokenizer.llama2", 32000), ("tokenizer_llama3.tiktoken", 128256)]
)
def test_tokenizer_files(name, size, tmp_path):
    path = sample(f"tokenizers/{name}")
    texts = [text for text in random_texts(300) if "<" not in text and "\0" not in text]
    with serving(export_tokenizer(path, size, tmp_path)) as server:
        check_tokens(server, path, tmp_path, AWKWARD + (texts if size == 32000 else []))
        assert server.tokenize("", add_special=True) == [1 if size == 32000 else 128000]


@pytest.mark.parametrize("kind", ["LlamaTokenizer", "GemmaTokenizer"])
def test_sentencepiece_as_a_tokenizer_json(kind, tmp_path):
    (tmp_path / "old").mkdir()
    (tmp_path / "old/tokenizer.model").write_bytes(
        sample("tokenizers/tokenizer.llama2").read_bytes()
    )
    names = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<unk>", "mask_token": "<unk>"}
    (tmp_path / "old/tokenizer_config.json").write_text(
        json.dumps({"tokenizer_class": kind} | names)
    )
    AutoTokenizer.from_pretrained(tmp_path / "old").save_pretrained(tmp_path / "new")
    with serving(export_tokenizer(tmp_path / "new", 32064, tmp_path)) as server:
        check_tokens(server, tmp_path / "new", tmp_path, ["a" + text for text in AWKWARD])


ENDINGS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
LEAD = r"[^\r\n\p{L}\p{N}]?"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
REST, SLASHED = (rf" ?[^\s\p{{L}}\p{{N}}]+[\r\n{more}]*|{SPACES}" for more in ("", "/"))
PATTERNS = {
    "dbrx": [rf"{ENDINGS}|{LEAD}\p{{L}}+|\p{{N}}{{1,3}}|{REST}"],
    "qwen2": [rf"{ENDINGS}|{LEAD}\p{{L}}+|\p{{N}}|{REST}"],
    "qwen35": [
        rf"{ENDINGS}|{LEAD}[\p{{L}}\p{{M}}]+|\p{{N}}| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*|{SPACES}"
    ],
    "gpt-4o": [
        rf"{LEAD}{UPPER}*{LOWER}+{ENDINGS}?|{LEAD}{UPPER}+{LOWER}*{ENDINGS}?|\p{{N}}{{1,3}}|{SLASHED}"
    ],
    "tekken": [rf"{LEAD}{UPPER}*{LOWER}+|{LEAD}{UPPER}+{LOWER}*|\p{{N}}|{SLASHED}"],
    "deepseek-v3": [
        r"\p{N}{1,3}",
        "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
        "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\r\n\\p{L}\\p{P}\\p{S}]?"
        "[\\p{L}\\p{M}]+| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+",
    ],
}


@pytest.mark.parametrize("name", ["gpt-2", "smollm", *PATTERNS])
def test_pre_tokenizers(name, tmp_path):
    """The merges are learnt without splitting, so any other split gives other ids."""
    corpus = AWKWARD * 3 + sentences(20)
    save_tokenizer(tmp_path / "own", pre.ByteLevel(False, use_regex=False), corpus, 600)
    tokenizer = Tokenizer.from_file(str(tmp_path / "own/tokenizer.json"))
    steps = [pre.Split(Regex(pattern), "isolated") for pattern in PATTERNS.get(name, [])]
    steps += [pre.Digits(True)] * (name == "smollm")
    tokenizer.pre_tokenizer = pre.Sequence(
        [*steps, pre.ByteLevel(False, use_regex=name not in PATTERNS)]
    )
    tokenizer.model.ignore_merges = name == "tekken"
    tokenizer.add_tokens(["<tag>"])
    tokenizer.save(str(tmp_path / "own/tokenizer.json"))
    file = export_tokenizer(tmp_path / "own", 640, tmp_path)
    assert gguf.GGUFReader(file).fields["tokenizer.ggml.pre"].contents() == name
    # In these two patterns, llama.cpp's b9222 does not count combining marks as letters.
    texts = [text for text in AWKWARD if text != MARKED or name not in ("gpt-4o", "tekken")]
    with serving(file) as server:
        check_tokens(server, tmp_path / "own", tmp_path, [*texts, f"a {END} b"])
