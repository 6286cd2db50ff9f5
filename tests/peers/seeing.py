"""Tiny models that read images, with their processors, and what Weft makes of the same input."""

import tempfile

import numpy as np
import torch
import transformers
from driver import run
from families import PLAIN, config_of, stirred
from PIL import Image
from safetensors.numpy import load_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

KINDS = ["gemma3", "llama4"]
GEMMA = ["<start_of_turn>", "<end_of_turn>", "<start_of_image>", "<end_of_image>"]
GEMMA += ["<image_soft_token>"]
LLAMA = ["<|header_start|>", "<|header_end|>", "<|eot|>", "<|image_start|>", "<|image_end|>"]
LLAMA += ["<|patch|>", "<|image|>", "<|tile_x_separator|>", "<|tile_y_separator|>"]
TURNS = {
    "gemma3": "<bos><start_of_turn>user\n{}<end_of_turn>\n<start_of_turn>model\n",
    "llama4": "<bos><|header_start|>user<|header_end|>\n\n{}<|eot|>"
    "<|header_start|>assistant<|header_end|>\n\n",
}
MARKS = {"gemma3": "<start_of_image>", "llama4": "<|image|>"}


def tokenizer_of(kind):
    """Bytes, and one token for a blank line, which Gemma's images are set between."""
    pieces = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "ĊĊ"]
    inner = Tokenizer(models.BPE({piece: i for i, piece in enumerate(pieces)}, [("Ċ", "Ċ")]))
    inner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    inner.decoder = decoders.ByteLevel()
    is_gemma = kind == "gemma3"
    inner.add_special_tokens(["<bos>", *(GEMMA if is_gemma else LLAMA)])
    named = dict(zip(["boi_token", "eoi_token", "image_token"], GEMMA[2:], strict=True))
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner,
        bos_token="<bos>",
        eos_token="<end_of_turn>" if is_gemma else "<|eot|>",
        extra_special_tokens=named if is_gemma else {},
    )


def seeing_model(kind, tile=16, patch=4):
    tokenizer, size = tokenizer_of(kind), {"size": {"height": tile, "width": tile}}
    vision = {"image_size": tile, "patch_size": patch, "hidden_size": 16, "num_hidden_layers": 2}
    vision |= {"num_attention_heads": 2}
    if kind == "gemma3":
        vision |= {"intermediate_size": 10, "vision_use_head": False}
        marks, more = GEMMA[2:], {"mm_tokens_per_image": 4}
        images = transformers.Gemma3ImageProcessor(**size)
        processor = transformers.Gemma3Processor(images, tokenizer, image_seq_length=4)
    else:
        vision |= {"intermediate_size": 64, "projector_input_dim": 10, "projector_output_dim": 10}
        vision |= {"vision_output_dim": 10}
        marks, more = LLAMA[3:6], {}
        images = transformers.Llama4ImageProcessor(**size)
        processor = transformers.Llama4Processor(images, tokenizer, patch_size=patch)
    fields = ["boi_token_index", "eoi_token_index", "image_token_index"]
    more |= dict(zip(fields, tokenizer.convert_tokens_to_ids(marks), strict=True))
    text = config_of(f"{kind}_text", vocab_size=270)
    config = transformers.AutoConfig.for_model(kind, text_config=text, vision_config=vision, **more)
    model = transformers.AutoModelForImageTextToText.from_config(config, **PLAIN)
    return stirred(model), processor


def noise(path, width, height):
    pixels = np.random.default_rng(width).integers(0, 256, (height, width, 3), np.uint8)
    Image.fromarray(pixels).save(path)
    return path


def our_sight(checkpoint, prompt, paths, tile, *keys):
    """Tokens, tiles as Transformers lays them out, and logits."""
    with tempfile.NamedTemporaryFile() as file:
        given = [f"load_parameters_path={checkpoint}", f"prompt={prompt}", "dtype=float32"]
        run("weft_sight", file.name, *given, f"image_path={','.join(map(str, paths))}", *keys)
        found = load_file(file.name)
    tiles = torch.tensor(found["tiles"]).reshape(-1, tile, tile, 3).permute(0, 3, 1, 2)
    return found["tokens"].tolist(), tiles, found["logits"].reshape(len(found["tokens"]), -1)


def their_inputs(kind, processor, prompt, images, answer=""):
    text = TURNS[kind].format(prompt.replace("<|image|>", MARKS[kind])) + answer
    return processor(text=[text], images=[images], add_special_tokens=False, return_tensors="pt")


def in_levels(pixel_values):
    return (pixel_values.float() + 1) * 127.5


def logits_of(model, inputs, tiles):
    with torch.no_grad():
        return model(**{**inputs, "pixel_values": tiles / 127.5 - 1}).logits[0].numpy()
