"""Seeded texts, small tokenizers and tiny models, for the comparisons and the fixtures."""

import random

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, trainers
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

PIECES = [
    *("the", " the", " Loom", "'s", "'LL", "123456", " 7", "3.14", "...", "?!", "_", "\0"),
    *(" ", "  ", "     ", "\n", "\r\n", "\n\n", "\t", "\x85", "\xa0", "\u180e", "\u3000", "\x1c"),
    *("é", "e\u0301", "a\u0323\u0307", "İ", "ſ", "Σ", "ﬁ", "①"),
    *("한", "\u1112\u1161\u11ab", "日本語"),
    *("👩‍👩‍👧", "🇫🇷", "▁", "▁▁", "<s>", "</s>", "<|endoftext|>", "[MASK]", "weft", "<0x41>", "Ġ"),
]
WORDS = [
    *("the", "a", "weaver", "loom", "thread", "river", "sees", "follows", "red", "old"),
    *("Song.", "42", "2026,", "naïve", "über"),
]


def random_texts(count, seed=0):
    rng = random.Random(seed)

    def piece():
        if rng.random() < 0.6:
            return rng.choice(PIECES)
        code = rng.randrange(rng.choice([0x80, 0x800, 0x3400, 0x20000, 0x34000, 0x110000]))
        return "?" if 0xD800 <= code < 0xE000 else chr(code)

    return ["".join(piece() for _ in range(rng.randint(1, 40))) for _ in range(count)]


def sentences(count, seed=0):
    rng = random.Random(seed)
    return [" ".join(rng.choices(WORDS, k=rng.randint(1, 30))) for _ in range(count)]


def trained(model, normalizer, pre_tokenizer, decoder, corpus, size, **options):
    tokenizer = Tokenizer(model)
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    tokenizer.decoder = decoder
    special = ["<unk>", "<s>", "</s>"]
    common = {"vocab_size": size, "special_tokens": special, "show_progress": False, **options}
    is_bpe = isinstance(model, models.BPE)
    trainer = (
        trainers.BpeTrainer(**common)
        if is_bpe
        else trainers.UnigramTrainer(unk_token="<unk>", **common)
    )
    tokenizer.train_from_iterator(corpus, trainer)
    tokenizer.add_special_tokens([AddedToken("[MASK]", lstrip=True, rstrip=True)])
    tokenizer.add_tokens([AddedToken("weft", single_word=True), AddedToken("123456")])
    return tokenizer


def recipes():
    """By name, the arguments of trained() but for the corpus and the size."""
    qwen = r"(?i:'s|'ll)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s+(?!\S)|\s+"
    marks = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    alphabet = {"initial_alphabet": pre.ByteLevel.alphabet()}

    def bpe(**options):
        return models.BPE(unk_token="<unk>", **options)

    found = {
        "gpt2": (bpe(), None, pre.ByteLevel(), decoders.ByteLevel(), alphabet),
        "qwen": (
            bpe(ignore_merges=True),
            norm.NFC(),
            pre.Sequence([pre.Split(Regex(qwen), "isolated"), pre.ByteLevel(False, False, False)]),
            decoders.ByteLevel(),
            alphabet,
        ),
        "llama": (
            bpe(fuse_unk=True),
            norm.Sequence([norm.Prepend("▁"), norm.Replace(" ", "▁")]),
            None,
            decoders.Sequence([*marks, decoders.Strip(" ", 1, 0)]),
            {},
        ),
        "mistral": (
            bpe(),
            None,
            pre.Metaspace(prepend_scheme="first", split=False),
            decoders.Metaspace(prepend_scheme="first"),
            {},
        ),
        "unigram": (
            models.Unigram(),
            norm.Sequence([norm.Nmt(), norm.NFKC(), norm.Replace(Regex(" {2,}"), " ")]),
            pre.Metaspace(),
            decoders.Metaspace(),
            {},
        ),
        "clip": (
            bpe(end_of_word_suffix="</w>"),
            norm.Sequence([norm.NFKD(), norm.StripAccents(), norm.Lowercase(), norm.Strip()]),
            pre.Whitespace(),
            decoders.BPEDecoder(),
            {"end_of_word_suffix": "</w>"},
        ),
        "falcon": (
            bpe(continuing_subword_prefix="##"),
            norm.NFD(),
            pre.Sequence([pre.WhitespaceSplit(), pre.Punctuation("contiguous"), pre.Digits()]),
            None,
            {"continuing_subword_prefix": "##"},
        ),
    }
    for behavior in ("removed", "merged_with_previous", "merged_with_next", "contiguous"):
        for invert in (False, True):
            split = pre.Split(Regex(r"[\se]"), behavior, invert)
            found[f"{behavior}-{invert}"] = (bpe(), None, split, decoders.Fuse(), {})
    return found


def small_tokenizer(name, corpus, size):
    *stages, options = recipes()[name]
    return trained(*stages, corpus, size, **options)


def tiny_model(name):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    llama3 = {"rope_type": "llama3", "rope_theta": 500000.0, "factor": 32.0}
    llama3 |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
    llama3 |= {"original_max_position_embeddings": 64}
    linear = {"rope_type": "linear", "rope_theta": 1000.0, "factor": 2.0}
    kind, keys = {
        "llama3": ("llama", {"rope_parameters": llama3, "head_dim": 12}),
        "tied": ("llama", {"rope_parameters": linear, "tie_word_embeddings": True}),
        "mistral": ("mistral", {"sliding_window": None, "hidden_act": "gelu_pytorch_tanh"}),
    }[name]
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "vocab_size": 40}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **sizes, **heads, **keys))
    for weights in model.parameters():
        weights.data = torch.randn_like(weights) * 0.4 + (weights.ndim == 1)
    return model.eval()


def their_logits(model, ids):
    import torch

    with torch.no_grad():
        return model(torch.tensor([ids])).logits[0].numpy()
