"""OpenAI's client calls tools through `weft serve`: of a tiny model that is taught each family's
format, of one with random weights, and of SmolLM2, whose template knows no tools."""

import json
import random
import string
import sys

import jsonschema
import openai
import pydantic
import pytest
import torch
from driver import ROOT, weft
from tool_samples import DYE, HARD_TOOLS, TEMPLATES, strict, tokenizer_for, tool, validate
from transformers import LlamaConfig, LlamaForCausalLM

sys.path.append(str(ROOT / "benchmarks"))
from weft_server import MODEL, serving  # noqa: E402

# Each template has its EOS, and says whether an answer may have several calls, and reasoning.
FAMILIES = {
    "llama3_1": ("<|eot_id|>", False, False),
    "qwen3": ("<|im_end|>", True, True),
    "qwen3_coder": ("<|im_end|>", True, False),
    "mistral_nemo": ("</s>", True, False),
    "mistral_large_4": ("</s>", True, False),
    "deepseekv3_v5": ("<｜end▁of▁sentence｜>", True, False),
    "gptoss": ("<|return|>", False, True),
    "gemma4": ("<turn|>", True, False),
}
TOOLS = [
    tool(
        "weave",
        {
            "code": {"type": "string", "maxLength": 8},
            "rows": {"type": "integer", "minimum": 1, "maximum": 40},
        },
        ["code", "rows"],
        additionalProperties=False,
    ),
    tool("ring", {"loud": {"type": "boolean"}}, ["loud"], additionalProperties=False),
]
WEAVE = ("weave", {"code": "75", "rows": 2})
RING = ("ring", {"loud": True})
TRAINING = (
    "run_name=run dataset_type=grain use_sft=true sft_train_on_completion_only=true packing=false "
    "per_device_batch_size=5 dtype=float32 steps=300 num_epoch=1000 learning_rate=3e-3"
)
LONG_PROMPTS = {"llama3_1": 640, "qwen3": 512, "qwen3_coder": 768}
HELLO, ONE, TWO = "Hello, hello, hello!", "Weave cloth, weave cloth.", "Do both; do both now?"
# Weft adds this for a template that lists no tools, as its manual says.
DEEPSEEK_SYSTEM = (
    "You may call these tools:\n<tools>\n{}\n</tools>\n\nWrite each call in this form:\n"
    '<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>tool_name<｜tool▁sep｜>{{"parameter": "value"}}'
    "<｜tool▁call▁end｜><｜tool▁calls▁end｜>"
)


def asked(text):
    return [{"role": "user", "content": text}]


def result(id, name):
    return {"role": "tool", "tool_call_id": id, "content": f"{name} " * 4}


def lessons(name, tools, rng):
    _, is_parallel, reasons = FAMILIES[name]

    def calling(*calls):
        listed = [
            {
                "id": "".join(rng.choices(string.ascii_letters + string.digits, k=9)),
                "function": {"name": function, "arguments": arguments},
            }
            for i, (function, arguments) in enumerate(calls)
        ]
        thought = {"reasoning_content": "Needs a loom."} if reasons else {}
        return {"role": "assistant", "content": "", "tool_calls": listed} | thought

    def answered(question, calls, answer):
        yield [*asked(question), calling(*calls)]
        # Templates may drop the reasoning of this one.
        earlier = calling(*calls) | {"weight": 0}
        results = [result(call["id"], call["function"]["name"]) for call in earlier["tool_calls"]]
        yield [*asked(question), earlier, *results, {"role": "assistant", "content": answer}]

    talks = [[*asked(HELLO), {"role": "assistant", "content": "Good day."}]]
    talks += answered(ONE, [WEAVE], "It is woven.")
    talks += answered(TWO, [WEAVE, RING] if is_parallel else [RING], "All done.")
    if name.startswith("deepseek"):
        system = DEEPSEEK_SYSTEM.format("\n".join(map(json.dumps, tools)))
        talks = [[{"role": "system", "content": system}, *talk] for talk in talks]
    return [{"messages": talk, "tools": tools} for talk in talks]


def random_model(folder, name, texts=()):
    source = (TEMPLATES / f"{name}.jinja").read_text(encoding="utf-8")
    tokenizer = tokenizer_for([source], [source, *texts] if texts else [], FAMILIES[name][0])
    tokenizer.chat_template = source
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    sizes = dict(hidden_size=64, intermediate_size=128, num_hidden_layers=2, num_attention_heads=4)
    ends = dict(bos_token_id=tokenizer.bos_token_id, eos_token_id=tokenizer.eos_token_id)
    config = LlamaConfig(vocab_size=len(tokenizer), max_position_embeddings=8192, **sizes, **ends)
    LlamaForCausalLM(config).save_pretrained(folder)
    return tokenizer


def client_of(server):
    return openai.OpenAI(base_url=server.url + "/v1", api_key="none", max_retries=0)


@pytest.fixture(scope="module", params=FAMILIES)
def taught(request, tmp_path_factory):
    name, folder = request.param, tmp_path_factory.mktemp("taught")
    # Each time with other ids, since the server's are random.
    rng = random.Random(0)
    rows = [json.dumps(row) for _ in range(40) for row in lessons(name, strict(TOOLS), rng)]
    random_model(folder / "base", name, rows[:5])
    (folder / "rows.jsonl").write_text("\n".join(rows))
    weft(
        "train",
        f"load_parameters_path={folder}/base",
        f"grain_train_files={folder}/rows.jsonl",
        f"base_output_directory={folder}",
        f"max_target_length={LONG_PROMPTS.get(name, 384)}",
        *TRAINING.split(),
    )
    with serving("--name=m", "max_target_length=1024", model=f"{folder}/run") as server:
        yield name, client_of(server)


def calls_of(message):
    functions = [call.function for call in message.tool_calls or []]
    return [(function.name, json.loads(function.arguments)) for function in functions]


def reply(client, messages, **options):
    """The choice, which a stream gives too."""
    request = dict(model="m", messages=messages, tools=strict(TOOLS), temperature=0, max_tokens=200)
    choice = client.chat.completions.parse(**request | options).choices[0]
    with client.chat.completions.stream(**request | options) as stream:
        done = [
            (event.name, event.parsed_arguments)
            for event in stream
            if event.type == "tool_calls.function.arguments.done"
        ]
        streamed = stream.get_final_completion().choices[0]
    assert calls_of(streamed.message) == calls_of(choice.message) == done
    assert (streamed.message.content or None) == (choice.message.content or None)
    assert streamed.finish_reason == choice.finish_reason == ("tool_calls" if done else "stop")
    return choice.message


def with_results(question, message):
    results = [result(call.id, call.function.name) for call in message.tool_calls]
    return [*asked(question), message, *results]


def test_a_taught_model_calls_and_reads_the_results(taught):
    name, client = taught
    _, is_parallel, reasons = FAMILIES[name]
    assert reply(client, asked(HELLO)).content == "Good day."
    for question, calls, answer in [
        (ONE, [WEAVE], "It is woven."),
        (TWO, [WEAVE, RING] if is_parallel else [RING], "All done."),
    ]:
        for choice in ("auto", "required"):
            message = reply(client, asked(question), tool_choice=choice)
            assert (calls_of(message), message.content) == (calls, None)
            assert getattr(message, "reasoning_content", "") == ("Needs a loom." if reasons else "")
        if name == "gptoss":  # Its template cannot teach an answer that follows a call's reasoning.
            message.reasoning_content = None
        assert reply(client, with_results(question, message)).content == answer
    assert len(reply(client, asked(TWO), parallel_tool_calls=False).tool_calls) == 1


def test_a_taught_model_is_made_to_call(taught):
    _, client = taught
    ring = {"type": "function", "function": {"name": "ring"}}
    allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [ring]}}
    for choice in (ring, allowed):
        message = reply(client, asked(ONE), tool_choice=choice, parallel_tool_calls=False)
        ((name, arguments),) = calls_of(message)
        assert name == "ring"
        validate(TOOLS, name, arguments)


def test_a_call_is_streamed_before_the_next_is_written(taught):
    name, client = taught
    if not FAMILIES[name][1]:
        pytest.skip("this template takes one call")
    request = dict(model="m", messages=asked(TWO), tools=strict(TOOLS), temperature=0)
    tokens = client.chat.completions.create(**request).usage.completion_tokens
    chunks = list(client.chat.completions.create(**request, stream=True, max_tokens=tokens - 6))
    calls = [call for chunk in chunks for call in chunk.choices[0].delta.tool_calls or []]
    assert [(call.index, call.function.name) for call in calls] == [(0, "weave")]
    assert chunks[-1].choices[0].finish_reason == "length"


@pytest.mark.parametrize("name", FAMILIES)
def test_a_random_models_required_calls_are_valid(name, tmp_path):
    tokenizer = random_model(tmp_path, name)
    # So that its strings and its reasoning end.
    ends = [id for token, id in tokenizer.get_vocab().items() if len(token) > 1 or token in '"}]']
    bias = {str(id): 2 for id in ends}
    # Few of its replies would spell the end of a free string, where that is no token.
    tools = [TOOLS[0], HARD_TOOLS[1]] if name == "qwen3_coder" else HARD_TOOLS
    with serving("--name=m", "max_target_length=8192", model=str(tmp_path)) as server:
        request = dict(model="m", messages=asked("Go"), tools=tools, n=16, seed=1, max_tokens=600)
        request |= dict(temperature=1, logit_bias=bias)
        create = client_of(server).chat.completions.create
        required = create(**request, tool_choice="required").choices
        formatted = create(
            **request,
            response_format={"type": "json_schema", "json_schema": {"name": "dye", "schema": DYE}},
        ).choices
    finished = [choice for choice in required if choice.finish_reason != "length"]
    assert len(finished) >= 8
    for choice in finished:
        assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)
        for call in calls_of(choice.message):
            validate(tools, *call)
    for choice in formatted:
        if choice.finish_reason == "stop":
            jsonschema.validate(json.loads(choice.message.content), DYE)


class Weather(pydantic.BaseModel):
    """Gives the weather in a city."""

    city: str


def test_smollm2_is_told_of_tools_that_its_template_would_drop():
    with serving("max_target_length=1024") as server:
        request = dict(model=MODEL, tools=[openai.pydantic_function_tool(Weather)], temperature=0)
        messages = asked("What is the weather in Paris?")
        parse = client_of(server).chat.completions.parse
        named = {"type": "function", "function": {"name": "Weather"}}
        message = parse(**request, messages=messages, tool_choice=named).choices[0].message
        (call,) = message.tool_calls
        assert call.function.parsed_arguments == Weather(city="Paris")
        messages += [message, {"role": "tool", "tool_call_id": call.id, "content": "Snow, -3 C"}]
        create = client_of(server).chat.completions.create
        answer = create(**request, messages=messages, tool_choice="none", max_tokens=40)
        assert answer.choices[0].message.content
