"""OpenAI's own client, lm-eval and Prometheus's parser, against `weft serve` on a real model."""

import json
import sys
import urllib.request

import lm_eval
import openai
import pytest
import torch
from driver import ROOT
from lm_eval.tasks import TaskManager
from prometheus_client.parser import text_string_to_metric_families
from transformers import AutoModelForCausalLM, AutoTokenizer

sys.path.append(str(ROOT / "benchmarks"))
from weft_server import DIRECT, MODEL, serving  # noqa: E402

KEY = "test-key"
MESSAGES = [
    {"role": "system", "content": "You answer briefly."},
    {"role": "user", "content": "What is the capital of Japan? Écris-le en 日本語 too."},
]
FACTS = [
    ("The capital of France is", ["Berlin", "Paris", "a kind of cheese"], 1),
    ("Water freezes at", ["zero degrees Celsius", "noon", "high speed"], 0),
    ("A spider has", ["two wings", "no legs at all", "eight legs"], 2),
    ("Two plus two is", ["five", "four", "twenty-two"], 1),
    ("The weft is the thread that runs", ["along the loom", "across the warp", "away"], 1),
    ("The opposite of hot is", ["cold", "warm", "spicy"], 0),
    ("Mercury is the planet that is", ["largest", "nearest to the Sun", "red"], 1),
    ("Seven times eight is", ["54", "56", "78"], 1),
]


@pytest.fixture(scope="module")
def server():
    with serving(f"--api-key={KEY}", "max_target_length=512", "dtype=float32") as running:
        yield running


@pytest.fixture(scope="module")
def client(server):
    return openai.OpenAI(base_url=server.url + "/v1", api_key=KEY, max_retries=0)


@pytest.fixture(scope="module")
def theirs():
    return AutoTokenizer.from_pretrained(MODEL), AutoModelForCausalLM.from_pretrained(
        MODEL, dtype=torch.float32
    )


def test_chat_is_transformers_text(client, theirs):
    tokenizer, model = theirs
    ids = tokenizer.apply_chat_template(MESSAGES, add_generation_prompt=True, return_tensors="pt")
    prompt_tokens = ids["input_ids"].shape[1]
    output = model.generate(**ids, max_new_tokens=48, do_sample=False)[0, prompt_tokens:]
    expected = tokenizer.decode(output, skip_special_tokens=True)

    assert (
        [model.id for model in client.models.list()]
        == [client.models.retrieve(MODEL).id]
        == [MODEL]
    )
    request = dict(model=MODEL, messages=MESSAGES, temperature=0, max_completion_tokens=48)
    reply = client.chat.completions.create(**request, logprobs=True, top_logprobs=2)
    type(reply).model_validate(reply.model_dump())
    assert reply.choices[0].message.content == expected
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (
        prompt_tokens,
        len(output),
    )
    assert all(
        one.top_logprobs[0].logprob == one.logprob for one in reply.choices[0].logprobs.content
    )

    with client.chat.completions.stream(
        **request, stream_options={"include_usage": True}
    ) as stream:
        pieces = [event.delta for event in stream if event.type == "content.delta"]
        assert stream.current_completion_snapshot.usage.total_tokens == reply.usage.total_tokens
    assert len(pieces) > 3 and "".join(pieces) == expected


def test_a_stream_of_two_choices_counts_each_token_once(client):
    request = dict(model=MODEL, messages=MESSAGES, seed=1, n=2, logprobs=True, max_tokens=12)
    whole = client.chat.completions.create(**request)
    with client.chat.completions.stream(**request) as stream:
        streamed = stream.until_done().current_completion_snapshot
    for own, other in zip(streamed.choices, whole.choices, strict=True):
        assert own.logprobs.content == other.logprobs.content
        joined = b"".join(bytes(token.bytes) for token in own.logprobs.content)
        assert joined.decode(errors="replace") == own.message.content == other.message.content


def test_a_repetition_penalty_is_transformers(client, theirs):
    tokenizer, model = theirs
    prompt = "The loom, the loom, the loom, the"
    ids = tokenizer(prompt, return_tensors="pt")
    output = model.generate(**ids, max_new_tokens=16, do_sample=False, repetition_penalty=1.4)
    request = dict(model=MODEL, prompt=prompt, temperature=0, max_tokens=16, echo=True)
    choice = client.completions.create(**request, extra_body={"repetition_penalty": 1.4}).choices[0]
    assert choice.text == tokenizer.decode(output[0], skip_special_tokens=True)
    assert choice.text != client.completions.create(**request).choices[0].text


def test_completions_are_transformers_text(client, theirs):
    tokenizer, model = theirs
    prompt = "Once upon a time"
    ids = model.generate(
        **tokenizer(prompt, return_tensors="pt"), max_new_tokens=24, do_sample=False
    )
    expected = tokenizer.decode(ids[0])
    request = dict(model=MODEL, prompt=prompt, temperature=0, max_tokens=24, echo=True)
    choice = client.completions.create(**request, logprobs=1).choices[0]
    assert (choice.text, choice.finish_reason) == (expected, "length")
    scores = model(ids).logits[0, :-1].log_softmax(-1).gather(1, ids[0, 1:, None])
    assert choice.logprobs.token_logprobs[1:] == pytest.approx(scores.ravel().tolist(), abs=2e-4)
    chunks = client.completions.create(**request, stream=True, stop=".")
    assert "".join(chunk.choices[0].text for chunk in chunks) == expected.split(".")[0]


def test_errors_have_their_classes(client):
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="wrong").models.list()
    with pytest.raises(openai.NotFoundError):
        client.completions.create(model="other", prompt="a")
    with pytest.raises(openai.BadRequestError) as caught:
        client.completions.create(model=MODEL, prompt="a b" * 600)
    assert caught.value.code == "context_length_exceeded"


def test_prometheus_reads_the_metrics(server):
    request = urllib.request.Request(
        server.url + "/metrics", headers={"Authorization": f"Bearer {KEY}"}
    )
    families = text_string_to_metric_families(DIRECT.open(request).read().decode())
    types = {family.name: family.type for family in families}
    assert types["weft_generated_tokens"] == "counter" and "unknown" not in types.values()


def test_lm_eval_scores_as_with_transformers(server, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    data = tmp_path / "facts.jsonl"
    data.write_text(
        "".join(
            json.dumps({"q": q, "choices": c, "a": a, "word": " " + c[a]}) + "\n"
            for q, c, a in FACTS
        )
    )
    common = {
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(data)}},
        "test_split": "test",
        "doc_to_text": "q",
    }
    tasks = [
        common
        | {
            "task": "choose",
            "output_type": "multiple_choice",
            "doc_to_choice": "choices",
            "doc_to_target": "a",
        },
        common
        | {
            "task": "write",
            "output_type": "generate_until",
            "doc_to_target": "word",
            "generation_kwargs": {
                "until": [".", "\n"],
                "max_gen_toks": 12,
                "do_sample": False,
                "temperature": 0,
            },
        },
    ]

    def evaluate(kind, **arguments):
        return lm_eval.simple_evaluate(
            kind,
            arguments,
            tasks=json.loads(json.dumps(tasks)),
            device="cpu",
            batch_size=4,
            bootstrap_iters=0,
            task_manager=TaskManager(include_defaults=False),
        )

    def answers(results, task):
        return [one for sample in results["samples"][task] for one in sample["filtered_resps"]]

    ours = evaluate(
        "local-completions", model=MODEL, base_url=server.url + "/v1/completions", max_length=512
    )
    expected = evaluate("hf", pretrained=MODEL, dtype="float32")
    assert ours["results"] == expected["results"]
    assert answers(ours, "write") == answers(expected, "write")
    for own, other in zip(answers(ours, "choose"), answers(expected, "choose"), strict=True):
        assert own == (pytest.approx(other[0], abs=1e-3), other[1])
