"""For each of TRL's chat templates: the grammar of a reply admits the calls that Transformers
writes with it, and whatever the grammar admits comes back as calls that jsonschema accepts."""

import json

import jsonschema
import pytest
from driver import run
from test_replies import QUESTION, written
from tool_samples import DYE, HARD_TOOLS, TEMPLATES, strict, tokenizer_for, validate

PATHS = sorted(path for path in TEMPLATES.glob("*.jinja") if "_training" not in path.stem)
TOOLS = strict(HARD_TOOLS)
FULL = {
    "name": "weave",
    "arguments": {
        "yarn": "it's <b>7</b>",
        "rows": 2,
        "code": "75001",
        "day": "2024-02-29",
        "tag": "AB-12",
        "size": 5,
        "wide": False,
        "dyes": [{"hue": "red", "rate": -1.5}, {"hue": "a, b"}],
    },
}
SHORT = {"name": "weave", "arguments": {"yarn": "7", "rows": 40, "size": "5th"}}
EMPTY = {"name": "weave_on", "arguments": {}}
MODES = {
    "required": {"required": True},
    "auto": {"required": False},
    "format": {"required": False, "format": DYE},
}


def history(spell, content):
    ids = ["call_" + letter * 24 for letter in "ab"]
    calls = [
        {"id": id, "type": "function", "function": call | {"arguments": spell(call["arguments"])}}
        for id, call in zip(ids, (SHORT, EMPTY), strict=True)
    ]
    results = [{"role": "tool", "tool_call_id": id, "content": f"Result {id[-1]}."} for id in ids]
    return [
        *QUESTION,
        {"role": "assistant", "content": content, "tool_calls": calls},
        *results[::-1],
    ]


def has_usual_form(name, text):
    """The grammar has JSON for Python's dicts and escapes, JSON's keys in the schema's order, and
    one call in an answer that has channels."""
    is_python = "{'hue'" in text or "\\'" in text or "yarn='7'" in text
    is_parallel = name.startswith("muse") and "weave_on" in text
    return not (is_python or is_parallel or name == "inkling")


def outcomes(folder, cases):
    lines = "".join(json.dumps(case) + "\n" for case in cases)
    return [json.loads(line) for line in run("weft_calls", folder, text=lines).splitlines()]


@pytest.fixture(scope="module", params=["special", "spelled"])
def tokenizer(request, tmp_path_factory):
    sources = [path.read_text(encoding="utf-8") for path in PATHS]
    made = tokenizer_for(sources, has_special_tags=request.param == "special")
    made.name_or_path = tmp_path_factory.mktemp("tokenizer")
    made.save_pretrained(made.name_or_path)
    return made


@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)
def test_calls_keep_to_their_schemas(tokenizer, path):
    tokenizer.chat_template = path.read_text(encoding="utf-8")
    common = {"template": str(path), "tools": TOOLS, "messages": QUESTION, "walks": 4}
    answers = [
        {"content": "", "reasoning": reasoning, "calls": calls}
        for reasoning in ("", "Two looms are <busy>.")
        for calls in ([FULL], [SHORT, EMPTY])
    ]
    pairs = filter(None, (written(tokenizer, answer, TOOLS) for answer in answers))
    texts = {text: prompt for prompt, text in pairs if has_usual_form(path.stem, text)}
    cases = [common | mode | {"replies": list(texts)} for mode in MODES.values()]
    for mode, outcome in zip(MODES, outcomes(tokenizer.name_or_path, cases), strict=True):
        assert "error" not in outcome, outcome
        for (text, prompt), is_admitted in zip(texts.items(), outcome["admitted"], strict=True):
            # A template may need thinking turned on or off to write this answer.
            assert is_admitted or prompt[-20:] != outcome["prompt"][-20:], (mode, text)
        assert len(outcome["walks"]) >= 2
        for text, whole, streamed in outcome["walks"]:
            assert streamed == whole, text
            for name, arguments in whole["calls"]:
                validate(TOOLS, name, json.loads(arguments))
            if mode == "required" or (mode == "format" and whole["calls"]):
                assert whole["calls"] and not whole["content"], text
            elif mode == "format":
                jsonschema.validate(json.loads(whole["content"]), DYE)


@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)
def test_a_history_reaches_the_prompt(tokenizer, path):
    bare = [*HARD_TOOLS, {"type": "function", "function": {"name": "ring_bell"}}]
    cases = [
        {"template": str(path), "tools": tools, "messages": history(spell, content)}
        for tools, spell, content in [
            (bare, json.dumps, None),
            (HARD_TOOLS, dict, ""),
            (None, json.dumps, "Wait."),
        ]
    ]
    for case, outcome in zip(cases, outcomes(tokenizer.name_or_path, cases), strict=True):
        assert "error" not in outcome, outcome
        prompt = outcome["prompt"]
        assert prompt.index("5th") < prompt.index("Result a.") < prompt.index("Result b."), prompt
        assert not case["tools"] or "Acts on a loom." in prompt
