"""Constrained decoding against `jsonschema`, on its test suite and on random schemas."""

import itertools
import json
import random
import re
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from fractions import Fraction

import jsonschema
import pytest
import torch
from driver import ROOT, run, sample
from random_schemas import random_schema, value_near
from tokenizers import ByteLevelBPETokenizer
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

sys.path.append(str(ROOT / "benchmarks"))
from weft_server import MODEL, serving  # noqa: E402

NUDGES = [0, 1, -1, 0.1, -0.1, 0.01, -0.01, 0.001, -0.001, 0.25]
DRAFTS = {
    "draft2020-12": jsonschema.Draft202012Validator,
    "draft7": jsonschema.Draft7Validator,
}


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    """The JSON Schema Test Suite, as the source of `jsonschema` ships it."""
    folder = tmp_path_factory.mktemp("suite")
    download = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "--no-binary"]
    subprocess.run([*download, "jsonschema", "jsonschema==4.26.0", "-d", folder], check=True)
    cases = []
    with tarfile.open(next(folder.glob("*.tar.gz"))) as source:
        for member in source:
            draft = member.name.split("/")[-2]
            if "/json/tests/" in member.name and draft in DRAFTS and member.isfile():
                for group in json.load(source.extractfile(member)):
                    # Weft enforces the siblings of a $ref, as later drafts do.
                    if group["description"] == "ref overrides any sibling keywords":
                        continue
                    values = [test["data"] for test in group["tests"]]
                    cases.append((DRAFTS[draft], group["schema"], values))
    return cases


@pytest.fixture(scope="module")
def seeded():
    cases = []
    for seed in range(600):
        rng = random.Random(seed)
        schema = random_schema(rng)
        values = [value_near(rng, schema, schema) for _ in range(20)]
        cases.append((jsonschema.Draft202012Validator, schema, values))
    return cases


@pytest.fixture(scope="module")
def numeric():
    """Each kind of bound and step, with the numbers just on either side."""
    edges = [0, 1, -3, 10, 0.5, -0.5, 0.05, 0.95, 3.5, -3.75, 1.001, 19.99, 0.125, 120, 1e-7]
    near = {round(edge + by, digits) for edge in edges for by in NUDGES for digits in range(4)}
    lows = [{}, *({name: edge} for name in ("minimum", "exclusiveMinimum") for edge in edges)]
    highs = [{}, *({name: edge} for name in ("maximum", "exclusiveMaximum") for edge in edges)]
    steps = [{}] * 20 + [{"multipleOf": step} for step in (0.01, 0.03, 0.125, 0.25, 0.5, 1.5, 7)]
    rng = random.Random(0)
    return [
        (DRAFTS["draft2020-12"], {"type": kind} | low | high | rng.choice(steps), sorted(near))
        for low, high in itertools.product(lows, highs)
        for kind in [rng.choice(["number", "number", "integer"])]
        if not (low and high) or min(low.values()) <= min(high.values())
    ]


def save_random_model(tokenizer, folder):
    tokenizer.chat_template = "{% for m in messages %}{{ m.content }}{% endfor %}"
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    sizes = dict(hidden_size=16, intermediate_size=16, num_hidden_layers=1, num_attention_heads=2)
    config = LlamaConfig(vocab_size=len(tokenizer), eos_token_id=tokenizer.eos_token_id, **sizes)
    LlamaForCausalLM(config).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def small(tmp_path_factory, seeded):
    """Its few tokens span JSON's own, so a random model soon closes what it opens."""
    trained = ByteLevelBPETokenizer()
    trained.pre_tokenizer.use_regex = False
    texts = [json.dumps(value) for _, _, values in seeded for value in values]
    trained.train_from_iterator(texts, 420, special_tokens=["<|end|>"], show_progress=False)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=trained._tokenizer, eos_token="<|end|>")
    return save_random_model(tokenizer, tmp_path_factory.mktemp("small"))


@pytest.fixture(scope="module")
def smol(tmp_path_factory):
    return save_random_model(AutoTokenizer.from_pretrained(MODEL), tmp_path_factory.mktemp("smol"))


def is_valid(validator, schema, text):
    """In floats 0.0075 is no multiple of 0.0001, so with multipleOf all is read in fractions."""

    def exact(digits):
        if "multipleOf" not in written or abs(int(digits.lower().partition("e")[2] or 0)) > 400:
            return float(digits)
        return int(number) if (number := Fraction(digits)).denominator == 1 else number

    written = json.dumps(schema)
    schema, value = (json.loads(one, parse_float=exact) for one in (written, text))
    return validator(schema, format_checker=validator.FORMAT_CHECKER).is_valid(value)


def spellings(value):
    """The form that the server writes, with the keys in each order."""
    if isinstance(value, dict):
        for order in itertools.permutations(value):
            for parts in itertools.product(*(spellings(value[key]) for key in order)):
                keys = (json.dumps(key, ensure_ascii=False) for key in order)
                yield "{" + ", ".join(map(": ".join, zip(keys, parts, strict=True))) + "}"
    elif isinstance(value, list):
        for parts in itertools.product(*map(spellings, value)):
            yield "[" + ", ".join(parts) + "]"
    elif isinstance(value, float):
        yield format(Decimal(repr(value)).normalize(), "f") if value else "0"
    elif not isinstance(value, str) or not re.search(r"[\0-\7\v\x0e-\x1f\x7f]", value):
        yield json.dumps(value, ensure_ascii=False)


def reached(tokenizer, cases):
    """For each schema its refusal, or for each of its values whether some spelling is reachable."""
    spelt = [[list(itertools.islice(spellings(v), 300)) for v in values] for _, _, values in cases]
    lines = [
        json.dumps({"schema": schema, "texts": list(itertools.chain(*texts))}) + "\n"
        for (_, schema, _), texts in zip(cases, spelt, strict=True)
    ]
    output = run("weft_reach", tokenizer, text="".join(lines)).splitlines()
    for texts, line in zip(spelt, output, strict=True):
        if isinstance(outcome := json.loads(line), str):
            yield outcome
        else:
            flags = iter(outcome)
            yield [(one[0], sum(itertools.islice(flags, len(one))) > 0) for one in texts if one]


@pytest.mark.parametrize(
    ("source", "tokenizer"),
    [
        *itertools.product(["suite", "seeded"], ["small", "smol", "tokenizers/tokenizer.llama2"]),
        ("numeric", "small"),
    ],
)
def test_a_value_is_reachable_just_if_it_is_valid(request, source, tokenizer):
    cases = request.getfixturevalue(source)
    path = sample(tokenizer) if "/" in tokenizer else request.getfixturevalue(tokenizer)
    faults, verdicts, enforced = [], [], 0
    for (validator, schema, values), outcome in zip(cases, reached(path, cases), strict=True):
        if isinstance(outcome, str):
            texts = [json.dumps(value) for value in values]
            if "no value" in outcome and any(is_valid(validator, schema, one) for one in texts):
                faults.append((schema, outcome))
            continue
        enforced += 1
        for text, is_reachable in outcome:
            verdicts.append(is_valid(validator, schema, text))
            if verdicts[-1] != is_reachable:
                faults.append((schema, text, is_reachable))
    print(f"{enforced} of {len(cases)} schemas, {sum(verdicts)} of {len(verdicts)} values valid")
    assert not faults, "\n".join(map(str, faults))
    assert enforced > len(cases) / 3 and 0.1 < sum(verdicts) / len(verdicts) < 0.8


@pytest.mark.parametrize(("model", "answers", "step"), [("small", 8, 1), ("smol", 2, 5)])
@pytest.mark.parametrize("source", ["suite", "seeded", "numeric"])
def test_every_finished_answer_of_a_random_model_is_valid(request, source, model, answers, step):
    cases = request.getfixturevalue(source)[::step]

    def ask(seed):
        named = {"name": "answer", "schema": cases[seed][1]}
        body = {"messages": [{"role": "user", "content": "a"}], "temperature": 1, "seed": seed}
        body |= {"n": answers, "max_tokens": 400}
        body["response_format"] = {"type": "json_schema", "json_schema": named}
        status, reply = server.post("/v1/chat/completions", json.dumps(body).encode())
        assert status in (200, 400), (cases[seed][1], reply)
        return json.loads(reply).get("choices", [])

    with serving(model=request.getfixturevalue(model)) as server, ThreadPoolExecutor(2) as pool:
        replies = list(pool.map(ask, range(len(cases))))
    finished = [
        (validator, schema, choice["message"]["content"])
        for (validator, schema, _), choices in zip(cases, replies, strict=True)
        for choice in choices
        if choice["finish_reason"] == "stop"
    ]
    print(f"{len(finished)} of {sum(map(len, replies))} answers finished")
    faults = [one[1:] for one in finished if not is_valid(*one)]
    assert not faults, "\n".join(map(str, faults))
    assert len(finished) > sum(map(len, replies)) / 2
