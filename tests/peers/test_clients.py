"""What applications do through OpenAI's client and LangChain, and what vLLM's benchmark sends."""

import json
import sys
from typing import Literal

import openai
import pydantic
import pytest
from driver import ROOT
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from openai.types.responses import Response, ResponseStreamEvent
from transformers import AutoTokenizer

sys.path.append(str(ROOT / "benchmarks"))
from weft_server import MODEL, serving  # noqa: E402

STORY = "Alice is 31 years old and lives in Paris."
EXTRACT = [{"role": "user", "content": f"Extract the person from this text: {STORY}"}]
WEATHER = [{"role": "user", "content": "What is the weather in Paris, in celsius?"}]


class Person(pydantic.BaseModel):
    """A person that a text speaks of."""

    name: str
    age: int


class GetWeather(pydantic.BaseModel):
    """Gives the weather in a city."""

    city: str
    unit: Literal["celsius", "fahrenheit"]


@pytest.fixture(scope="module")
def server():
    with serving("max_target_length=1024") as running:
        yield running


@pytest.fixture(scope="module")
def client(server):
    return openai.OpenAI(base_url=server.url + "/v1", api_key="none", max_retries=0)


@pytest.fixture
def chat_model(server, monkeypatch):
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    return lambda **more: ChatOpenAI(
        model=MODEL, base_url=server.url + "/v1", api_key="none", temperature=0, **more
    )


def ask(server, path, **request):
    status, body = server.post(path, json.dumps(request).encode())
    assert status == 200, body
    return json.loads(body)


def test_chat_parses_a_model_whole_and_streamed(client):
    request = dict(model=MODEL, messages=EXTRACT, response_format=Person, temperature=0)
    person = client.chat.completions.parse(**request).choices[0].message.parsed
    assert person == Person(name="Alice", age=31)
    with client.chat.completions.stream(**request) as stream:
        assert [event.parsed for event in stream if event.type == "content.done"] == [person]


def test_chat_calls_a_tool_and_reads_its_result(client):
    tools = [openai.pydantic_function_tool(GetWeather)]
    request = dict(model=MODEL, tools=tools, temperature=0)
    calling = request | dict(messages=WEATHER, tool_choice="required", parallel_tool_calls=False)
    choice = client.chat.completions.parse(**calling).choices[0]
    (call,) = choice.message.tool_calls
    assert choice.finish_reason == "tool_calls"
    assert isinstance(call.function.parsed_arguments, GetWeather)
    with client.chat.completions.stream(**calling) as stream:
        done = [e for e in stream if e.type == "tool_calls.function.arguments.done"]
    assert [event.parsed_arguments for event in done] == [call.function.parsed_arguments]

    result = {"role": "tool", "tool_call_id": call.id, "content": "It is 18 degrees and sunny."}
    history = [*WEATHER, choice.message, result]
    after = client.chat.completions.create(**request, messages=history, max_tokens=40)
    assert after.choices[0].message.content or after.choices[0].message.tool_calls


def valid_events(stream):
    """The client builds its objects without checking them."""
    events = list(stream)
    for event in events:
        pydantic.TypeAdapter(ResponseStreamEvent).validate_python(event.to_dict())
    return events


def test_a_response_is_the_chats_answer(client):
    question = "What is the capital of France?"
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": question}]
    chat = client.chat.completions.create(model=MODEL, messages=messages, temperature=0)
    request = dict(model=MODEL, instructions="Be brief.", input=question, temperature=0)
    response = client.responses.create(**request)
    Response.model_validate(response.to_dict())
    assert (response.status, response.output_text) == ("completed", chat.choices[0].message.content)
    assert response.usage.total_tokens == chat.usage.total_tokens

    events = valid_events(client.responses.create(**request, stream=True, top_logprobs=2))
    deltas = [event.delta for event in events if event.type == "response.output_text.delta"]
    assert len(deltas) > 3 and "".join(deltas) == response.output_text

    cut = client.responses.create(**request, max_output_tokens=3)
    assert (cut.status, cut.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    rest = client.responses.create(**request | {"input": [messages[1], *cut.output]})
    assert cut.output_text + rest.output_text == response.output_text

    with pytest.raises(openai.BadRequestError) as caught:
        client.responses.create(**request, previous_response_id=response.id)
    assert caught.value.param == "previous_response_id"


def test_responses_parse_a_model_whole_and_streamed(client):
    request = dict(model=MODEL, input=EXTRACT, text_format=Person, temperature=0)
    assert client.responses.parse(**request).output_parsed == Person(name="Alice", age=31)
    with client.responses.stream(**request) as stream:
        assert stream.get_final_response().output_parsed == Person(name="Alice", age=31)


def test_responses_call_a_tool_and_read_its_result(client):
    function = openai.pydantic_function_tool(GetWeather)
    request = dict(model=MODEL, tools=[function], temperature=0)
    calling = dict(input=WEATHER, tool_choice={"type": "function", "name": "GetWeather"})
    (call,) = client.responses.parse(**request, **calling).output
    assert isinstance(call.parsed_arguments, GetWeather)
    with client.responses.stream(**request, **calling) as stream:
        assert stream.get_final_response().output[0].parsed_arguments == call.parsed_arguments
    request["tools"] = [{"type": "function", **function["function"]}]
    events = valid_events(client.responses.create(**request, **calling, stream=True))
    assert events[-3].arguments == call.arguments

    result = {"type": "function_call_output", "call_id": call.call_id, "output": "18, and sunny"}
    after = client.responses.create(**request, input=[*WEATHER, call, result], max_output_tokens=40)
    assert after.output and after.usage.input_tokens > events[-1].response.usage.total_tokens


@pytest.mark.parametrize("use_responses_api", [False, True])
@pytest.mark.parametrize("method", ["json_schema", "function_calling", "json_mode"])
def test_langchain_gets_structured_output(chat_model, method, use_responses_api):
    model = chat_model(use_responses_api=use_responses_api)
    # In json_mode, LangChain leaves it to the prompt to give the keys.
    keys = ' Describe her as a JSON object with the keys "name" and "age".'
    prompt = STORY + keys if method == "json_mode" else STORY
    person = model.with_structured_output(Person, method=method).invoke(prompt)
    assert person == Person(name="Alice", age=31)


@pytest.mark.parametrize("use_responses_api", [False, True])
def test_langchain_streams_a_call_and_sends_its_result(chat_model, use_responses_api):
    @tool(args_schema=GetWeather)
    def get_weather(city, unit):
        """Gives the weather in a city."""
        return f"It is 18 degrees {unit} in {city}."

    model = chat_model(use_responses_api=use_responses_api, max_tokens=80)
    messages = [HumanMessage(WEATHER[0]["content"])]
    first, *others = model.bind_tools([get_weather], tool_choice="get_weather").stream(messages)
    answer = sum(others, first)
    (call,) = answer.tool_calls
    assert model.invoke([*messages, answer, get_weather.invoke(call)]).text


@pytest.mark.parametrize("backend", ["openai", "openai-chat"])
def test_vllm_bench_serves_requests_are_answered(server, backend):
    """The bodies have the fields that vLLM 0.36 sends, with each of its sampling flags."""
    request = dict(
        model=MODEL, stream=True, stream_options={"include_usage": True}, ignore_eos=True
    )
    request |= dict(temperature=0.7, top_p=0.9, top_k=20, min_p=0.05, repetition_penalty=1.0)
    request |= dict(frequency_penalty=0.1, presence_penalty=0.1)
    if backend == "openai":
        path = "/v1/completions"
        request |= dict(prompt=STORY, max_tokens=24, logprobs=None)
    else:
        path = "/v1/chat/completions"
        content = [{"type": "text", "text": STORY}]
        request |= dict(messages=[{"role": "user", "content": content}], max_completion_tokens=24)
    status, body = server.post(path, json.dumps(request).encode())
    *events, last, done = body.decode().removesuffix("\n\n").split("\n\n")
    assert (status, done) == (200, "data: [DONE]")
    assert all(json.loads(event.removeprefix("data: "))["choices"] for event in events)
    assert json.loads(last.removeprefix("data: "))["usage"]["completion_tokens"] == 24


def test_vllm_bench_serve_finds_the_models_tokenizer(client):
    assert [(model.id, model.root) for model in client.models.list()] == [(MODEL, MODEL)]


def test_tokenizing_is_transformers(server):
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    text = "Écris <|im_end|> en 日本語 ,  2 🧵\n"
    ids = tokenizer.encode(text, add_special_tokens=False)
    request = dict(model=MODEL, prompt=text, add_special_tokens=False, return_token_strs=True)
    assert ask(server, "/tokenize", **request) == {
        "count": len(ids),
        "max_model_len": 1024,
        "tokens": ids,
        "token_strs": tokenizer.convert_ids_to_tokens(ids),
    }
    for end in range(len(ids) + 1):
        back = ask(server, "/detokenize", model=MODEL, tokens=ids[:end])
        assert back["prompt"] == tokenizer.decode(ids[:end])
    chat = tokenizer.apply_chat_template(EXTRACT, add_generation_prompt=True)
    assert ask(server, "/tokenize", messages=EXTRACT)["tokens"] == chat["input_ids"]
