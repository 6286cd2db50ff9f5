"""Writes tests/fixtures/formats with each format's own library, and what it reads back."""

import io
import json
import shutil
import sys
import tempfile
from pathlib import Path

import folders
import numpy as np
import seeing
import sentencepiece
import tensorstore
import torch
import tuning
import writers
from datasets import Dataset
from datasets import Image as ImageColumn
from driver import ROOT
from families import FAMILIES, PLAIN, family_model
from peft import PeftModel
from PIL import Image, ImageOps
from safetensors.torch import save_file
from samples import random_texts, recipes, sentences, small_tokenizer, their_logits, tiny_model
from tokenizers import normalizers
from transformers import AutoModelForCausalLM, AutoTokenizer

OUT = ROOT / "tests/fixtures/formats"


def dump(path, value):
    path.write_text(json.dumps(value, separators=(",", ":")) + "\n")


def write_records(folder):
    texts = [*sentences(18), *random_texts(2)]
    ids = [[i, *range(i, 2 * i + 1)] for i in range(20)]
    dump(folder / "expected.json", {"texts": texts, "ids": ids})
    for name, write in writers.WRITERS.items():
        write(folder / name, texts)
    for name in ("a.tfrecord", "a.parquet"):
        writers.WRITERS[name](folder / f"ids-{name}", ids)
    writers.megatron(folder / "ids-sentences", ids, np.uint16, 2)
    blocks = [f"{i} " + "loom " * 4000 for i in range(12)]
    writers.array_record(folder / "blocks.array_record", blocks, "group_size:1,uncompressed")


def character_map(folder):
    from sentencepiece import sentencepiece_model_pb2

    rules = folder / "rules.tsv"
    rules.write_text("65 301\tE9\nFB01\t66 69\n3000\t20\n")
    model = io.BytesIO()
    options = {"normalization_rule_tsv": str(rules), "vocab_size": 40, "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(sentences(100)), model_writer=model, **options
    )
    rules.unlink()
    proto = sentencepiece_model_pb2.ModelProto.FromString(model.getvalue())
    return normalizers.Precompiled(proto.normalizer_spec.precompiled_charsmap)


def write_tokenizers(folder):
    texts = [*sentences(3, 1), *random_texts(12, 2), "a\U000105c0b \u180e\u180e x weft wefts"]
    corpus = [*sentences(100), *random_texts(10, 1)]
    expected = {"texts": texts, "tokenizers": {}}
    for name in [*(name for name in recipes() if "True" not in name), "precompiled"]:
        tokenizer = small_tokenizer(name.replace("precompiled", "unigram"), corpus, 320)
        if name == "precompiled":
            tokenizer.normalizer = character_map(folder)
        tokenizer.save(str(folder / f"{name}.json"), pretty=False)
        rows = [tokenizer.encode(text).ids for text in texts]
        expected["tokenizers"][name] = [[ids, tokenizer.decode(ids, False)] for ids in rows]
    dump(folder / "expected.json", expected)


def write_models(folder):
    ids = [i * 7 % 40 for i in range(48)]
    for name in ("llama3", "tied", "mistral"):
        model = tiny_model(name)
        for weights in model.parameters():
            weights.data = weights.data.bfloat16().float()
        logits = torch.tensor(their_logits(model, ids))
        model.bfloat16().save_pretrained(folder / name, max_shard_size="6KB")
        save_file({"logits": logits}, folder / f"{name}.logits")


def write_families(folder):
    ids = [i * 7 % 40 for i in range(48)]
    for kind in FAMILIES:
        model = family_model(kind)
        logits = torch.tensor(their_logits(model, ids)[::4].copy())
        model.bfloat16().save_pretrained(folder / kind)
        (folder / kind / "generation_config.json").unlink()
        save_file({"logits": logits}, folder / f"{kind}.logits")


def write_orbax(folder):
    """Arrays of many chunks, in a tree of several levels. Each element is its own index."""
    store = {"driver": "ocdbt", "base": f"file://{folder}/"}
    store["config"] = {"max_decoded_node_bytes": 300, "max_inline_value_bytes": 50}
    zstd = [{"name": "bytes", "configuration": {"endian": "little"}}, {"name": "zstd"}]
    inner = {"chunk_shape": [2, 3, 2], "codecs": zstd}
    sharded = {"codecs": [{"name": "sharding_indexed", "configuration": inner}]}
    sharded["chunk_grid"] = {"name": "regular", "configuration": {"chunk_shape": [4, 3, 4]}}
    plain = {"chunks": [4, 3], "compressor": {"id": "zstd"}}
    arrays = {
        "params.params.decoder.layers.mlp.wo.kernel": ("zarr3", "float32", [7, 3, 6], sharded),
        "params.params.token_embedder.embedding": ("zarr", "bfloat16", [10, 6], plain),
    }
    with tensorstore.Transaction(atomic=True) as transaction:
        context = tensorstore.Context()
        for name, (driver, dtype, shape, metadata) in arrays.items():
            spec = {"driver": driver, "kvstore": {**store, "path": name}, "metadata": metadata}
            options = {"dtype": dtype, "shape": shape, "transaction": transaction}
            array = tensorstore.open(spec, create=True, context=context, **options).result()
            values = np.arange(np.prod(shape)).reshape(shape).astype(array.dtype.numpy_dtype)
            array.write(values).result()


def write_images(folder):
    """Each kind of file, and its pixels as Pillow shows them over white."""
    plain, exif = Image.open(seeing.noise(folder / "plain.png", 5, 3)), Image.Exif()
    veiled = plain.convert("RGBA")
    veiled.putalpha(plain.getchannel("R"))
    veiled.save(folder / "alpha.png")
    veiled.convert("LA").save(folder / "grey-alpha.png")
    plain.convert("1").save(folder / "bits.png")
    plain.quantize(4).save(folder / "palette.png", transparency=1)
    plain.save(folder / "progressive.jpg", progressive=True)
    plain.convert("CMYK").save(folder / "inks.jpg")
    for ending in ("png", "jpg"):
        plain.convert("L").save(folder / f"grey.{ending}")
        for exif[0x0112] in range(2, 9) if ending == "png" else [6]:
            plain.save(folder / f"turned-{exif[0x0112]}.{ending}", exif=exif)
    expected = {}
    for path in sorted(folder.iterdir()):
        shown = ImageOps.exif_transpose(Image.open(path)).convert("RGBA")
        shown = Image.alpha_composite(Image.new("RGBA", shown.size, "white"), shown).convert("RGB")
        expected[path.name] = {"width": shown.width, "pixels": list(shown.tobytes())}
    dump(folder / "expected.json", expected)


def write_seeing(folder):
    """The logits are of Weft's tiles, which may differ from the processor's by rounding."""
    paths = [seeing.noise(folder / "wide.png", 27, 12), seeing.noise(folder / "small.png", 9, 13)]
    rows = [{"prompt": "?", "completion": path.stem, "image": path.name} for path in paths]
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    held = [row | {"image": {"bytes": (folder / row["image"]).read_bytes()}} for row in rows]
    Dataset.from_list(held).cast_column("image", ImageColumn()).to_parquet(folder / "rows.parquet")
    for kind in seeing.KINDS:
        model, processor = seeing.seeing_model(kind)
        model.save_pretrained(folder / kind)
        processor.tokenizer.save_pretrained(folder / kind)
        prompt, images = "<|image|> or <|image|>?", [Image.open(path) for path in paths]
        inputs = seeing.their_inputs(kind, processor, prompt, images)
        logits = seeing.logits_of(
            model, inputs, seeing.our_sight(folder / kind, prompt, paths, 16)[1]
        )
        tiles = seeing.in_levels(inputs["pixel_values"]).round().byte().permute(0, 2, 3, 1)
        expected = {"tokens": inputs["input_ids"].int(), "tiles": tiles.contiguous()}
        save_file(expected | {"logits": torch.tensor(logits[-3:])}, folder / f"{kind}.expected")
        model.bfloat16().save_pretrained(folder / kind)
        (folder / kind / "generation_config.json").unlink()


def write_tuning(folder):
    tokenizer = seeing.tokenizer_of("llama4")
    tokenizer.chat_template = (
        "<bos>{% for m in messages %}{{ m.role[0] }}:{{ m.content }}<|eot|>{% endfor %}"
        "{% if add_generation_prompt %}a:{% endif %}"
    )
    tokenizer.save_pretrained(folder / "base")
    family_model("mistral", vocab_size=270).bfloat16().save_pretrained(folder / "base")
    (folder / "base/generation_config.json").unlink()

    def model(has_adapter):
        base = AutoModelForCausalLM.from_pretrained(folder / "base", dtype=torch.float32)
        return (
            tuning.adapted(base, r=2, lora_alpha=1, init_lora_weights=False)
            if has_adapter
            else base
        )

    model(True).save_pretrained(folder / "adapter")
    (folder / "adapter/README.md").unlink()
    settings = json.loads((folder / "adapter/adapter_config.json").read_text())
    dump(folder / "adapter/adapter_config.json", settings | {"base_model_name_or_path": None})
    expected = {}
    for name, answers in {"sft": ["completion"], "dpo": ["chosen", "rejected"]}.items():
        rows = tuning.examples(*answers, letters=8)
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        for suffix in ("", "-lora"):
            steps = tuning.their_steps(model(bool(suffix)), rows, 0.01, tokenizer)
            expected[name + suffix] = {
                key: [s[key] for s in steps] for key in ("loss", "grad_norm")
            }
    dump(folder / "expected.json", expected)


def write_preferences(folder):
    """TRL's steps and its evaluation after them, from the model and the adapter of `tuning`."""
    tokenizer = AutoTokenizer.from_pretrained(OUT / "tuning/base")
    pairs = [json.loads(line) for line in (OUT / "tuning/dpo.jsonl").read_text().splitlines()]
    labelled = tuning.labelled(letters=4)
    (folder / "kto.jsonl").write_text("".join(json.dumps(row) + "\n" for row in labelled))
    tokenizer.pad_token = tokenizer.eos_token
    orpo = {"beta": 0.5, "per_device_eval_batch_size": 1}
    kto = {"beta": 0.2, "desirable_weight": 0.8, "undesirable_weight": 1.5}
    kto |= {"per_device_train_batch_size": 4, "per_device_eval_batch_size": 4}
    halves = {"per_device_train_batch_size": 2, "per_device_eval_batch_size": 2}
    expected = {}
    for name, rows, options in [
        ("dpo", pairs, {}),
        ("orpo", pairs, orpo),
        ("orpo-lora", pairs, orpo),
        ("kto", labelled, kto),
        ("kto-lora", labelled, kto),
        ("kto-accumulated", labelled, kto | halves | {"gradient_accumulation_steps": 2}),
    ]:
        model = AutoModelForCausalLM.from_pretrained(OUT / "tuning/base", dtype=torch.float32)
        if name.endswith("lora"):
            model = PeftModel.from_pretrained(model, OUT / "tuning/adapter", is_trainable=True)
        run = tuning.their_run(name.split("-")[0], model, rows, 0.01, tokenizer, **options)
        steps = run.state.log_history[: tuning.STEPS]
        keys = ["loss", "grad_norm", "rewards/chosen", "rewards/rejected", "kl"]
        expected[name] = {
            key: [s[key] for s in steps if key in s] for key in keys if any(key in s for s in steps)
        }
        expected[name]["eval_loss"] = run.evaluate()["eval_loss"]
    dump(folder / "expected.json", expected)


def write_folders(folder):
    for name, contents in folders.model_files().items():
        (folder / name).write_bytes(contents)
    cases = folders.cases()
    with tempfile.TemporaryDirectory() as scratch:
        for number, case in enumerate(cases):
            place = folders.write_case(case, OUT, Path(scratch, str(number)))
            case |= folders.their_reading(place, folders.TEXTS)
    dump(folder / "expected.json", {"texts": folders.TEXTS, "cases": cases})


def write_adapters(folder):
    """Gemma 2 ties its tables, scales its embedding and its queries, and caps its logits."""
    tokenizer = AutoTokenizer.from_pretrained(OUT / "tuning/base")
    tokenizer.save_pretrained(folder / "base")
    base = family_model("gemma2", vocab_size=270, num_hidden_layers=4)
    base.bfloat16().save_pretrained(folder / "base")
    (folder / "base/generation_config.json").unlink()
    rows = [json.loads(line) for line in (OUT / "tuning/sft.jsonl").read_text().splitlines()]
    expected = {}
    for name, arguments in tuning.VARIANTS.items():
        base = AutoModelForCausalLM.from_pretrained(folder / "base", dtype=torch.float32, **PLAIN)
        model = tuning.variant(base, *arguments)
        model.save_pretrained(folder / name, save_embedding_layers=name in ("head", "resized"))
        (folder / name / "README.md").unlink()
        settings = json.loads((folder / name / "adapter_config.json").read_text())
        dump(folder / name / "adapter_config.json", settings | {"base_model_name_or_path": None})
        expected[name] = {"before": tuning.their_loss(model, rows, tokenizer).item()}
        expected[name] |= tuning.pefts_steps(model, rows, 0.01, tokenizer)
        expected[name]["after"] = tuning.their_loss(model, rows, tokenizer).item()
    base = AutoModelForCausalLM.from_pretrained(folder / "base", dtype=torch.float32, **PLAIN)
    for name, weights in base.state_dict().items():
        if name.endswith("_proj.weight"):
            step = weights.abs().amax(1, keepdim=True) / 127
            weights.copy_((weights / step).round() * step)
    model = PeftModel.from_pretrained(base, folder / "dora", is_trainable=True)
    expected["dora-int8"] = tuning.pefts_steps(model, rows, 0.01, tokenizer)
    dump(folder / "expected.json", expected)


if __name__ == "__main__":
    writes = [write_records, write_tokenizers, write_models, write_families, write_orbax]
    writes += [write_images, write_seeing, write_tuning, write_preferences]
    for write in [*writes, write_folders, write_adapters]:
        place = OUT / write.__name__.removeprefix("write_")
        if place.name in (sys.argv[1:] or [place.name]):
            shutil.rmtree(place, ignore_errors=True)
            place.mkdir(parents=True)
            write(place)
