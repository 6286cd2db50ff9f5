"""The prompts of continue_final_message, against Transformers' on TRL's chat templates."""

import json
import sys
from pathlib import Path

import pytest
import trl
from driver import ROOT
from transformers import AutoTokenizer

sys.path.append(str(ROOT / "benchmarks"))
from weft_server import serving  # noqa: E402

MODEL = ROOT / "tests/fixtures/formats/tuning/base"
TEMPLATES = Path(trl.__file__).parent / "chat_templates"
NAMES = """deepseek_r1_distill deepseekv3 gemma3 gemma4 glm4moe gptoss llama3 mistral_nemo phi4
           qwen2_5 qwen3 qwen3_5_think qwen3_thinking_2507 smollm2"""
CASES = [
    (True, {"content": "Loom 3"}),
    (True, {"content": " Loom 3 is \n"}),
    (True, {"content": ""}),
    (True, {"content": "<think>\nTwo are"}),
    (True, {"content": "<think>\nTwo are busy.\n</think>\n\nLoom"}),
    (True, {"content": "Loom", "reasoning_content": "Two are busy."}),
    ("reasoning_content", {"content": "", "reasoning_content": "Two are "}),
    (True, {"role": "user", "content": "Which"}),
]


@pytest.mark.parametrize("name", NAMES.split())
def test_the_prompt_is_transformers(name):
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    path = TEMPLATES / f"{name}.jinja"
    compared = 0
    with serving(f"chat_template_path={path}", "max_target_length=64", model=str(MODEL)) as server:
        for field, last in CASES:
            question = [] if "role" in last else [{"role": "user", "content": "Which is free?"}]
            messages = [*question, {"role": "assistant"} | last]
            request = {"messages": messages, "continue_final_message": field}
            status, body = server.post("/tokenize", json.dumps(request).encode())
            try:
                expected = tokenizer.apply_chat_template(
                    messages, chat_template=path.read_text(), continue_final_message=field
                )
            except ValueError:
                assert status == 400, last
                continue
            assert status == 200, (last, body)
            own = json.loads(body)["tokens"]
            assert tokenizer.decode(own) == tokenizer.decode(expected["input_ids"]), last
            assert own == expected["input_ids"]
            compared += 1
    assert compared >= 5
